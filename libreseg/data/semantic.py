"""A split of a semantic dataset, whatever the format of its labels."""

from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from libreseg.arrays import areas
from libreseg.data.base import Dataset, LabelFacts
from libreseg.data.config import DatasetConfig
from libreseg.data.examples import Examples, find_examples, holds_out_val, stated_examples
from libreseg.data.readers import READERS, InstanceReader
from libreseg.errors import DataError, UsageError
from libreseg.files import PathLike
from libreseg.formats.instances import Instance
from libreseg.labels import Labels, find_classes, match_classes

_ASPECT_TOLERANCE = 0.02


class SemanticDataset(Dataset):
    """Item i is the upright RGB image and its class indices, with `labels.ignore_index` where there is no label."""

    unit = "pixels"

    def __init__(self, data: PathLike, split: str = "val") -> None:
        super().__init__(data, split)
        self._examples = find_examples(self.config, split, self.rule)
        self.images = [example.image for example in self._examples.items]
        self.reader = READERS[self._examples.kind](self.config, self._examples, self._examples_of_all_splits)
        self.labels = self.reader.labels
        self.description = self.reader.description

    @classmethod
    def labelled_splits(cls, config: DatasetConfig) -> list[str]:
        return ["train", "val", *config.splits()[1:]] if holds_out_val(config) else config.splits()

    def __getitem__(self, index: int) -> tuple[Image.Image, np.ndarray]:
        return self.image(index), self.truth(index)

    def page(self, index: int) -> int:
        return self._examples.items[index].page

    def truth(self, index: int) -> np.ndarray:
        return self.reader.classes(self._examples.items[index], self.image_hw(index))

    def instances(self, index: int) -> list[Instance]:
        """The objects of an image whose labels are outlines. Each one's `label` is a key of `names`."""
        if not isinstance(self.reader, InstanceReader):
            raise UsageError(f"{self.config.file} has {self.description}, which do not tell objects apart.")
        return self.reader.annotations(self._examples.items[index], self.image_hw(index)).instances

    def inspect(self, index: int) -> LabelFacts:
        truth = self.truth(index)
        (rows, columns), (height, width) = truth.shape, self.image_hw(index)
        rounding = (width + height) / 2
        if abs(rows * width - columns * height) > max(_ASPECT_TOLERANCE * rows * width, rounding):
            raise DataError(
                f"{self._examples.items[index].label} is {columns}x{rows}, another shape than {self.images[index]}, "
                f"which is {width}x{height} when upright."
            )
        pixels = Counter(areas(truth))
        ignored = pixels.pop(self.labels.ignore_index, 0)
        return LabelFacts((rows, columns), pixels, ignored)

    def model_classes(self, model: Labels) -> list[int | None]:
        """Classes that are named only by their values meet the model's by index. A model may lack a background."""
        names = self.labels.names
        if self.reader.names_are_inferred and None in find_classes(names, model.names):
            are_indices = names == tuple(map(str, range(len(names)))) and len(names) <= len(model)
            if are_indices or len(names) == len(model):
                return list(range(len(names)))
        if self.reader.background_is_implied and find_classes(names[:1], model.names) == [None]:
            return [None, *match_classes(names[1:], model.names, "the dataset", "the model")]
        return super().model_classes(model)

    def label_files(self) -> list[Path]:
        return [example.label for example in self._examples.items]

    def notes(self) -> list[str]:
        return self._examples.notes

    def _examples_of_all_splits(self) -> Examples:
        examples = Examples()
        for split in self.config.splits():
            with suppress(DataError):  # a split that is not at hand has no say
                examples.add(stated_examples(self.config, split, self.rule))
        return examples
