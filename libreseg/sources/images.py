"""Files, PIL images, arrays and tensors as the upright 8-bit RGB picture that a viewer shows."""

import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from libreseg.errors import DataError, LibresegError, require_extra

MAX_PIXELS = 300_000_000
MAX_ASPECT = 4000
IMAGE_SUFFIXES = frozenset(
    f".{suffix}"
    for suffix in "avif bmp gif heic heif jfif jp2 jpe jpeg jpg mpo pgm png ppm tif tiff webp".split()  # noqa: SIM905
)
_FORMATS = ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "JPEG2000", "PPM"]  # none starts another program
_HEIF_BRANDS = (b"heic", b"heix", b"hevc", b"heim", b"heis", b"mif1", b"msf1")


def read_image(file: Path | bytes, name: str) -> Image.Image:
    with opened(file, name) as image:
        ImageOps.exif_transpose(image, in_place=True)
        return _as_rgb(image, name)


@contextmanager
def opened(file: Path | bytes, name: str) -> Iterator[Image.Image]:
    """An image of checked size that is not decoded yet. Faults met inside the block become a DataError."""
    with _reading(name), _PillowLimit(), io.BytesIO(file) if isinstance(file, bytes) else file.open("rb") as stream:
        head, formats = stream.read(32), _FORMATS
        if head[8:12] in _HEIF_BRANDS and b"avif" not in head:
            require_extra("pillow_heif", "heif").register_heif_opener()
            formats = ["HEIF"]
        image = Image.open(stream, formats=formats)
        check_size(image.size, name)
        yield image


def upright_size(path: Path) -> tuple[int, int]:
    """Height and width from the header alone."""
    with opened(path, str(path)) as image:
        # Pillow turns TIFF upright itself, and would decode a whole PNG in search of EXIF data.
        has_exif = image.format != "TIFF" and (image.format != "PNG" or "exif" in image.info)
        turned = has_exif and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return image.size if turned else image.size[::-1]


def paste_into(array: np.ndarray, image: Image.Image, top: int = 0, left: int = 0) -> None:
    """Copy an RGB image, from (top, left) on, into an array of four bytes a pixel.

    Pillow's core does it in one pass without the GIL; np.asarray would copy three times, holding it.
    """
    canvas = Image.frombuffer("RGBX", array.shape[1::-1], array, "raw", "RGBX", 0, 1)
    canvas.im.paste(image.im, (-left, -top, image.width - left, image.height - top))


def decoded(image: Any, name: str) -> Any:
    """Make a PIL image read its file now, since a list may hold it twice and threads must not share a decoder."""
    if isinstance(image, Image.Image) and getattr(image, "tile", None):
        check_size(image.size, name)
        with _reading(name), _PillowLimit():
            image.load()
    return image


def from_pil(image: Image.Image, name: str) -> Image.Image:
    check_size(image.size, name)
    with _reading(name), _PillowLimit():
        return _as_rgb(ImageOps.exif_transpose(image), name)


def from_array(array: Any, color_format: str, name: str) -> Image.Image:
    """A NumPy array in `color_format`, or an RGB tensor; channels first or last."""
    channels_first = array.ndim == 3 and array.shape[0] in (1, 3, 4)
    if isinstance(array, np.ndarray):
        channels_first = channels_first and array.shape[2] not in (1, 3, 4)
    else:
        array, color_format = (array.float() if array.is_floating_point() else array).detach().cpu().numpy(), "rgb"
    if channels_first:
        array = array.transpose(1, 2, 0)
    if array.ndim not in (2, 3) or array.shape[2:] not in ((), (1,), (3,), (4,)):
        raise DataError(f"{name} has shape {array.shape}. Pass (H, W), or 1, 3 or 4 channels first or last.")
    size = array.shape[1::-1]
    check_size(size, name)
    mode = {1: "L", 3: "RGB", 4: "RGBA"}[array.shape[2] if array.ndim == 3 else 1]
    order = mode.replace("RGB", color_format.upper())
    return _as_rgb(Image.frombytes(mode, size, np.ascontiguousarray(_as_bytes(array, name)).data, "raw", order), name)


