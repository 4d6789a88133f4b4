"""Pixels of any mode, depth or layout as 8-bit RGB."""

import io
from functools import cache
from typing import Any

import numpy as np
from PIL import Image

from libreseg.errors import DataError

MAX_PIXELS = 300_000_000
MAX_ASPECT = 4000
BYTES_PER_PIXEL = 4
"""Of an RGB picture in Pillow, and of an int32 map."""
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def check_size(size: tuple[int, ...], name: str) -> None:
    width, height = size
    if not width or not height:
        raise DataError(f"{name} is empty ({width}x{height}).")
    if width * height > MAX_PIXELS:
        raise DataError(f"{name} is {width}x{height}, over the limit of {MAX_PIXELS // 10**6} megapixels. Shrink it.")
    if max(size) > MAX_ASPECT * min(size):
        raise DataError(f"{name} is {width}x{height}, thinner than the limit of {MAX_ASPECT}:1. Cut it into pieces.")


def as_rgb(image: Image.Image, name: str) -> Image.Image:
    """Deep greys are scaled, CMYK goes through its profile, and transparency shows white."""
    if image.mode.startswith("I") or image.mode == "F":
        image = _deep_grey_as_bytes(image, name)
    elif image.mode == "CMYK":
        image = _through_cmyk_profile(image)
    if image.has_transparency_data:
        layer = image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(layer, mask=layer)
    if image.mode != "RGB":
        image = image.convert("RGB")
    image.info = {}
    return image


def from_array(array: Any, color_format: str, name: str) -> Image.Image:
    """A NumPy array in `color_format`, or an RGB tensor; channels first or last."""
    channels_first = array.ndim == 3 and array.shape[0] in _MODES
    if isinstance(array, np.ndarray):
        channels_first = channels_first and array.shape[2] not in _MODES
    else:
        array = (array.float() if array.is_floating_point() else array).detach().cpu().numpy()
        color_format = "rgb"
    if channels_first:
        array = array.transpose(1, 2, 0)
    channels = array.shape[2] if array.ndim == 3 else 1
    if array.ndim not in (2, 3) or channels not in _MODES:
        raise DataError(f"{name} has shape {array.shape}. Pass (H, W), or 1, 3 or 4 channels first or last.")
    size = (array.shape[1], array.shape[0])
    check_size(size, name)
    mode = _MODES[channels]
    channel_order = mode.replace("RGB", color_format.upper())
    content = np.ascontiguousarray(_as_bytes(array, name))
    return as_rgb(Image.frombytes(mode, size, content.data, "raw", channel_order), name)


def paste_into(array: np.ndarray, image: Image.Image, top: int = 0, left: int = 0) -> None:
    """Copy an RGB image, from (top, left) on, into the first three of each pixel's four bytes in `array`."""
    if _pillow_core_pastes():
        _paste_by_pillow_core(array, image, top, left)
        return
    height, width = min(array.shape[0], image.height - top), min(array.shape[1], image.width - left)
    channels = array.view(np.uint8).reshape(*array.shape[:2], 4)
    channels[:height, :width, :3] = np.asarray(image)[top : top + height, left : left + width, :3]


def _paste_by_pillow_core(array: np.ndarray, image: Image.Image, top: int, left: int) -> None:
    """Pillow's private core does it in one pass without the GIL; np.asarray copies three times, holding it."""
    canvas = Image.frombuffer("RGBX", (array.shape[1], array.shape[0]), array, "raw", "RGBX", 0, 1)
    canvas.im.paste(image.im, (-left, -top, image.width - left, image.height - top))


@cache
def _pillow_core_pastes() -> bool:
    array = np.zeros((1, 1, 4), np.uint8)
    try:
        _paste_by_pillow_core(array, Image.new("RGB", (2, 2), (1, 2, 3)), 1, 1)
    except (AttributeError, TypeError, ValueError):
        return False
    return array[0, 0, :3].tolist() == [1, 2, 3]


def _deep_grey_as_bytes(image: Image.Image, name: str) -> Image.Image:
    values = np.asarray(image)
    grey = _as_bytes(values if image.mode == "F" else values.clip(0, 65535).astype(np.uint16), name)
    if (clear_value := image.info.get("transparency")) is not None:
        grey = np.where(values == clear_value, np.uint8(255), grey)
    return Image.fromarray(grey)


def _through_cmyk_profile(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile", b"")
    if profile[16:20] != b"CMYK":
        return image
    from PIL import ImageCms

    embedded = ImageCms.ImageCmsProfile(io.BytesIO(profile))
    return ImageCms.profileToProfile(image, embedded, ImageCms.createProfile("sRGB"), outputMode="RGB") or image


def _as_bytes(values: np.ndarray, name: str) -> np.ndarray:
    if values.dtype == np.uint8:
        return values
    if values.dtype.kind == "u" and values.dtype.itemsize == 2:
        return ((values.astype(np.uint32) + 128) // 257).astype(np.uint8)
    if values.dtype.kind not in "biuf":
        raise DataError(f"{name} holds {values.dtype}, not pixel values.")
    low, high = float(values.min()), float(values.max())
    white = 1 if values.dtype.kind in "bf" and high < 2 else 255
    if not -0.25 * max(1, high) <= low <= high <= 1.25 * white:  # the margin is for the overshoot of bicubic resizing
        raise DataError(
            f"{name} has values from {low:g} to {high:g}. Pass 0 to 255, or floats from 0 to 1, not normalised."
        )
    return np.rint(values.astype(np.float32) * (255 / white)).clip(0, 255).astype(np.uint8)
