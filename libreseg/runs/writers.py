"""What predict can save of a result. Writers only encode, so any thread or machine can run them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from PIL import Image

from libreseg.arrays import as_numpy
from libreseg.drawing.colors import class_color
from libreseg.formats.images import GEO_INFO, encode_image
from libreseg.formats.masks import encode_geo_mask, encode_mask
from libreseg.labels import Labels
from libreseg.results.result import Result

_LONGEST_JPEG_SIDE = 65500


class Output(NamedTuple):
    """One frame's file, not yet named."""

    suffix: str
    content: bytes | Image.Image | None
    """A picture is a frame of the video's own movie. With None, there is only the entry."""
    entry: Any = None
    """What the writer's index says about the frame, as JSON values."""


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
    def encode(self, result: Result, in_video: bool) -> Output: ...

    def encode_index(self, entries: Sequence[IndexEntry]) -> bytes:
        raise NotImplementedError


class OverlayWriter(Writer):
    is_overlay = True

    def encode(self, result: Result, in_video: bool) -> Output:
        overlay = result.plot(pil=True)
        if in_video:
            return Output(".mp4", overlay)
        if max(overlay.size) > _LONGEST_JPEG_SIDE:
            return Output(".tif", encode_image(overlay, "TIFF"))
        return Output(".jpg", encode_image(overlay, "JPEG"))


class MaskWriter(Writer):
    folder = "masks"

    def encode(self, result: Result, in_video: bool) -> Output:
        colors = [class_color(index, name) for index, name in enumerate(self.labels.names)]
        classes = as_numpy(result.class_map().data)
        if geo_tags := result.image.info.get(GEO_INFO):
            return Output(".tif", encode_geo_mask(classes, colors, geo_tags))
        return Output(".png", encode_mask(classes, colors))


COMMON_WRITERS: dict[str, type[Writer]] = {"save": OverlayWriter, "save_masks": MaskWriter}
"""By the argument of predict that asks for each. They serve any map."""
