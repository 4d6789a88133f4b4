"""Predictions as datasets, for correcting in a labelling tool and for training on."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from libreseg.drawing.overlay import without_background
from libreseg.formats.coco import image_ids
from libreseg.formats.images import encode_image, open_file
from libreseg.formats.patches import Patch
from libreseg.formats.polygons import Part, Ring, enclosed_area, joined, simplified
from libreseg.formats.text import to_json
from libreseg.formats.tracing import trace, trace_centres
from libreseg.results.result import Result
from libreseg.runs.writers import IndexEntry, Output, Writer
from libreseg.sources.frames import Frame

_TOLERANCE_PER_SIDE = 0.012
"""How far an outline may move, for each pixel of its object's mean side."""
_LEAST_TOLERANCE, _LARGEST_TOLERANCE = 0.5, 3.0
_SPECK_AREA = 12
_ORIENTATION = 0x0112


class _Shape(NamedTuple):
    """One object, or one connected piece of stuff."""

    category_id: int
    score: float | None
    polygons: list[Ring]
    """One for each part, with its holes joined to it."""


class YoloTextWriter(Writer):
    folder = "labels"

    def encode(self, result: Result, frame: Frame) -> list[Output]:
        lines = []
        for shape in _shapes(result):
            fractions = joined(shape.polygons) / result.orig_shape[::-1]
            lines.append(" ".join([str(shape.category_id), *(f"{value:.6f}" for value in fractions.flat)]) + "\n")
        return [Output(".txt", "".join(lines).encode())]


class YoloDatasetWriter(Writer):
    """What makes a dataset of YoloTextWriter's files."""

    folder = "images"
    index_name = "data.yaml"

    def encode(self, result: Result, frame: Frame) -> list[Output]:
        return [_picture(result, frame)]

    def encode_index(self, entries: Sequence[IndexEntry]) -> bytes:
        fields = {"train": self.folder, "names": self.labels.by_index}
        return yaml.safe_dump(fields, sort_keys=False, allow_unicode=True).encode()


class LabelmeWriter(Writer):
    folder = "labelme"

    def encode(self, result: Result, frame: Frame) -> list[Output]:
        """The JSON names its picture, whose name is settled only when it is written."""
        picture, (height, width) = _picture(result, frame), result.orig_shape
        shapes: list[dict[str, Any]] = [
            {"label": result.names[shape.category_id], "points": polygon.tolist(), "shape_type": "polygon"}
            | {"group_id": number if len(shape.polygons) > 1 else None, "flags": {}}
            for number, shape in enumerate(_shapes(result, through_centres=True), 1)
            for polygon in shape.polygons
        ]
        content = {"version": "5.0.1", "flags": {}, "shapes": shapes, "imageHeight": height, "imageWidth": width}
        return [picture, Output(".json", partial(_labelme_json, content, picture.suffix))]


class CocoDatasetWriter(Writer):
    folder = "coco"
    index_name = "coco/annotations.json"

    def encode(self, result: Result, frame: Frame) -> list[Output]:
        height, width = result.orig_shape
        entry = {"height": height, "width": width, "annotations": list(map(self._annotation, _shapes(result)))}
        return [_picture(result, frame)._replace(entry=entry)]

    def encode_index(self, entries: Sequence[IndexEntry]) -> bytes:
        images: list[dict[str, Any]] = []
        annotations: list[dict[str, Any]] = []
        for id, (_, file_name, entry) in zip(image_ids([one.file_name for one in entries]), entries, strict=True):
            images.append({"id": id, "file_name": file_name, "height": entry["height"], "width": entry["width"]})
            for annotation in entry["annotations"]:
                annotations.append({"id": len(annotations) + 1, "image_id": id} | annotation)
        categories = [{"id": self._category_id(index), "name": name} for index, name in enumerate(self.labels.names)]
        return to_json({"info": {}, "images": images, "annotations": annotations, "categories": categories}).encode()

    def _annotation(self, shape: _Shape) -> dict[str, Any]:
        corners = joined(shape.polygons)
        return {
            "category_id": self._category_id(shape.category_id),
            "segmentation": [polygon.flatten().tolist() for polygon in shape.polygons],
            "area": sum(map(enclosed_area, shape.polygons)),
            "bbox": [*corners.min(0).tolist(), *(corners.max(0) - corners.min(0)).tolist()],
            "iscrowd": 0,
        } | ({} if shape.score is None else {"score": shape.score})

    def _category_id(self, index: int) -> int:
        """From 1, since labelling tools take 0 for no class."""
        return self.labels.ids[index] if self.labels.ids else index + 1


def _labelme_json(content: dict[str, Any], picture_suffix: str, stem: str) -> bytes:
    return to_json(content | {"imagePath": stem + picture_suffix, "imageData": None}).encode()


def _shapes(result: Result, through_centres: bool = False) -> Iterator[_Shape]:
    regions = without_background(result.map.regions(), result.names)
    for region, patch in zip(regions, result.map.patches(region.value for region in regions), strict=True):
        polygons = _editable(trace_centres(patch) if through_centres else trace(patch), patch)
        for own in [polygons] if region.box and polygons else [[polygon] for polygon in polygons]:
            yield _Shape(region.category_id, region.score, own)


def _editable(parts: list[Part], patch: Patch) -> list[Ring]:
    """With few points, and without specks and pinholes. The largest part stays, however small."""
    tolerance = min(max(_TOLERANCE_PER_SIDE * math.sqrt(patch.area), _LEAST_TOLERANCE), _LARGEST_TOLERANCE)
    kept = [
        [outline, *(hole for hole in holes if enclosed_area(hole) >= _SPECK_AREA)]
        for position, (outline, *holes) in enumerate(parts)
        if len(outline) >= 3 and (not position or enclosed_area(outline) >= _SPECK_AREA)
    ]
    return list(map(joined, simplified(kept, tolerance)))


def _picture(result: Result, frame: Frame) -> Output:
    """A copy of a plain JPEG file. Any other as it was segmented, upright and in 8 bits, so that every tool agrees."""
    if frame.clip:
        return Output(".jpg", encode_image(result.image, "JPEG"))
    if isinstance(source := frame.item.value, Path):
        with open_file(source) as opened:
            is_jpeg = not opened.tiff and opened.pillow.format == "JPEG" and opened.pillow.mode in ("RGB", "L")
            if is_jpeg and opened.pillow.getexif().get(_ORIENTATION, 1) == 1:
                return Output(".jpg", source.read_bytes())
    return Output(".png", encode_image(result.image, "PNG"))
