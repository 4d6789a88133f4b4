"""A split of a panoptic dataset in the COCO format."""

import os
from collections import Counter
from dataclasses import replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from PIL import Image

from libreseg.arrays import areas
from libreseg.data.coco import Annotation, PanopticFile, read_ids
from libreseg.data.config import DatasetConfig
from libreseg.errors import DataError, UsageError, some, suggestion
from libreseg.files import PathLike
from libreseg.labels import Labels, folded
from libreseg.sources.images import read_image, upright_size


class PanopticDataset:
    """Item i is the upright RGB image, its segment ids, and its segments, whose `category_id` indexes `names`."""

    unit = "segments"

    def __init__(self, data: PathLike, split: str = "val") -> None:
        self.config = config = DatasetConfig(data)
        self._places = config.places(split)
        if not config.get("annotations"):
            raise config.fault("annotations", "a panoptic dataset needs it, naming the COCO panoptic JSON")
        folder = config.get("panoptic_dir", split)
        self.file = PanopticFile(
            config.locate("annotations", config.get("annotations", split)),
            config.locate("panoptic_dir", folder) if folder else None,
        )
        self.annotations = list(self.file.annotations.values())
        if self._places[0].is_file():  # a list file may choose among the annotated images
            self.annotations = [entry for entry in self.annotations if self._matches(entry)]
        if not self.annotations or not self.file.labels:
            raise DataError(f"{self.file.path} has no categories, or no annotations of the split's images.")
        self.labels, self.index_of = self._classes()
        """The classes, and the index among them of each of the JSON's category ids."""
        self.images = [self._image_of(entry) for entry in self.annotations]

    @property
    def names(self) -> dict[int, str]:
        return dict(enumerate(self.labels.names))

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[Image.Image, np.ndarray, list[dict[str, Any]]]:
        return read_image(self.images[index], str(self.images[index])), *self.truth(index)

    def truth(self, index: int) -> tuple[np.ndarray, list[dict[str, Any]]]:
        entry = self.annotations[index]
        return read_ids(entry.png), [s | {"category_id": self.index_of[s["category_id"]]} for s in entry.segments]

    def inspect(self, index: int) -> tuple[tuple[int, int], Counter[int]]:
        """The labels' height and width, and each class's segments. Raises on any fault short of damaged pixels."""
        (ids, segments), entry, size = self.truth(index), self.annotations[index], upright_size(self.images[index])
        if ids.shape != size:
            turned = " once turned upright" if ids.shape == size[::-1] else ""
            raise DataError(
                f"{entry}: the PNG is {ids.shape[1]}x{ids.shape[0]} but {self.images[index]} is "
                f"{size[1]}x{size[0]}{turned}."
            )
        present = areas(ids).keys()
        if unlisted := sorted(present - {0, *(segment["id"] for segment in segments)}):
            raise DataError(
                f"{entry}: the PNG has segment {some(unlisted)}, which {self.file.path.name} does not list."
            )
        return size, Counter(segment["category_id"] for segment in segments if segment["id"] in present)

    def _classes(self) -> tuple[Labels, dict[int, int]]:
        own = self.file.labels
        names = self.config.names() or own.names
        position = {folded(name): index for index, name in enumerate(names)}
        if missing := [name for name in own.names if folded(name) not in position]:
            hint = suggestion(missing[0], names)
            raise self.config.fault(
                "names", f"it lacks {some(missing)}, of the categories of {self.file.path.name}.{hint}"
            )
        indices = list(range(len(own))) if names == own.names else [position[folded(name)] for name in own.names]
        labels = Labels(names, tuple(sorted(indices[index] for index in own.things or ())))
        if (things := self.config.get("things")) is not None:
            try:
                labels = replace(labels, things=labels.indices(things, "things"))
            except UsageError as error:
                raise DataError(f"{self.config.file}, key {error}") from error
        return labels, dict(zip(own.ids or (), indices, strict=True))

    @cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        found: dict[str, list[Path]] = {}
        for place in self._places:
            for path in self.config.images(place):
                found.setdefault(path.stem.casefold(), []).append(path)
        return found

    def _matches(self, entry: Annotation) -> list[Path]:
        """By stem anywhere in the split: Cityscapes' `file_name` lacks the city folder and has an extra _gtFine."""
        name = PurePosixPath(entry.file_name)
        stem = name.stem.casefold()
        found = self._by_stem.get(stem) or self._by_stem.get(stem.replace("_gtfine", ""), [])
        return [path for path in found if path.parts[-len(name.parts) :] == name.parts] or found

    def _image_of(self, entry: Annotation) -> Path:
        if not entry.file_name:
            raise DataError(
                f"{self.file.path}: image {entry.image_id!r} has an annotation but no file_name in `images`."
            )
        if os.path.isfile(direct := self._places[0] / entry.file_name):
            return direct
        if len(found := self._matches(entry)) > 1:
            raise DataError(f"{self.file.path}: the image {entry.file_name} could be any of {some(map(str, found))}.")
        return found[0] if found else direct
