"""Where an instance dataset's objects come from: outlines, masks with a value per object, or panoptic labels."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from libreseg.data.coding import read_rules
from libreseg.data.config import DatasetConfig
from libreseg.data.examples import Example, Examples, examples_of_all_splits, find_examples
from libreseg.data.names import sounds_like_objects
from libreseg.data.panoptic import PanopticDataset
from libreseg.data.readers import READERS, InstanceReader, legend_of, missing_is_background, missing_mask_error
from libreseg.data.semantic import SemanticDataset
from libreseg.data.survey import MaskFile, survey_masks
from libreseg.errors import DataError, preview
from libreseg.formats.depth import PixelRule
from libreseg.formats.instances import Annotations, Instance
from libreseg.formats.masks import read_mask
from libreseg.formats.patches import Patch, patches_by_value
from libreseg.formats.polygons import enclosed_area
from libreseg.formats.tracing import trace
from libreseg.labels import Labels, find_classes, is_background
from libreseg.parallel import spread_indices

_UNNAMED = "object"
_VOC_VOID = 255
_MASKS_LOOKED_AT, _VALUES_LOOKED_AT = 32, 8
_MOST_SPLIT_SHARE = 0.25
"""Of all objects, those that something in front may be expected to cut in two."""
_LEAST_RIVAL_PART = 0.25
"""A part this large, beside the largest, may well be an object of its own."""


class ObjectSource(ABC):
    description: str
    labels: Labels
    """The objects' classes, without a background."""
    examples: Examples
    names_are_inferred = False

    @abstractmethod
    def read(self, index: int, image_hw: tuple[int, int]) -> Annotations:
        """Each instance's label is its index in `labels`, or for a region with no label, the ignore index."""

    def stated_image_id(self, index: int) -> Any:
        """None unless a COCO file gives one."""
        coco = self.examples.items[index].coco
        return coco.id if coco else None


def open_objects(config: DatasetConfig, split: str, rule: PixelRule) -> ObjectSource:
    if PanopticDataset.labelled_splits(config) and not config.get("labels"):
        return PanopticThings(PanopticDataset(config.file, split))
    examples = find_examples(config, split, rule)
    return ObjectMasks(config, split, examples, rule) if examples.kind == "masks" else Outlines(config, examples, rule)


class _ObjectClasses:
    """A list of classes without its background."""

    def __init__(self, listed: Labels) -> None:
        kept = [index for index, name in enumerate(listed.names) if not is_background(name)]
        self.names = tuple(listed.names[index] for index in kept)
        self.index_of = {old: new for new, old in enumerate(kept)}
        """By index in the full list."""
        self.index_of[listed.ignore_index] = Labels(self.names).ignore_index


class Outlines(ObjectSource):
    def __init__(self, config: DatasetConfig, examples: Examples, rule: PixelRule) -> None:
        all_examples = cache(partial(examples_of_all_splits, config, rule))
        reader = READERS[examples.kind](config, examples, all_examples)
        assert isinstance(reader, InstanceReader)
        self.examples, self.description, self._reader = examples, reader.description, reader
        classes = _ObjectClasses(reader.labels)
        self._index_of = classes.index_of
        self.labels = Labels(classes.names, ids=_category_ids(classes.names, examples.category_ids))

    def read(self, index: int, image_hw: tuple[int, int]) -> Annotations:
        hw, instances = self._reader.annotations(self.examples.items[index], image_hw)
        kept = [instance for instance in instances if instance.label in self._index_of]
        return Annotations(hw, [instance._replace(label=self._index_of[int(instance.label)]) for instance in kept])


class PanopticThings(ObjectSource):
    description = "the things of COCO panoptic"

    def __init__(self, dataset: PanopticDataset) -> None:
        things = dataset.labels.things
        if not things:
            raise DataError(f"{dataset.file.path} marks no category as a thing. Add `things: [...]` to the YAML.")
        self._dataset = dataset
        self._index_of = {old: new for new, old in enumerate(things)}
        names = tuple(dataset.labels.names[index] for index in things)
        categories = dataset.file.labels
        ids_by_name = dict(zip(categories.names, categories.ids or (), strict=True))
        self.labels = Labels(names, ids=_category_ids(names, ids_by_name))
        pairs = zip(dataset.images, dataset.annotations, strict=True)
        self.examples = Examples("coco", [Example(image, annotation.png) for image, annotation in pairs])

    def read(self, index: int, image_hw: tuple[int, int]) -> Annotations:
        ids, segments = self._dataset.truth(index)
        patches = patches_by_value(ids)
        instances = [
            Instance(self._index_of[segment["category_id"]], [patches[segment["id"]]], segment["iscrowd"])
            for segment in segments
            if segment["category_id"] in self._index_of and segment["id"] in patches
        ]
        return Annotations((len(ids), ids.shape[1]), instances)

    def stated_image_id(self, index: int) -> Any:
        return self._dataset.annotations[index].image_id


