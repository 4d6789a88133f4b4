"""A split of a panoptic dataset in the COCO format."""

import copy
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from libreseg.arrays import areas
from libreseg.data.base import Dataset, LabelFacts
from libreseg.data.config import DatasetConfig
from libreseg.errors import DataError, UsageError, preview, suggestion
from libreseg.files import PathLike
from libreseg.formats.coco import Annotation, PanopticFile, read_ids
from libreseg.formats.coco_instances import is_panoptic_json
from libreseg.labels import Labels, find_classes


class PanopticDataset(Dataset):
    """Item i is the upright RGB image, its segment ids, and its segments, whose `category_id` indexes `names`."""

    unit = "segments"
    description = "COCO panoptic"

    def __init__(self, data: PathLike, split: str = "val") -> None:
        super().__init__(data, split)
        self._index = self.config.image_index(split)
        self.file = self._open_file()
        self.annotations = list(self.file.annotations.values())
        if self.config.places(split)[0].is_file():  # a list file may choose among the annotated images
            self.annotations = [
                annotation for annotation in self.annotations if self._index.named_like(annotation.file_name)
            ]
        if not self.annotations or not self.file.labels:
            raise DataError(f"{self.file.path} has no categories, or no annotations of the split's images.")
        names = self.config.names() or self.file.labels.names
        self.class_of_category = self._match_categories(names)
        """The index in `names` of each of the JSON's category ids."""
        self.labels = self._with_things(Labels(names))
        self.images = [self._image_of(annotation) for annotation in self.annotations]

    @classmethod
    def labelled_splits(cls, config: DatasetConfig) -> list[str]:
        splits = [split for split in config.splits() if config.has("annotations", split)]
        with suppress(DataError):  # a file that is not there is reported when its split is opened
            if splits and not is_panoptic_json(config.locate("annotations", config.get("annotations", splits[0]))):
                return []
        return splits

    def __getitem__(self, index: int) -> tuple[Image.Image, np.ndarray, list[dict[str, Any]]]:
        return self.image(index), *self.truth(index)

    def truth(self, index: int) -> tuple[np.ndarray, list[dict[str, Any]]]:
        annotation = self.annotations[index]
        segments = [
            segment | {"category_id": self.class_of_category[segment["category_id"]]} for segment in annotation.segments
        ]
        return read_ids(annotation.png), segments

    def inspect(self, index: int) -> LabelFacts:
        annotation, image = self.annotations[index], self.images[index]
        ids, segments = self.truth(index)
        height, width = self.image_hw(index)
        if ids.shape != (height, width):
            turned = " once turned upright" if ids.shape == (width, height) else ""
            raise DataError(
                f"{annotation}: the PNG is {ids.shape[1]}x{ids.shape[0]} but {image} is {width}x{height}{turned}."
            )
        pixels = areas(ids)
        present = pixels.keys()
        if unlisted := sorted(present - {0, *(segment["id"] for segment in segments)}):
            raise DataError(
                f"{annotation}: the PNG has segment {preview(unlisted)}, which {self.file.path.name} does not list."
            )
        counts = Counter(segment["category_id"] for segment in segments if segment["id"] in present)
        return LabelFacts((height, width), counts, pixels.get(0, 0))

    def as_file(self) -> PanopticFile:
        """Its JSON file, with the YAML's choice of images and of things."""
        file = copy.copy(self.file)
        file.annotations = {str(annotation.image_id): annotation for annotation in self.annotations}
        classes = [self.class_of_category[id] for id in file.labels.ids or ()]
        things = tuple(position for position, index in enumerate(classes) if self.labels.is_thing(index))
        file.labels = replace(file.labels, things=things)
        return file

    def label_files(self) -> list[Path]:
        return [self.file.path, *(annotation.png for annotation in self.annotations)]

    @property
    def things_are_unmarked(self) -> bool:
        """As in CVAT's and Datumaro's exports."""
        return not self.labels.things and self.config.get("things") is None

    def notes(self) -> list[str]:
        notes = []
        if self.file.unannotated:
            notes.append(f"{self.file.unannotated} images have no annotation entry and are left out.")
        if self.things_are_unmarked:
            notes.append("no category is a thing, as in CVAT and Datumaro exports. Add `things: [...]` to the YAML.")
        return notes

    def _open_file(self) -> PanopticFile:
        config = self.config
        if not config.get("annotations"):
            raise config.fault("annotations", "a panoptic dataset needs it, naming the COCO panoptic JSON")
        json_file = config.locate("annotations", config.get("annotations", self.split))
        png_folder = config.get("panoptic_dir", self.split)
        return PanopticFile(json_file, config.locate("panoptic_dir", png_folder) if png_folder else None)

    def _match_categories(self, names: tuple[str, ...]) -> dict[int, int]:
        categories = self.file.labels
        matches = find_classes(categories.names, names)
        if missing := [name for name, match in zip(categories.names, matches, strict=True) if match is None]:
            cause = f"it lacks {preview(missing)}, of the categories of {self.file.path.name}."
            raise self.config.fault("names", cause + suggestion(missing[0], names))
        return {categories.category_id(index): match for index, match in enumerate(matches) if match is not None}

    def _with_things(self, labels: Labels) -> Labels:
        if (typed := self.config.get("things")) is None:
            ids = map(self.file.labels.category_id, self.file.labels.things or ())
            return replace(labels, things=tuple(sorted(self.class_of_category[id] for id in ids)))
        try:
            return replace(labels, things=labels.indices(typed, "things"))
        except UsageError as error:
            raise DataError(f"{self.config.file}, key {error}") from error

    def _image_of(self, annotation: Annotation) -> Path:
        if not annotation.file_name:
            raise DataError(
                f"{self.file.path}: image {annotation.image_id!r} has an annotation but no file_name in `images`."
            )
        return self._index.find(annotation.file_name, self.file.path)
