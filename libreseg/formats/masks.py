"""Semantic mask files, and the lists of class names that annotation tools write beside them."""

import csv
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from libreseg.errors import DataError
from libreseg.formats.images import encode_image, open_image
from libreseg.formats.text import parse_int, read_lines

MASK_SUFFIXES = (".png", ".tif", ".tiff", ".bmp", ".gif", ".pgm", ".webp")
"""Best first, for where a mask is there in several formats."""
_SHALLOW_GREY_STEPS = {"L;2": 85, "L;4": 17}


def read_values(path: Path) -> np.ndarray:
    """A mask's stored values, never scaled: palette indices or greys."""
    with open_image(path) as image:
        step = _grey_step(image)
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode in ("RGB", "RGBA", "LA"):
            red, green, blue = np.moveaxis(np.asarray(image.convert("RGB")), 2, 0)
            if (red != green).any() or (red != blue).any():
                raise DataError(f"{path} is a colour mask. Put a labelmap.txt of name:R,G,B lines beside the masks.")
            return red
        values = np.asarray(image.convert("L") if image.mode == "1" else image)
        if values.ndim != 2 or (values.dtype.kind == "f" and (values % 1).any()):
            raise DataError(f"{path} does not hold whole class values. Save masks as 8-bit or 16-bit PNG.")
        return values // step if step > 1 else values


def read_colors(path: Path) -> np.ndarray | None:
    """Each pixel's 0xRRGGBB, or None for a grey mask."""
    with open_image(path) as image:
        if image.mode not in ("RGB", "RGBA", "P"):
            return None
        ImageOps.exif_transpose(image, in_place=True)
        red, green, blue = np.moveaxis(np.asarray(image.convert("RGB")), 2, 0)
        return red.astype(np.int32) << 16 | green.astype(np.int32) << 8 | blue


def _grey_step(image: Image.Image) -> int:
    """Pillow stretches 2-bit and 4-bit greys to 0-255, in steps of this size."""
    tiles = getattr(image, "tile", None)
    return _SHALLOW_GREY_STEPS.get(str(tiles[0].args), 1) if tiles else 1


def encode_mask(classes: np.ndarray, colors: Sequence[tuple[int, int, int]]) -> bytes:
    """A PNG whose values are class indices: with the classes' colours as its palette, or 16-bit above 255 classes."""
    if len(colors) > 255:
        return encode_image(Image.fromarray(classes.astype(np.uint16)), "PNG")
    picture = Image.fromarray(classes.astype(np.uint8))
    picture.putpalette(bytes(itertools.chain(*colors)).ljust(3 * 256, b"\0"))
    return encode_image(picture, "PNG")


@dataclass(frozen=True)
class Legend:
    """The class names that an annotation tool wrote beside its masks."""

    file: Path
    names: dict[int, str]
    """By stored value, or by 0xRRGGBB."""
    by_color: bool


def find_legend(folders: Iterable[Path]) -> Legend | None:
    """CVAT's labelmap.txt or Roboflow's _classes.csv, from the first folder that has one."""
    for folder in folders:
        try:
            if (file := folder / "labelmap.txt").is_file():
                return Legend(file, _names_by_value(map(_labelmap_row, read_lines(file))), by_color=True)
            if (file := folder / "_classes.csv").is_file():
                names = _names_by_value(_csv_rows(read_lines(file)))
                return Legend(file, dict(sorted(names.items())), by_color=False)
        except DataError:
            raise
        except (ValueError, IndexError, csv.Error) as error:
            form = "name:R,G,B::" if file.suffix == ".txt" else "value, name"
            raise DataError(f"Cannot read {file}: {error}. Each line should be like `{form}`.") from error
    return None


def _labelmap_row(line: str) -> tuple[int, str]:
    name, color = line.split(":")[:2]
    return int.from_bytes(bytes(int(channel) for channel in color.split(",", 2))), name


def _csv_rows(lines: list[str]) -> Iterator[tuple[int, str]]:
    """Past the heading, each row is a value and a name, in either order."""
    delimiter = max(",;\t", key="".join(lines).count)
    rows = [row for row in csv.reader(lines, skipinitialspace=True, delimiter=delimiter) if any(row)]
    for row in itertools.dropwhile(lambda row: not any(map(_is_number, row)), rows):
        value, name = (row[0], row[1]) if _is_number(row[0]) else (row[1], row[0])
        yield parse_int(value), name


def _is_number(cell: str) -> bool:
    return cell.strip()[:1].isdecimal()


def _names_by_value(rows: Iterable[tuple[int, str]]) -> dict[int, str]:
    names: dict[int, str] = {}
    for value, name in rows:
        if names.setdefault(value, name.strip()) != name.strip():
            raise ValueError(f"{names[value]!r} and {name.strip()!r} share a value")
    if not names or not all(names.values()):
        raise ValueError("class names are missing")
    return names