class ObjectMasks(ObjectSource):
    """0 is the background. The objects are of one class, unless class masks lie beside, as in Pascal VOC."""

    description = "masks with a value per object"

    def __init__(self, config: DatasetConfig, split: str, examples: Examples, rule: PixelRule) -> None:
        self.examples = examples
        self._missing_is_background = missing_is_background(config)
        self._stated_void = read_rules(config).ignore_index
        self._class_masks = _class_masks_beside(config, split, examples, rule)
        if self._class_masks:
            classes = _ObjectClasses(self._class_masks.labels)
            self._position_of = {image: position for position, image in enumerate(self._class_masks.images)}
        else:
            legend = legend_of(config, examples.items[0].label)
            names = config.names() or (tuple(legend.names.values()) if legend else ())
            classes = _ObjectClasses(Labels(names or (_UNNAMED,)))
            self.names_are_inferred = not names
            self._require_objects(config, classes.names)
        self.labels, self._index_of = Labels(classes.names), classes.index_of

    def read(self, index: int, image_hw: tuple[int, int]) -> Annotations:
        example = self.examples.items[index]
        if not example.label.exists():
            if not self._missing_is_background:
                raise missing_mask_error(example)
            return Annotations(image_hw, [])
        values = read_mask(example.label, example.page).brightness()
        patches = patches_by_value(values)
        patches.pop(0, None)
        void = patches.pop(self._void_among(patches), None)

        classes = self._classes_of(example, values.shape, list(patches.values()))
        instances = [Instance(label, [patch]) for label, patch in zip(classes, patches.values(), strict=True)]
        unlabelled = [Instance(self.labels.ignore_index, [void])] if void else []
        return Annotations((len(values), values.shape[1]), instances + unlabelled)

    def _void_among(self, patches: dict[int, Patch]) -> int:
        """255 is no label where objects count from 1 and stop short of it. Among spread greys it is an object."""
        if self._stated_void is not None:
            return self._stated_void
        return _VOC_VOID if 1 in patches and _VOC_VOID - 1 not in patches else 0

    def _classes_of(self, example: Example, hw: tuple[int, ...], patches: list[Patch]) -> list[int]:
        """That of most of each object's pixels."""
        if not self._class_masks:
            return [0] * len(patches)
        classes = self._class_masks.truth(self._position_of[example.image])
        if classes.shape != hw:
            raise DataError(f"{example.label} is not of the size of its class mask.")
        commonest = (int(np.bincount(classes[patch.place][patch.mask]).argmax()) for patch in patches)
        return [self._index_of.get(index, self.labels.ignore_index) for index in commonest]

    def _require_objects(self, config: DatasetConfig, names: tuple[str, ...]) -> None:
        """Class masks would train a model that takes all the objects of a class for one."""
        advice = "Give each object its own value, or export the outlines, or train a semantic model."
        if len(names) != 1:
            raise DataError(
                f"{config.file} names {preview(names)} and has only one set of masks, so they show classes and not "
                f"objects. {advice}"
            )
        items = self.examples.items
        sample = (items[index] for index in spread_indices(len(items), _MASKS_LOOKED_AT))
        files = [MaskFile(example.label, example.page) for example in sample if example.label.exists()]
        if not files or sounds_like_objects(os.path.relpath(files[0].path.parent, config.root)):
            return
        are_several = [is_several for file in files for is_several in _values_of_several_objects(file)]
        if survey_masks(files).is_soft or sum(are_several) > _MOST_SPLIT_SHARE * len(are_several):
            raise DataError(
                f"Masks such as {files[0]} seem to have one value for several objects. {advice} If each value is one "
                "object in pieces, name the masks' folder `instances`."
            )


def _values_of_several_objects(file: MaskFile) -> Iterator[bool]:
    """For some of a mask's values: whether it has a second part that rivals its largest."""
    patches = patches_by_value(read_mask(*file).brightness())
    values = [value for value in patches if value and (value != _VOC_VOID or 1 not in patches)]
    for value in values[:_VALUES_LOOKED_AT]:
        areas = [enclosed_area(part[0]) for part in trace(patches[value])[:2]]
        yield len(areas) == 2 and areas[1] >= _LEAST_RIVAL_PART * areas[0]


def _class_masks_beside(
    config: DatasetConfig, split: str, examples: Examples, rule: PixelRule
) -> SemanticDataset | None:
    """The dataset as a semantic one, if that reads other masks for the same images."""
    for_classes = find_examples(DatasetConfig(config.file), split, rule)
    label_of: dict[Path, Path] = {example.image: example.label for example in for_classes.items}
    are_others = all(label_of.get(example.image) not in (None, example.label) for example in examples.items)
    if not are_others or not for_classes.items[0].label.exists():
        return None
    dataset = SemanticDataset(config.file, split)
    return None if dataset.reader.names_are_inferred and len(dataset.labels) == 2 else dataset


def _category_ids(names: tuple[str, ...], id_of_name: dict[str, int]) -> tuple[int, ...] | None:
    """Those of a COCO file. A class that it does not list gets a free one."""
    if not id_of_name:
        return None
    ids = list(id_of_name.values())
    matches = find_classes(names, list(id_of_name))
    return tuple(max(ids) + 1 + index if match is None else ids[match] for index, match in enumerate(matches))
