"""Semantic mask files."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from libreseg.errors import DataError
from libreseg.formats.images import OpenedImage, encode_image, open_file
from libreseg.formats.tiff import GeoTag, encode_geotiff
from libreseg.labels import ignore_index_for

MASK_SUFFIXES = (".png", ".tif", ".tiff", ".bmp", ".gif", ".pgm", ".webp", ".jpg", ".jpeg")
"""Best first, for where a mask is there in several formats."""
COLOR = 2**24
"""Added to a pixel's 0xRRGGBB, where that is no grey, to tell it from a stored number."""
_SHALLOW_GREY_STEPS = {"L;2": 85, "L;4": 17}
_WHITE = 0xFFFFFF

Colors = Sequence[tuple[int, int, int]]


class StoredMask(NamedTuple):
    values: np.ndarray
    """(H, W), never scaled: palette indices, greys, or colours plus COLOR."""
    is_color_image: bool = False
    """Whether its values are greys and colours, as opposed to indices or numbers."""
    palette: np.ndarray | None = None
    """Each index's 0xRRGGBB."""
    is_lossy: bool = False

    @property
    def is_white_first(self) -> bool:
        """Whether it is black and white, with white as its index 0."""
        return (
            self.palette is not None
            and self.palette[0] == _WHITE
            and not self.palette[1:2].any()
            and self.values.max() <= 1
        )

    def brightness(self) -> np.ndarray:
        """The values, but for a white-first palette the greys that it shows."""
        return np.where(self.values == 0, np.uint8(255), np.uint8(0)) if self.is_white_first else self.values

    def colors(self) -> np.ndarray | None:
        """Each pixel's 0xRRGGBB, or None for a mask of numbers."""
        if self.palette is not None:
            return self.palette.take(self.values, mode="clip")
        if not self.is_color_image:
            return None
        values = self.values.astype(np.int32)
        return np.where(values >= COLOR, values - COLOR, values * 0x010101)


def read_mask(path: Path, page: int = 0) -> StoredMask:
    with open_file(path) as opened:
        if opened.tiff and opened.tiff.band_count == 1 and (opened.tiff.is_plain_values or opened.tiff.bits == 1):
            return StoredMask(_whole_numbers(opened.tiff.stored_values(page)[..., 0], path))
        step = _grey_step(opened)
        is_lossy = opened.pillow.format in ("JPEG", "MPO")
        image = opened.upright(page)
        if image.mode == "P":
            return StoredMask(np.asarray(image), palette=_packed(np.reshape(image.getpalette() or [0] * 3, (-1, 3))))
        if image.mode in ("RGBA", "LA") and (strokes := _strokes_on_clear(image)) is not None:
            return StoredMask(strokes)
        if image.mode in ("RGB", "RGBA", "CMYK") and not is_lossy:
            return StoredMask(_greys_and_colors(np.asarray(image.convert("RGB"))), is_color_image=True)
        if is_lossy:  # whose colours are never exact, so only how bright they are counts
            return StoredMask(np.asarray(image.convert("RGB")).max(2), is_lossy=True)
        values = _whole_numbers(np.asarray(image.convert("L") if image.mode in ("1", "LA") else image), path)
        return StoredMask(values // step if step > 1 else values)


def _whole_numbers(values: np.ndarray, path: Path) -> np.ndarray:
    if values.dtype == bool:
        return values * np.uint8(255)
    if values.ndim != 2 or (values.dtype.kind == "f" and (values % 1 != 0).any()):
        raise DataError(f"{path} does not hold whole class values. Save masks as 8-bit or 16-bit PNG.")
    return values.astype(np.int64) if values.dtype.kind == "f" else values


def _strokes_on_clear(image: Image.Image) -> np.ndarray | None:
    """The alpha of a layer that was painted with black, or whose colour is the same all over."""
    pixels = np.asarray(image)
    colors, alpha = pixels[..., :-1], pixels[..., -1]
    if alpha.min() == 255:
        return None
    is_uniform = (colors == colors[0, 0]).all()
    return alpha if is_uniform or not colors[alpha > 0].any() else None


def _greys_and_colors(pixels: np.ndarray) -> np.ndarray:
    red, green, blue = np.moveaxis(pixels, 2, 0)
    is_color = (red != green) | (red != blue)
    return np.where(is_color, COLOR + _packed(pixels), red) if is_color.any() else red


def _packed(colors: np.ndarray) -> np.ndarray:
    red, green, blue = np.moveaxis(colors, -1, 0)
    return red.astype(np.int32) << 16 | green.astype(np.int32) << 8 | blue


def _grey_step(opened: OpenedImage) -> int:
    """Pillow stretches 2-bit and 4-bit greys to 0-255, in steps of this size."""
    tiles = getattr(opened.pillow, "tile", None)
    return _SHALLOW_GREY_STEPS.get(str(tiles[0].args), 1) if tiles else 1


def encode_mask(classes: np.ndarray, colors: Colors) -> bytes:
    """A PNG whose values are class indices: with the classes' colours as its palette, or 16-bit above 255 classes."""
    picture = Image.fromarray(_narrowed(classes, colors))
    if palette := _palette(colors):
        picture.putpalette(palette)
    return encode_image(picture, "PNG")


def encode_geo_mask(classes: np.ndarray, colors: Colors, place: list[GeoTag]) -> bytes:
    """The same as a GeoTIFF."""
    return encode_geotiff(_narrowed(classes, colors), place, _palette(colors), ignore_index_for(len(colors)))


def _narrowed(classes: np.ndarray, colors: Colors) -> np.ndarray:
    return classes.astype(np.min_scalar_type(ignore_index_for(len(colors))))


def _palette(colors: Colors) -> bytes | None:
    return bytes(itertools.chain(*colors)).ljust(3 * 256, b"\0") if len(colors) <= 255 else None
