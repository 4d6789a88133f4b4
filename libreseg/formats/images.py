"""Image files: opening them within limits, reading them as a viewer shows them, and encoding pictures."""

import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from libreseg.errors import DataError, LibresegError, require_extra
from libreseg.files import open_regular
from libreseg.formats.pixels import MAX_PIXELS, as_rgb, check_size

ImageFile = Path | bytes | IO[bytes]

IMAGE_SUFFIXES = frozenset(
    f".{suffix}"
    for suffix in "avif bmp gif heic heif jfif jp2 jpe jpeg jpg mpo pgm png ppm tif tiff webp".split()  # noqa: SIM905
)
_FORMATS = ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "JPEG2000", "PPM"]  # none starts another program
_HEIF_BRANDS = (b"heic", b"heix", b"hevc", b"heim", b"heis", b"mif1", b"msf1")
_SIDEWAYS_ORIENTATIONS = (5, 6, 7, 8)
_ENCODER_OPTIONS: dict[str, dict[str, Any]] = {"JPEG": {"quality": 90}, "PNG": {"compress_level": 1}}


class NotAnImageError(DataError):
    """A file in no image format that we read. It may still be a video."""


def read_image(file: ImageFile, name: str = "") -> Image.Image:
    """The upright 8-bit RGB picture. `name` stands for the file in errors, if its path does not."""
    with open_image(file, name) as image:
        ImageOps.exif_transpose(image, in_place=True)
        return as_rgb(image, name or str(file))


@contextmanager
def open_image(file: ImageFile, name: str = "") -> Iterator[Image.Image]:
    """An image of checked size that is not decoded yet. Faults met inside the block become a DataError."""
    name = name or str(file)
    with _reading(name), open_stream(file) as stream:
        head, formats = stream.read(32), _FORMATS
        if head[8:12] in _HEIF_BRANDS and b"avif" not in head:
            require_extra("pillow_heif", "heif").register_heif_opener()
            formats = ["HEIF"]
        image = Image.open(stream, formats=formats)
        check_size(image.size, name)
        yield image


@contextmanager
def open_stream(file: ImageFile) -> Iterator[IO[bytes]]:
    """The file's bytes from their start. A stream that was passed in is left open."""
    if isinstance(file, Path | bytes):
        with open_regular(file) if isinstance(file, Path) else io.BytesIO(file) as stream:
            yield stream
    else:
        file.seek(0)
        yield file


def upright_hw(path: Path) -> tuple[int, int]:
    """Height and width from the header alone."""
    with open_image(path) as image:
        # Pillow turns TIFF upright itself, and would decode a whole PNG in search of EXIF data.
        has_exif = image.format != "TIFF" and (image.format != "PNG" or "exif" in image.info)
        if has_exif and image.getexif().get(ExifTags.Base.Orientation) in _SIDEWAYS_ORIENTATIONS:
            return image.width, image.height
        return image.height, image.width


def load_pil(image: Image.Image, name: str) -> None:
    """Make a caller's PIL image read its file now, since a list may hold it twice and threads must not share that."""
    check_size(image.size, name)
    with _reading(name):
        image.load()


def from_pil(image: Image.Image, name: str) -> Image.Image:
    """An upright RGB copy of a caller's PIL image."""
    check_size(image.size, name)
    with _reading(name):
        return as_rgb(ImageOps.exif_transpose(image), name)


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
        with open_image(path) as image:
            image.load()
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
