"""Pixels of any mode, depth or layout as 8-bit RGB."""

import io
from functools import cache
from typing import Any, Literal

import numpy as np
from PIL import Image

from libreseg.errors import DataError
from libreseg.formats.depth import DEFAULT_RULE, PixelRule, as_bytes, is_transparency, select_bands

Alpha = Literal["yes", "no", "maybe"]
"""Whether the last of two or four bands is transparency."""

MAX_PIXELS = 300_000_000
MAX_ASPECT = 4000
BYTES_PER_PIXEL = 4
"""Of an RGB picture in Pillow, and of an int32 map."""
_MOST_BANDS = 32
_NORMALISED_REACH = 8
_FRAME_INFO = ("timestamp", "duration")
"""All that a picture keeps of its file's metadata. Pillow needs them to give a WebP's pixels again."""


def check_size(size: tuple[int, ...], name: str) -> None:
    width, height = size
    if not width or not height:
        raise DataError(f"{name} is empty ({width}x{height}).")
    if width * height > MAX_PIXELS:
        raise DataError(f"{name} is {width}x{height}, over the limit of {MAX_PIXELS // 10**6} megapixels. Shrink it.")
    if max(size) > MAX_ASPECT * min(size):
        raise DataError(f"{name} is {width}x{height}, thinner than the limit of {MAX_ASPECT}:1. Cut it into pieces.")


def as_rgb(image: Image.Image, name: str, rule: PixelRule = DEFAULT_RULE) -> Image.Image:
    """Deep greys are scaled, CMYK goes through its profile, and transparency shows white."""
    if is_deep(image):
        values = np.asarray(image)
        grey = as_bytes(values, rule, name)
        if (clear_value := image.info.get("transparency")) is not None:
            grey = np.where(values == clear_value, np.uint8(255), grey)
        image = Image.fromarray(grey)
    elif image.mode == "CMYK":
        image = _through_cmyk_profile(image)
    elif rule.bands and image.mode in ("RGB", "RGBA"):
        return from_bands(np.asarray(image), name, rule, alpha="no")
    if image.has_transparency_data:
        image = _on_white(image.convert("RGBA"))
    if image.mode != "RGB":
        image = image.convert("RGB")
    image.info = {key: image.info[key] for key in _FRAME_INFO if key in image.info}
    return image


def is_deep(image: Image.Image) -> bool:
    return image.mode.startswith("I") or image.mode == "F"


def from_bands(values: np.ndarray, name: str, rule: PixelRule, alpha: Alpha, color_format: str = "rgb") -> Image.Image:
    """Values (H, W, bands) of any type."""
    size = (values.shape[1], values.shape[0])
    check_size(size, name)
    colors = as_bytes(select_bands(values, rule.bands, name), rule, name)
    mode = "RGB" if colors.shape[2] == 3 else "L"
    channel_order = mode if rule.bands else mode.replace("RGB", color_format.upper())
    image = Image.frombytes(mode, size, np.ascontiguousarray(colors).data, "raw", channel_order)
    if alpha != "no" and not rule.bands and values.shape[2] in (2, 4):
        last_band = as_bytes(values[..., -1], PixelRule(value_range="type"), name)
        if alpha == "yes" or is_transparency(last_band):
            image.putalpha(Image.fromarray(last_band))
    return as_rgb(image, name)


def from_array(array: Any, color_format: str, name: str, rule: PixelRule = DEFAULT_RULE) -> Image.Image:
    """A NumPy array in `color_format`, or an RGB tensor; channels first or last."""
    usual_counts = range(1, _MOST_BANDS + 1) if rule.bands else (1, 3, 4)
    channels_first = array.ndim == 3 and array.shape[0] in usual_counts
    if isinstance(array, np.ndarray):
        channels_first = channels_first and array.shape[2] not in usual_counts
    else:
        array = (array.float() if array.is_floating_point() else array).detach().cpu().numpy()
        color_format = "rgb"
    values = array.transpose(1, 2, 0) if channels_first else array[..., None] if array.ndim == 2 else array
    if values.ndim != 3 or values.shape[2] not in usual_counts:
        raise DataError(f"{name} has shape {array.shape}. Pass (H, W), or 1, 3 or 4 channels first or last, or bands=.")
    if isinstance(rule.value_range, str):
        _refuse_normalised(values, name)
    return from_bands(values, name, rule, alpha="maybe", color_format=color_format)


def _refuse_normalised(values: np.ndarray, name: str) -> None:
    """A photo that is ready for some other network. Stretching it would leave its colours wrong."""
    if values.dtype.kind == "f" and values.shape[2] == 3 and values.size:
        low, high = float(values.min()), float(values.max())
        if -_NORMALISED_REACH < low < -0.25 * max(1, high):
            raise DataError(
                f"{name} has values from {low:g} to {high:g}. Pass 0 to 255, or floats from 0 to 1, not normalised."
            )


def _on_white(layer: Image.Image) -> Image.Image:
    """A picture whose alpha is 0 all over has an unused fourth byte, as screen captures do."""
    *colors, alpha = layer.getextrema()
    is_blank = all(band[0] == band[1] for band in colors)  # type: ignore[index]
    if alpha == (0, 0) and not is_blank:
        return layer.convert("RGB")
    image = Image.new("RGB", layer.size, "white")
    image.paste(layer, mask=layer)
    return image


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


def _through_cmyk_profile(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile", b"")
    if profile[16:20] != b"CMYK":
        return image
    from PIL import ImageCms

    embedded = ImageCms.ImageCmsProfile(io.BytesIO(profile))
    return ImageCms.profileToProfile(image, embedded, ImageCms.createProfile("sRGB"), outputMode="RGB") or image
