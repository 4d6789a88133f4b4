"""One image's prediction."""

import copy
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self, overload

import numpy as np
from PIL import Image

from libreseg.arrays import as_numpy
from libreseg.drawing.overlay import draw_overlay
from libreseg.errors import UsageError
from libreseg.files import PathLike, write_whole
from libreseg.formats.images import encode_image, format_for
from libreseg.formats.pixels import BYTES_PER_PIXEL
from libreseg.formats.text import to_json
from libreseg.labels import ignore_index_for
from libreseg.results.instances import InstanceMap
from libreseg.results.maps import Map, PanopticMap, SegmentMap, SemanticMask
from libreseg.results.movable import Convert, Movable
from libreseg.results.objects import Boxes, Masks

ImageLoader = Callable[[], Image.Image]
_NOTEBOOK_SIDE = 1600


class Result(Movable):
    """An image, and the map that a model made of it."""

    def __init__(
        self,
        image: Image.Image,
        map: Map,
        names: dict[int, str],
        path: str | None = None,
        frame_idx: int | None = None,
        speed: dict[str, float] | None = None,
    ) -> None:
        self._image: Image.Image | ImageLoader = image
        self.map = map
        """The task's map, whichever the task is."""
        self.names = names
        """Class names by index."""
        self.path = path
        """The source, if it was a file, an address or a camera."""
        self.frame_idx = frame_idx
        """The frame's number in a video or an iterator."""
        self.speed = speed or {}
        """Milliseconds in each stage."""
        self.saved_path: Path | None = None
        """Where `save=True` put the overlay, or the video that holds it."""
        self.tiled: bool | None = None
        """Whether the image was tiled or fitted whole. None for one of the model's usual size, unless `tile` said."""

    @property
    def panoptic(self) -> PanopticMap | None:
        """The map of a panoptic model."""
        return self.map if isinstance(self.map, PanopticMap) else None

    @property
    def semantic_mask(self) -> SemanticMask | None:
        """The map of a semantic model."""
        return self.map if isinstance(self.map, SemanticMask) else None

    @property
    def instances(self) -> InstanceMap | None:
        """The map of an instance model."""
        return self.map if isinstance(self.map, InstanceMap) else None

    @cached_property
    def masks(self) -> Masks | None:
        """Of the instances, or of a panoptic map's things."""
        return Masks(self.map, self.map.objects) if isinstance(self.map, SegmentMap) else None

    @property
    def boxes(self) -> Boxes | None:
        """In the order of `masks`."""
        return Boxes(self.map, self.map.objects) if isinstance(self.map, SegmentMap) else None

    @property
    def image(self) -> Image.Image:
        """The upright RGB picture."""
        return self._image if isinstance(self._image, Image.Image) else self._image()

    @property
    def orig_shape(self) -> tuple[int, int]:
        """The upright picture's height and width."""
        return self.map.shape

    @property
    def nbytes(self) -> int:
        """About the memory that the picture and the map take until `lighten` is called."""
        height, width = self.orig_shape
        return 2 * BYTES_PER_PIXEL * height * width

    def class_map(self) -> SemanticMask:
        """Each pixel's class, for any task."""
        return self.map.class_map(ignore_index_for(len(self.names)))

    def cutout(self, id: int) -> Image.Image:
        """A region as an RGBA image cropped to its box.

        Args:
            id: A segment's id, or for a semantic result, a class index.
        """
        mask = Image.fromarray(next(self.map.patches([id])).on_image(self.orig_shape))
        if not (box := mask.getbbox()):
            raise UsageError(f"Class {id!r} does not occur in this result.")
        left, top, right, bottom = box
        piece = Image.new("RGBA", (right - left, bottom - top))  # clear pixels keep nothing of the photo
        piece.paste(self.image, (-left, -top), mask)
        return piece

    def summary(self) -> list[dict[str, Any]]:
        """A dict per segment, or per class that occurs, with its `name` and its `fraction` of the image."""
        height, width = self.orig_shape
        return [
            {"name": self.names[row["category_id"]], **row, "fraction": row["area"] / height / width}
            for row in self.map.summary()
        ]

    def to_json(self, indent: int | None = None) -> str:
        """`summary()` as JSON.

        Args:
            indent: Spaces per level. By default, all is on one line.
        """
        return to_json(self.summary(), indent)

    @overload
    def plot(self, *, pil: Literal[True], labels: bool = True) -> Image.Image: ...
    @overload
    def plot(self, *, pil: Literal[False] = False, labels: bool = True) -> np.ndarray: ...
    def plot(self, *, pil: bool = False, labels: bool = True) -> Image.Image | np.ndarray:
        """The overlay.

        Args:
            pil: Give an RGB PIL image, in place of a uint8 BGR array (H, W, 3).
            labels: Write each region's class in it.
        """
        picture = draw_overlay(self.image, as_numpy(self.map.data), self.map.regions(), self.names, labels)
        if pil:
            return picture
        return np.frombuffer(bytearray(picture.tobytes("raw", "BGR")), np.uint8).reshape(*self.orig_shape, 3)

    def show(self) -> None:
        """Open the overlay in the system's image viewer."""
        self.plot(pil=True).show()

    def save(self, path: PathLike) -> Path:
        """Write the overlay, and return its path.

        Args:
            path: The file. Its extension names the format.
        """
        path = Path(path).expanduser()
        if not (format := format_for(path.suffix)):
            raise UsageError(f"Cannot tell an image format from {path}. End the name in .jpg or .png.")
        if self.path and path.resolve() == Path(self.path).resolve():
            raise UsageError(f"{path} is this result's own source. Save the overlay under another name.")
        write_whole(path, encode_image(self.plot(pil=True), format))
        return path

    def lighten(self, load_image: ImageLoader | None) -> None:
        """Pack the map, and let go of the picture if it can be had again.

        Args:
            load_image: Gives the picture whenever it is needed from now on.
        """
        self.map.pack()
        self._image = load_image or self._image

    def converted(self, convert: Convert) -> Self:
        """A copy with `convert` applied to each of its map's arrays."""
        result = copy.copy(self)
        vars(result).pop("masks", None)
        result.map = self.map.converted(convert)
        return result

    def __len__(self) -> int:
        return 1

    def __getitem__(self, index: int) -> "Result":
        """A result acts as a list of itself, so that code written for `model(source)[0]` works."""
        return [self][index]

    def __iter__(self) -> Iterator["Result"]:
        yield self

    def __str__(self) -> str:
        rows = sorted(self.summary(), key=lambda row: (not row.get("isthing"), -row["area"]))
        counts = Counter(row["name"] for row in rows)
        phrases = {
            row["name"]: f"{counts[row['name']]} {row['name']}"
            if row.get("isthing")
            else f"{row['name']} {row['fraction']:.1%}"
            for row in rows
        }
        frame = "" if self.frame_idx is None else f" frame {self.frame_idx}"
        height, width = self.orig_shape
        return f"{self.path or 'image'}{frame} ({width}x{height}): {', '.join(phrases.values()) or 'nothing found'}"

    def __repr__(self) -> str:
        return f"<Result {self}>"

    def _repr_png_(self) -> bytes:
        picture = self.plot(pil=True)
        picture.thumbnail((_NOTEBOOK_SIDE, _NOTEBOOK_SIDE))
        return encode_image(picture, "PNG")
