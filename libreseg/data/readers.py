"""One reader for each label format, behind one table."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import ClassVar

import numpy as np

from libreseg.data.coding import MaskCoding, read_rules
from libreseg.data.config import DatasetConfig
from libreseg.data.examples import Example, Examples
from libreseg.data.pairing import Kind
from libreseg.data.survey import MaskFile
from libreseg.errors import DataError, preview, suggestion
from libreseg.formats import coco_instances, labelme, yolo
from libreseg.formats.instances import Annotations, paint
from libreseg.formats.legends import IGNORED_NAME, Legend, find_legend
from libreseg.labels import BACKGROUND, Labels, find_classes

AllExamples = Callable[[], Examples]
"""Those of every split, since classes are decided once for the dataset."""


class LabelReader(ABC):
    description: ClassVar[str]
    labels: Labels
    names_are_inferred = False
    """Whether no file names the classes, so that they are called by their values."""
    background_is_implied = False
    """Whether class 0 is only what nobody drew on."""

    def __init__(self, config: DatasetConfig, examples: Examples, all_examples: AllExamples) -> None:
        self._missing_is_background = missing_is_background(config)

    @abstractmethod
    def classes(self, example: Example, image_hw: tuple[int, int]) -> np.ndarray:
        """Class indices, with the labels' ignore index."""

    def _background(self) -> int:
        return find_classes([BACKGROUND], self.labels.names)[0] or 0


class MaskReader(LabelReader):
    description = "masks"

    def __init__(self, config: DatasetConfig, examples: Examples, all_examples: AllExamples) -> None:
        super().__init__(config, examples, all_examples)

        def all_masks() -> list[MaskFile]:
            return [MaskFile(item.label, item.page) for item in all_examples().items if item.label.exists()]

        legend = legend_of(config, examples.items[0].label)
        if legend and config.names() and legend.is_plain_list:
            legend = None  # which may be another format's, and has no values to go by
        self.coding = MaskCoding.settle(config.names(), read_rules(config), legend, all_masks)
        self.labels, self.names_are_inferred = self.coding.labels, self.coding.names_are_inferred

    def classes(self, example: Example, image_hw: tuple[int, int]) -> np.ndarray:
        if example.label.exists():
            return self.coding.read(MaskFile(example.label, example.page))
        if not self._missing_is_background:
            raise missing_mask_error(example)
        return np.full(image_hw, self._background(), np.min_scalar_type(self.labels.ignore_index))


class InstanceReader(LabelReader):
    """For the formats that outline each object."""

    def __init__(self, config: DatasetConfig, examples: Examples, all_examples: AllExamples) -> None:
        super().__init__(config, examples, all_examples)
        self._listed = config.names() or self._own_names(config, examples, all_examples)
        named = tuple(name for name in self._listed if name != IGNORED_NAME)
        self.background_is_implied = find_classes([BACKGROUND], named) == [None]
        self.labels = Labels((BACKGROUND, *named) if self.background_is_implied else named)

    @abstractmethod
    def _own_names(self, config: DatasetConfig, examples: Examples, all_examples: AllExamples) -> tuple[str, ...]: ...

    @abstractmethod
    def _read(self, example: Example, image_hw: tuple[int, int]) -> Annotations: ...

    def annotations(self, example: Example, image_hw: tuple[int, int]) -> Annotations:
        """Each instance's label is its index in `labels`, or the ignore index."""
        if not example.label.exists():
            return Annotations(image_hw, [])
        hw, instances = self._read(example, image_hw)
        class_of = {label: self._class_of(label, example.label) for label in {one.label for one in instances}}
        return Annotations(hw, [instance._replace(label=class_of[instance.label]) for instance in instances])

    def classes(self, example: Example, image_hw: tuple[int, int]) -> np.ndarray:
        return paint(self.annotations(example, image_hw), self._background(), self.labels.ignore_index)

    def _class_of(self, label: str | int, file: Path) -> int:
        if isinstance(label, int):
            if not 0 <= label < len(self._listed):
                raise DataError(f"{file} has the class {label}, but there are {len(self._listed)} names, from 0.")
            label = self._listed[label]
        if label == IGNORED_NAME:
            return self.labels.ignore_index
        (index,) = find_classes([label], self.labels.names)
        if index is None:
            raise DataError(f"{file} has the class {label!r}, which names lacks.{suggestion(label, self.labels.names)}")
        return index


class CocoReader(InstanceReader):
    description = "COCO instances"

    def _own_names(self, config: DatasetConfig, examples: Examples, all_examples: AllExamples) -> tuple[str, ...]:
        return tuple(all_examples().category_ids)

    def _read(self, example: Example, image_hw: tuple[int, int]) -> Annotations:
        assert example.coco
        return coco_instances.read_objects(example.label, example.coco, image_hw)


class YoloReader(InstanceReader):
    description = "YOLO polygons"

    def __init__(self, config: DatasetConfig, examples: Examples, all_examples: AllExamples) -> None:
        super().__init__(config, examples, all_examples)
        files = [item.label for item in examples.items if item.label.exists()]
        rows = (row for file in files for row in yolo.read_rows(file))
        if (first := next(rows, None)) and first.is_box and all(row.is_box for row in rows):
            raise DataError(
                f"{preview(map(str, files), 1)} have only boxes. Export the polygons, as YOLO segmentation."
            )

    def _own_names(self, config: DatasetConfig, examples: Examples, all_examples: AllExamples) -> tuple[str, ...]:
        if legend := legend_of(config, examples.items[0].label):
            return tuple(legend.names.values())
        files = (item.label for item in all_examples().items if item.label.exists())
        largest = max((row.category for file in files for row in yolo.read_rows(file)), default=0)
        return tuple(map(str, range(min(largest, 65000) + 1)))

    def _read(self, example: Example, image_hw: tuple[int, int]) -> Annotations:
        return yolo.read_yolo(example.label, image_hw)


class LabelmeReader(InstanceReader):
    description = "LabelMe shapes"

    def _own_names(self, config: DatasetConfig, examples: Examples, all_examples: AllExamples) -> tuple[str, ...]:
        files = (item.label for item in all_examples().items if item.label.exists())
        names = sorted({name for file in files for name in labelme.read_labels(file)})
        return tuple(name for at, name in enumerate(names) if find_classes([name], names[:at]) == [None])

    def _read(self, example: Example, image_hw: tuple[int, int]) -> Annotations:
        return labelme.read_labelme(example.label, image_hw)


READERS: dict[Kind, type[LabelReader]] = {
    "masks": MaskReader,
    "coco": CocoReader,
    "yolo": YoloReader,
    "labelme": LabelmeReader,
}


def legend_of(config: DatasetConfig, label: Path) -> Legend | None:
    above = [parent for parent in label.parents if parent.is_relative_to(config.root)]
    return find_legend([label.parent, *above, config.root])


def missing_is_background(config: DatasetConfig) -> bool:
    """Whether an image without a mask shows nothing, rather than being a fault."""
    return config.parsed("missing_masks", _parse_missing_masks) or False


def missing_mask_error(example: Example) -> DataError:
    return DataError(
        f"{example.image} has no mask: expected {example.label}. Say where the labels are with `labels:`, or "
        "if it shows nothing, add `missing_masks: background`."
    )


def _parse_missing_masks(typed: str) -> bool:
    if typed != BACKGROUND:
        raise ValueError(f"it can only be {BACKGROUND!r}")
    return True
