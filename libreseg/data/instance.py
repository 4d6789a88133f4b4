"""A split of an instance dataset, whatever the format of its labels."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from libreseg.data.base import LabelFacts, LabelScan, TrainingDataset
from libreseg.data.config import DatasetConfig
from libreseg.data.examples import labelled_splits
from libreseg.data.objects import open_objects
from libreseg.data.panoptic import PanopticDataset
from libreseg.errors import DataError
from libreseg.files import PathLike
from libreseg.formats.coco import image_ids
from libreseg.formats.instances import Annotations, Instance
from libreseg.labels import Labels

BACKGROUND_CODE, IGNORED_CODE = 0, -1
"""In a target. Any other pixel holds 1 + its object's class + the count of classes x the object's number."""


class InstanceDataset(TrainingDataset):
    """Item i is the upright RGB image and its objects, each with a `label` that indexes `names`, and a `patch`."""

    unit = "instances"
    has_objects = True
    ignored_value = IGNORED_CODE
    padding_value = BACKGROUND_CODE  # since a prediction pads its image too

    def __init__(self, data: PathLike, split: str = "val") -> None:
        super().__init__(data, split)
        self._source = open_objects(self.config, split, self.rule)
        self._items = self._source.examples.items
        self.images = [example.image for example in self._items]
        self.description = self._source.description
        if not self._source.labels:
            raise DataError(f"{self.config.file} has no class but the background.")
        self.labels = replace(self._source.labels, things=tuple(range(len(self._source.labels))))
        self._counted_ids = image_ids([image.name for image in self.images])

    @classmethod
    def labelled_splits(cls, config: DatasetConfig) -> list[str]:
        return PanopticDataset.labelled_splits(config) or labelled_splits(config)

    def __getitem__(self, index: int) -> tuple[Image.Image, list[Instance]]:
        return self.image(index), self.truth(index).instances

    def page(self, index: int) -> int:
        return self._items[index].page

    def image_id(self, index: int) -> Any:
        """For a COCO results file."""
        stated = self._source.stated_image_id(index)
        return self._counted_ids[index] if stated is None else stated

    def truth(self, index: int) -> Annotations:
        hw, instances = self._source.read(index, self.image_hw(index))
        return Annotations(hw, [instance for instance in instances if instance.label != self.labels.ignore_index])

    def target(self, index: int) -> np.ndarray:
        """Where objects overlap the smaller wins. A crowd is ignored, except where single objects lie on it."""
        hw, instances = self._source.read(index, self.image_hw(index))
        codes = np.full(hw, BACKGROUND_CODE, np.int32)
        for number, instance in enumerate(sorted(instances, key=lambda one: (not one.is_crowd, -one.area))):
            is_ignored = instance.is_crowd or instance.label == self.labels.ignore_index
            code = IGNORED_CODE if is_ignored else 1 + int(instance.label) + len(self.labels) * number
            for part in instance.parts:
                codes[part.place][part.mask] = code
        return codes

    def inspect(self, index: int) -> LabelFacts:
        hw, instances = self.truth(index)
        self.require_shape_of_image(index, hw, self._items[index].label)
        counts = Counter(int(instance.label) for instance in instances if not instance.is_crowd)
        return LabelFacts(hw, counts, sum(instance.area for instance in instances if instance.is_crowd))

    def require_something_to_learn(self, scan: LabelScan) -> None:
        if not scan.amounts:
            raise DataError(f"The {self.split} split of {self.config.file} has no objects. Check its labels.")

    def model_classes(self, model: Labels) -> list[int | None]:
        """Objects that nobody has named meet a model's only class, and numbered classes meet its own by index."""
        are_numbers = self.labels.names == tuple(map(str, range(len(self.labels))))
        if (self._source.names_are_inferred and len(model) == 1) or (are_numbers and len(self.labels) <= len(model)):
            return list(range(len(self.labels)))
        return super().model_classes(model)

    def label_files(self) -> list[Path]:
        return [example.label for example in self._items]

    def notes(self) -> list[str]:
        return self._source.examples.notes
