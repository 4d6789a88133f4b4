"""A split of a semantic dataset, whatever the format of its labels."""

from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from libreseg.arrays import areas
from libreseg.data.base import LabelFacts, LabelScan, TrainingDataset
from libreseg.data.config import DatasetConfig
from libreseg.data.examples import examples_of_all_splits, find_examples, labelled_splits
from libreseg.data.readers import READERS, InstanceReader
from libreseg.errors import DataError, UsageError
from libreseg.files import PathLike
from libreseg.formats.instances import Instance
from libreseg.labels import Labels, find_classes, match_classes


class SemanticDataset(TrainingDataset):
    """Item i is the upright RGB image and its class indices, with `labels.ignore_index` where there is no label."""

    unit = "pixels"

    def __init__(self, data: PathLike, split: str = "val") -> None:
        super().__init__(data, split)
        self._examples = find_examples(self.config, split, self.rule)
        self.images = [example.image for example in self._examples.items]
        all_examples = partial(examples_of_all_splits, self.config, self.rule)
        self.reader = READERS[self._examples.kind](self.config, self._examples, all_examples)
        self.labels = self.reader.labels
        self.description = self.reader.description
        self.ignored_value = self.padding_value = self.labels.ignore_index

    @classmethod
    def labelled_splits(cls, config: DatasetConfig) -> list[str]:
        return labelled_splits(config)

    def __getitem__(self, index: int) -> tuple[Image.Image, np.ndarray]:
        return self.image(index), self.truth(index)

    def page(self, index: int) -> int:
        return self._examples.items[index].page

    def truth(self, index: int) -> np.ndarray:
        return self.reader.classes(self._examples.items[index], self.image_hw(index))

    def target(self, index: int) -> np.ndarray:
        return self.truth(index)

    def require_something_to_learn(self, scan: LabelScan) -> None:
        split = f"the {self.split} split of {self.config.file}"
        if not scan.amounts:
            raise DataError(f"Every pixel of {split} is ignored. Check its masks.")
        if len(scan.amounts) == 1:
            only = self.labels.names[next(iter(scan.amounts))]
            raise DataError(
                f"The labels of {split} have only one class, {only!r}, so there is nothing to learn. Check them."
            )

    def instances(self, index: int) -> list[Instance]:
        """The objects of an image whose labels are outlines. Each one's `label` is a key of `names`."""
        if not isinstance(self.reader, InstanceReader):
            raise UsageError(f"{self.config.file} has {self.description}, which do not tell objects apart.")
        return self.reader.annotations(self._examples.items[index], self.image_hw(index)).instances

    def inspect(self, index: int) -> LabelFacts:
        truth = self.truth(index)
        rows, columns = truth.shape
        self.require_shape_of_image(index, (rows, columns), self._examples.items[index].label)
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
