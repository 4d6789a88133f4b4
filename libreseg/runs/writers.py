"""What predict can save of a result. Writers only encode, so any thread or machine can run them."""

import csv
import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from PIL import Image

from libreseg.drawing.colors import Color, class_color
from libreseg.drawing.overlay import without_background
from libreseg.formats.images import GEO_INFO, encode_image
from libreseg.formats.masks import encode_geo_mask, encode_mask
from libreseg.labels import Labels
from libreseg.results.cutout import cut_out
from libreseg.results.maps import SegmentMap
from libreseg.results.result import Result
from libreseg.sources.frames import Frame
from libreseg.sources.keys import safe_name

_LONGEST_JPEG_SIDE = 65500
_BOX_COLUMNS = ("x", "y", "width", "height")
_COLUMNS = ("frame_idx", "id", "track_id", "category_id", "name", "isthing", "score", "area", "fraction", *_BOX_COLUMNS)


class Output(NamedTuple):
    """One of a frame's files, not yet named."""

    suffix: str
    content: bytes | Image.Image | Callable[[str], bytes] | None
    """A picture is a frame of the video's movie. A function gets the file's stem. With None, there is only an entry."""
    entry: Any = None
    """What the writer's index says about the frame, as JSON values."""
    subfolder: str = ""
    """In the writer's folder."""


class IndexEntry(NamedTuple):
    source_name: str
    file_name: str
    """In the writer's folder."""
    entry: Any


@dataclass(frozen=True)
class Writer(ABC):
    labels: Labels

    folder: ClassVar[str] = ""
    """Where its files go in the run's folder."""
    index_name: ClassVar[str | None] = None
    """The file that lists all its frames, if it has one."""
    is_overlay: ClassVar[bool] = False
    """Whether its file is the result's `saved_path`."""

    @abstractmethod
    def encode(self, result: Result, frame: Frame) -> list[Output]: ...

    def encode_index(self, entries: Sequence[IndexEntry]) -> bytes:
        raise NotImplementedError


class OverlayWriter(Writer):
    is_overlay = True

    def encode(self, result: Result, frame: Frame) -> list[Output]:
        overlay = result.plot(pil=True)
        if frame.clip:
            return [Output(".mp4", overlay)]
        if max(overlay.size) > _LONGEST_JPEG_SIDE:
            return [Output(".tif", encode_image(overlay, "TIFF"))]
        return [Output(".jpg", encode_image(overlay, "JPEG"))]


class MaskWriter(Writer):
    folder = "masks"

    def encode(self, result: Result, frame: Frame) -> list[Output]:
        if geo_tags := result.image.info.get(GEO_INFO):
            classes = np.asarray(result.class_map())
            return [Output(".tif", encode_geo_mask(classes, _class_colors(result), geo_tags))]
        return [Output(".png", encode_class_map(result))]


class CropWriter(Writer):
    """A cut-out of each countable object, or of each class of a class map, in a folder for its class."""

    folder = "crops"

    def encode(self, result: Result, frame: Frame) -> list[Output]:
        image, map = result.image, result.map
        regions = without_background(map.regions(), result.names)
        regions = [region for region in regions if region.box or not isinstance(map, SegmentMap)]
        return [
            Output(
                f"-{region.value}.png",
                encode_image(cut_out(image, patch, smooth=False), "PNG"),
                subfolder=safe_name(result.names[region.category_id]),
            )
            for region, patch in zip(regions, map.patches(region.value for region in regions), strict=True)
        ]


class CsvWriter(Writer):
    """A row for each segment, or for each class of a class map."""

    index_name = "segments.csv"

    def encode(self, result: Result, frame: Frame) -> list[Output]:
        rows = []
        for row in result.summary():
            row |= dict(zip(_BOX_COLUMNS, row.get("bbox", ()), strict=False)) | {"frame_idx": result.frame_idx}
            rows.append([row.get(column) for column in _COLUMNS])
        return [Output("", None, rows)]

    def encode_index(self, entries: Sequence[IndexEntry]) -> bytes:
        table = io.StringIO()
        writer = csv.writer(table)
        writer.writerow(["file", *_COLUMNS])
        writer.writerows(map(_as_cell, [image.source_name, *row]) for image in entries for row in image.entry)
        return table.getvalue().encode(errors="backslashreplace")


def encode_class_map(result: Result) -> bytes:
    """As a PNG whose values are class indices."""
    return encode_mask(np.asarray(result.class_map()), _class_colors(result))


def _class_colors(result: Result) -> list[Color]:
    return [class_color(index, name) for index, name in result.names.items()]


def _as_cell(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    return f"'{value}" if isinstance(value, str) and value.lstrip()[:1] in tuple("=+-@") else value
