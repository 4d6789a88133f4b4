"""Image files: opening them within limits, reading them as a viewer shows them, and encoding pictures."""

import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from libreseg.errors import DataError, LibresegError, require_extra
from libreseg.files import open_regular
from libreseg.formats.depth import DEFAULT_RULE, PixelRule, select_bands
from libreseg.formats.pixels import MAX_PIXELS, Alpha, as_rgb, check_size, from_bands, is_deep
from libreseg.formats.tiff import TIFF_SIGNATURES, TIFF_SUFFIXES, Tiff, open_tiff

ImageFile = Path | bytes | IO[bytes]

IMAGE_SUFFIXES = frozenset(
    f".{suffix}"
    for suffix in "avif bmp gif heic heif jfif jp2 jpe jpeg jpg mpo pgm png ppm tif tiff webp".split()  # noqa: SIM905
)
GEO_INFO = "geotiff"
_FORMATS = ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "JPEG2000", "PPM"]  # none starts another program
_HEIF_BRANDS = (b"heic", b"heix", b"hevc", b"heim", b"heis", b"mif1", b"msf1")
_SIDEWAYS_ORIENTATIONS = (5, 6, 7, 8)
_ENCODER_OPTIONS: dict[str, dict[str, Any]] = {"JPEG": {"quality": 90}, "PNG": {"compress_level": 1}}


class NotAnImageError(DataError):
    """A file in no image format that we read. It may still be a video."""


class Header(NamedTuple):
    hw: tuple[int, int]
    """Upright."""
    page_count: int = 1
    """Of a TIFF stack. An animation counts as its first frame."""


def read_image(file: ImageFile, name: str = "", rule: PixelRule = DEFAULT_RULE, page: int = 0) -> Image.Image:
    """The upright 8-bit RGB picture. `name` stands for the file in errors, if its path does not.

    A GeoTIFF's place on the map is in the picture's `info`, under GEO_INFO.
    """
    name = name or str(file)
    with open_file(file, name, rule) as opened:
        if (bands := _bands(opened, page)) is not None:
            image = from_bands(bands, name, rule, opened.alpha)
        else:
            image = as_rgb(opened.upright(page), name, rule)
        if opened.tiff and (tags := opened.tiff.geo_tags):
            image.info[GEO_INFO] = tags
        return image


def read_deep_values(path: Path, rule: PixelRule, page: int = 0) -> np.ndarray | None:
    """The chosen bands as they are stored, for an image of more than 8 bits; else None."""
    with open_file(path, str(path), rule) as opened:
        if opened.tiff and opened.tiff.bits <= 8:
            return None
        bands = _bands(opened, page)
        if bands is None and is_deep(opened.pillow):
            bands = np.asarray(opened.pillow)[..., None]
        return None if bands is None else select_bands(bands, rule.bands, str(path))


def read_header(file: ImageFile, name: str = "", rule: PixelRule = DEFAULT_RULE) -> Header:
    with open_file(file, name, rule) as opened:
        if opened.tiff:
            return Header(opened.tiff.hw, opened.tiff.page_count)
        image = opened.pillow
        has_exif = image.format != "PNG" or "exif" in image.info  # or Pillow would decode it all in search of some
        is_sideways = has_exif and image.getexif().get(ExifTags.Base.Orientation) in _SIDEWAYS_ORIENTATIONS
        return Header((image.width, image.height) if is_sideways else (image.height, image.width))


def count_pages(file: Path | bytes, rule: PixelRule) -> int:
    """A path is opened only if it is named as a TIFF. What cannot be read counts as one, to be reported in its turn."""
    may_be_tiff = file.suffix.lower() in TIFF_SUFFIXES if isinstance(file, Path) else file.startswith(TIFF_SIGNATURES)
    if may_be_tiff:
        with suppress(DataError):
            return read_header(file, "the stack", rule).page_count
    return 1


@dataclass
class OpenedImage:
    """A file of checked size that is not decoded yet."""

    stream: IO[bytes]
    head: bytes
    tiff: Tiff | None

    @cached_property
    def pillow(self) -> Image.Image:
        formats = _FORMATS
        if self.head[8:12] in _HEIF_BRANDS and b"avif" not in self.head:
            require_extra("pillow_heif", "heif").register_heif_opener()
            formats = ["HEIF"]
        return Image.open(self.stream, formats=formats)

    def upright(self, page: int = 0) -> Image.Image:
        """Decoded by Pillow, in its own mode."""
        if page:
            self.pillow.seek(page)
        ImageOps.exif_transpose(self.pillow, in_place=True)
        return self.pillow

    @property
    def alpha(self) -> Alpha:
        """In a TIFF, a measurement is often tagged as one."""
        if self.tiff:
            return "maybe" if self.tiff.has_alpha else "no"
        return "yes"

    @property
    def is_deep_color_png(self) -> bool:
        """Of which Pillow keeps only the high bytes."""
        return self.head.startswith(b"\x89PNG") and self.head[24] == 16 and self.head[25] in (2, 6)