def check_size(size: tuple[int, ...], name: str) -> None:
    width, height = size
    if not width or not height:
        raise DataError(f"{name} is empty ({width}x{height}).")
    if width * height > MAX_PIXELS:
        raise DataError(f"{name} is {width}x{height}, over the limit of {MAX_PIXELS // 10**6} megapixels. Shrink it.")
    if max(size) > MAX_ASPECT * min(size):
        raise DataError(f"{name} is {width}x{height}, thinner than the limit of {MAX_ASPECT}:1. Cut it into pieces.")


def _as_rgb(image: Image.Image, name: str) -> Image.Image:
    """Deep greys are scaled, CMYK goes through its profile, and transparency shows white."""
    if image.mode.startswith("I") or image.mode == "F":
        values, clear = np.asarray(image), image.info.get("transparency")
        grey = _as_bytes(values if image.mode == "F" else values.clip(0, 65535).astype(np.uint16), name)
        image = Image.fromarray(grey if clear is None else np.where(values == clear, np.uint8(255), grey))
    elif image.mode == "CMYK" and image.info.get("icc_profile", b"")[16:20] == b"CMYK":
        from PIL import ImageCms

        profile = ImageCms.ImageCmsProfile(io.BytesIO(image.info["icc_profile"]))
        image = ImageCms.profileToProfile(image, profile, ImageCms.createProfile("sRGB"), outputMode="RGB") or image
    if image.has_transparency_data:
        layer, image = image.convert("RGBA"), Image.new("RGB", image.size, "white")
        image.paste(layer, mask=layer)
    image = image if image.mode == "RGB" else image.convert("RGB")
    image.info = {}
    return image


def _as_bytes(values: np.ndarray, name: str) -> np.ndarray:
    if values.dtype == np.uint8:
        return values
    if values.dtype.kind == "u" and values.dtype.itemsize == 2:
        return ((values.astype(np.uint32) + 128) // 257).astype(np.uint8)
    if values.dtype.kind not in "biuf":
        raise DataError(f"{name} holds {values.dtype}, not pixel values.")
    low, high = float(values.min()), float(values.max())
    top = 1 if values.dtype.kind in "bf" and high < 2 else 255
    if not -0.25 * max(1, high) <= low <= high <= 1.25 * top:  # the margin is for the overshoot of bicubic resizing
        raise DataError(
            f"{name} has values from {low:g} to {high:g}. Pass 0 to 255, or floats from 0 to 1, not normalised."
        )
    return np.rint(values.astype(np.float32) * (255 / top)).clip(0, 255).astype(np.uint8)


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except DataError:
        raise
    except FileNotFoundError as error:
        raise DataError(f"{name} does not exist. Check the path.") from error
    except UnidentifiedImageError as error:
        raise DataError(f"{name} is not an image in a known format. Pass JPEG, PNG, WebP, TIFF or the like.") from error
    except Image.DecompressionBombError as error:
        raise DataError(f"{name} is over the limit of {MAX_PIXELS // 10**6} megapixels. Shrink it.") from error
    except LibresegError as error:
        raise DataError(f"Cannot read {name}. {error}") from error
    except MemoryError:
        raise
    except Exception as error:  # decoders report damage with many kinds of exception
        raise DataError(f"Cannot read {name}: {error}. Replace the file with a whole, readable copy.") from error


class _PillowLimit:
    """Lifts Pillow's process-wide pixel limit, which is below what phones take, only while we are reading."""

    lock: ClassVar = threading.Lock()
    readers: ClassVar[int] = 0
    saved: ClassVar[int | None] = None

    def __enter__(self) -> None:
        with self.lock:
            if not self.readers:
                _PillowLimit.saved, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, 2 * MAX_PIXELS
            _PillowLimit.readers += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            _PillowLimit.readers -= 1
            if not self.readers:
                Image.MAX_IMAGE_PIXELS = self.saved
