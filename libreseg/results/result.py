"""One image's prediction."""

import copy
import io
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, overload

import numpy as np
from PIL import Image

from libreseg.arrays import as_numpy
from libreseg.errors import UsageError
from libreseg.files import PathLike, atomic, to_json
from libreseg.labels import Labels
from libreseg.results.maps import PanopticMap, SemanticMask
from libreseg.results.overlay import draw
from libreseg.sources.images import read_image

_SAVE_OPTIONS: dict[str, Any] = {".jpg": {"quality": 90}, ".jpeg": {"quality": 90}, ".png": {"compress_level": 1}}


class Result:
    """Exactly one of `panoptic` and `semantic_mask` is set."""

    def __init__(
        self,
        image: Image.Image | None,
        names: dict[int, str],
        path: str | None = None,
        frame_idx: int | None = None,
        speed: dict[str, float] | None = None,
        panoptic: PanopticMap | None = None,
        semantic_mask: SemanticMask | None = None,
    ) -> None:
        self._image = image
        self.names, self.path, self.frame_idx, self.speed = names, path, frame_idx, speed or {}
        self.panoptic, self.semantic_mask = panoptic, semantic_mask
        self.saved_path: Path | None = None
        """Where `save=True` put the overlay, or the video that holds it."""

    @property
    def image(self) -> Image.Image:
        """The upright RGB picture."""
        return self._image or read_image(Path(str(self.path)), str(self.path))

    @property
    def map(self) -> PanopticMap | SemanticMask:
        found = self.panoptic or self.semantic_mask
        assert found
        return found

    @property
    def orig_shape(self) -> tuple[int, int]:
        height, width = self.map.data.shape
        return height, width

    def class_map(self) -> SemanticMask:
        """Each pixel's class, for either task."""
        found = self.map
        if isinstance(found, SemanticMask):
            return found
        return found.class_map(Labels(tuple(self.names.values())).ignore_index)

    def cutout(self, id: int) -> Image.Image:
        """A segment (for a semantic result, a class) as an RGBA image cropped to its box."""
        found = self.map
        mask = Image.fromarray(
            as_numpy(found.segment_mask(id) if isinstance(found, PanopticMap) else found.class_mask(id))
        )
        if not (box := mask.getbbox()):
            raise UsageError(f"Class {id!r} does not occur in this result.")
        piece = Image.new("RGBA", (box[2] - box[0], box[3] - box[1]))  # clear pixels keep nothing of the photo
        piece.paste(self.image, (-box[0], -box[1]), mask)
        return piece

    def summary(self) -> list[dict[str, Any]]:
        """A dict per segment, or per class that occurs, with its `name` and its `fraction` of the image."""
        found, (height, width) = self.map, self.orig_shape
        if isinstance(found, PanopticMap):
            rows = found.segments_info
        else:
            rows = [{"category_id": index, "area": area} for index, area in found.areas.items()]
        return [
            {"name": self.names[row["category_id"]], **row, "fraction": row["area"] / height / width} for row in rows
        ]

    def to_json(self, indent: int | None = None) -> str:
        """`summary()` as JSON."""
        return to_json(self.summary(), indent)

    @overload
    def plot(self, *, pil: Literal[True], labels: bool = True) -> Image.Image: ...
    @overload
    def plot(self, *, pil: Literal[False] = False, labels: bool = True) -> np.ndarray: ...
    def plot(self, *, pil: bool = False, labels: bool = True) -> Image.Image | np.ndarray:
        """The overlay, as a BGR array or a PIL image."""
        picture = draw(self.image, self.map, self.names, labels)
        if pil:
            return picture
        return np.frombuffer(bytearray(picture.tobytes("raw", "BGR")), np.uint8).reshape(*self.orig_shape, 3)

    def show(self) -> None:
        self.plot(pil=True).show()

    def save(self, path: PathLike) -> Path:
        """Write the overlay in the format that the extension names."""
        path = Path(path).expanduser()
        if Image.registered_extensions().get(path.suffix.lower()) not in Image.SAVE:
            raise UsageError(f"Cannot tell an image format from {path}. End the name in .jpg or .png.")
        save_picture(self.plot(pil=True), path)
        return path

    def cpu(self) -> "Result":
        return self._converted(lambda values: values.cpu() if hasattr(values, "cpu") else values)

    def numpy(self) -> "Result":
        return self._converted(as_numpy)

    def detached(self) -> "Result":
        """A copy on the CPU that lets go of the picture, and reads it from `path` if it is needed again."""
        result = self.cpu()
        result._image = None
        return result

    def _converted(self, convert: Callable[[Any], Any]) -> "Result":
        result = copy.copy(self)
        if self.panoptic:
            result.panoptic = replace(self.panoptic, data=convert(self.panoptic.data))
        if mask := self.semantic_mask:
            confidence = None if mask.confidence is None else convert(mask.confidence)
            result.semantic_mask = replace(mask, data=convert(mask.data), confidence=confidence)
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
        names = [row["name"] for row in rows]
        found = [
            f"{names.count(name)} {name}" if row.get("isthing") else f"{name} {row['fraction']:.1%}"
            for name, row in dict(zip(names, rows, strict=True)).items()
        ]
        frame = "" if self.frame_idx is None else f" frame {self.frame_idx}"
        height, width = self.orig_shape
        return f"{self.path or 'image'}{frame} ({width}x{height}): {', '.join(found) or 'nothing found'}"

    def __repr__(self) -> str:
        return f"<Result {self}>"

    def _repr_png_(self) -> bytes:
        picture, buffer = self.plot(pil=True), io.BytesIO()
        picture.thumbnail((1600, 1600))
        picture.save(buffer, "PNG", compress_level=3)
        return buffer.getvalue()


def save_picture(picture: Image.Image, path: Path) -> None:
    with atomic(path) as partial:
        picture.save(partial, **_SAVE_OPTIONS.get(path.suffix.lower(), {}))