@contextmanager
def open_file(file: ImageFile, name: str = "", rule: PixelRule = DEFAULT_RULE) -> Iterator[OpenedImage]:
    """Faults met inside the block become a DataError."""
    name = name or str(file)
    with _reading(name), open_stream(file) as stream:
        head = stream.read(32)
        with open_tiff(stream, rule) if head.startswith(TIFF_SIGNATURES) else nullcontext() as opened_tiff:
            opened = OpenedImage(stream, head, opened_tiff)
            check_size(opened_tiff.hw[::-1] if opened_tiff else opened.pillow.size, name)
            yield opened


def _bands(opened: OpenedImage, page: int) -> np.ndarray | None:
    """Upright values (H, W, bands), with NaN for no data, where Pillow would lose some of them."""
    if opened.tiff and opened.tiff.is_plain_values:
        values = opened.tiff.stored_values(page)
        if opened.tiff.bits > 8 and (no_data := opened.tiff.no_data) is not None:
            values = np.where(values == values.dtype.type(no_data), np.float32("nan"), values)
        return values
    if opened.is_deep_color_png and not opened.pillow.info.keys() & {"exif", "transparency"}:
        import imagecodecs

        opened.stream.seek(0)
        return imagecodecs.png_decode(opened.stream.read())
    return None


@contextmanager
def open_stream(file: ImageFile) -> Iterator[IO[bytes]]:
    """The file's bytes from their start. A stream that was passed in is left open."""
    if isinstance(file, Path | bytes):
        with open_regular(file) if isinstance(file, Path) else io.BytesIO(file) as stream:
            yield stream
    else:
        file.seek(0)
        yield file


def load_pil(image: Image.Image, name: str) -> None:
    """Make a caller's PIL image read its file now, since a list may hold it twice and threads must not share that."""
    check_size(image.size, name)
    with _reading(name):
        image.load()


def from_pil(image: Image.Image, name: str, rule: PixelRule = DEFAULT_RULE) -> Image.Image:
    """An upright RGB copy of a caller's PIL image."""
    check_size(image.size, name)
    with _reading(name):
        upright = ImageOps.exif_transpose(image)
        if image.format == "TIFF" and image.mode == "RGBA":
            return from_bands(np.asarray(upright), name, rule, alpha="maybe")
        return as_rgb(upright, name, rule)


def format_for(suffix: str) -> str | None:
    """The format that Pillow writes for a file extension, if any."""
    format = Image.registered_extensions().get(suffix.lower())
    return format if format in Image.SAVE else None


def encode_image(picture: Image.Image, format: str) -> bytes:
    """Always into memory: given a file, Pillow's encoders overlook a write that was cut short."""
    buffer = io.BytesIO()
    picture.save(buffer, format, **_ENCODER_OPTIONS.get(format, {}))
    return buffer.getvalue()


def is_cut_short(path: Path) -> bool:
    """Whether a file is empty, or begins as an image and cannot be read to its end."""
    try:
        read_image(path)
    except NotAnImageError:
        return path.stat().st_size == 0
    except DataError:
        return path.is_file()
    return False


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        with _LIFTED_PILLOW_LIMIT:
            yield
    except (DataError, MemoryError):
        raise
    except FileNotFoundError as error:
        raise DataError(f"{name} does not exist. Check the path.") from error
    except UnidentifiedImageError as error:
        raise NotAnImageError(
            f"{name} is not an image in a known format. Pass JPEG, PNG, WebP, TIFF or the like."
        ) from error
    except Image.DecompressionBombError as error:
        raise DataError(f"{name} is over the limit of {MAX_PIXELS // 10**6} megapixels. Shrink it.") from error
    except LibresegError as error:
        raise DataError(f"Cannot read {name}. {error}") from error
    except Exception as error:  # decoders report damage with many kinds of exception
        raise DataError(f"Cannot read {name}: {error}. Replace the file with a whole, readable copy.") from error


class _LiftedPillowLimit:
    """Lifts Pillow's process-wide pixel limit, which is below what phones take, only while we are reading."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._readers = 0
        self._own_limit: int | None = None

    def __enter__(self) -> None:
        with self._lock:
            if not self._readers:
                self._own_limit = Image.MAX_IMAGE_PIXELS
                Image.MAX_IMAGE_PIXELS = 2 * MAX_PIXELS
            self._readers += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._readers -= 1
            if not self._readers:
                Image.MAX_IMAGE_PIXELS = self._own_limit


_LIFTED_PILLOW_LIMIT = _LiftedPillowLimit()
