"""Semantic mask files, and what their values mean."""

import csv
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import ImageOps

from libreseg.arrays import areas, runs
from libreseg.data.config import whole
from libreseg.errors import DataError, some
from libreseg.files import read_lines
from libreseg.labels import Labels
from libreseg.sources.images import opened

MASK_SUFFIXES = (".png", ".tif", ".tiff", ".bmp", ".gif", ".pgm", ".webp")
_VOC_VOID = 0xE0E0C0
_SHALLOW_GREYS = {"L;2": 85, "L;4": 17}  # Pillow stretches these to 0-255


def read_values(path: Path, colors: bool = False) -> np.ndarray:
    """A mask's stored values, never scaled: palette indices or greys. With `colors`, each pixel's 0xRRGGBB."""
    with opened(path, str(path)) as image:
        stretch = _SHALLOW_GREYS.get(str(next(iter(getattr(image, "tile", ())), [None])[-1]), 1)
        ImageOps.exif_transpose(image, in_place=True)
        if colors or image.mode in ("RGB", "RGBA", "LA"):
            red, green, blue = np.moveaxis(np.asarray(image.convert("RGB")), 2, 0)
            if colors:
                return red.astype(np.int32) << 16 | green.astype(np.int32) << 8 | blue
            if (red != green).any() or (red != blue).any():
                raise DataError(f"{path} is a colour mask. Put a labelmap.txt of name:R,G,B lines beside the masks.")
            return red
        values = np.asarray(image.convert("L") if image.mode == "1" else image)
        if values.ndim != 2 or (values.dtype.kind == "f" and (values % 1).any()):
            raise DataError(f"{path} does not hold whole class values. Save masks as 8-bit or 16-bit PNG.")
        return values // stretch if stretch > 1 else values


def is_colored(path: Path) -> bool:
    with opened(path, str(path)) as image:
        return image.mode in ("RGB", "RGBA", "P")


@dataclass(frozen=True)
class Legend:
    """The class names that an annotation tool wrote beside its masks."""

    file: Path
    names: dict[int, str]
    """By stored value, or by 0xRRGGBB."""
    colors: bool

    @classmethod
    def find(cls, folders: Iterable[Path]) -> "Legend | None":
        """CVAT's labelmap.txt, or Roboflow's _classes.csv."""
        for folder in folders:
            try:
                if (file := folder / "labelmap.txt").is_file():
                    return cls(file, _unique(map(_labelmap_row, read_lines(file))), True)
                if (file := folder / "_classes.csv").is_file():
                    return cls(file, dict(sorted(_unique(_csv_rows(read_lines(file))).items())), False)
            except DataError:
                raise
            except (ValueError, IndexError, csv.Error) as error:
                form = "name:R,G,B::" if file.suffix == ".txt" else "value, name"
                raise DataError(f"Cannot read {file}: {error}. Each line should be like `{form}`.") from error
        return None


def _labelmap_row(line: str) -> tuple[int, str]:
    name, color = line.split(":")[:2]
    return int.from_bytes(bytes(int(channel) for channel in color.split(",", 2))), name


def _csv_rows(lines: list[str]) -> Iterable[tuple[int, str]]:
    """Past the heading, each row is a value and a name, in either order."""
    delimiter = max(",;\t", key="".join(lines).count)
    rows = [row for row in csv.reader(lines, skipinitialspace=True, delimiter=delimiter) if any(row)]
    for row in itertools.dropwhile(lambda row: not any(cell.strip()[:1].isdecimal() for cell in row), rows):
        value, name = row[:2] if row[0].strip()[:1].isdecimal() else row[1::-1]
        yield whole(value), name


def _unique(rows: Iterable[tuple[int, str]]) -> dict[int, str]:
    names: dict[int, str] = {}
    for value, name in rows:
        if names.setdefault(value, name.strip()) != name.strip():
            raise ValueError(f"{names[value]!r} and {name.strip()!r} share a value")
    if not names or not all(names.values()):
        raise ValueError("class names are missing")
    return names


@dataclass(frozen=True)
class MaskCoding:
    labels: Labels
    meanings: dict[int, int]
    """The class index, or the labels' ignore index, of each stored value."""
    colors: dict[int, int] | None = None
    """The same for each colour, where masks are drawn in colour."""
    strict: bool = True
    """Whether other values are an error. If not, they are ignored."""

    @classmethod
    def plain(cls, labels: Labels, ignore_index: int) -> "MaskCoding":
        return cls(labels, {index: index for index in range(len(labels))} | {ignore_index: labels.ignore_index})

    def with_legend(self, legend: Legend) -> "MaskCoding":
        indices = Labels(tuple(legend.names.values())).positions_in(self.labels, str(legend.file), "names")
        listed = dict(zip(legend.names, indices, strict=True))
        ignored = {value: meaning for value, meaning in self.meanings.items() if meaning == self.labels.ignore_index}
        if legend.colors:
            listed = {color: self.meanings.get(index, index) for color, index in listed.items()}
            return replace(self, colors={_VOC_VOID: self.labels.ignore_index} | listed)
        return replace(self, meanings=listed | {v: m for v, m in ignored.items() if v != 255 or v not in listed})

    def for_binary(self, masks: Sequence[Path]) -> "MaskCoding":
        """With two classes and masks of only 0 and 255, 255 is the foreground: decided once, for all of `masks`."""
        if len(self.labels) == 2 and not self.colors and all(areas(read_values(m)).keys() <= {0, 255} for m in masks):
            return replace(self, meanings={0: 0, 255: 1})
        return self

    def read(self, path: Path) -> np.ndarray:
        """Class indices (H, W), with the labels' ignore index."""
        colors = self.colors if self.colors and is_colored(path) else None
        values, table, ignore = read_values(path, bool(colors)), colors or self.meanings, self.labels.ignore_index
        lengths, (stored,) = runs(values)
        distinct, which = np.unique(stored, return_inverse=True)
        if self.strict and (unknown := [int(value) for value in distinct if value not in table]):
            if colors:
                shown = some(tuple(value.to_bytes(3)) for value in unknown)
                raise DataError(f"{path} has the colour {shown}, which labelmap.txt does not list.")
            raise DataError(
                f"{path} holds {some(unknown)}, but there are {len(self.labels)} classes. "
                "Add the class to names, or set ignore_index, label_mapping or reduce_zero_label."
            )
        meanings = np.array([table.get(value, ignore) for value in distinct.tolist()], np.min_scalar_type(ignore))
        return meanings[which].repeat(lengths).reshape(values.shape)


def masks_by_stem(folder: Path) -> dict[str, Path]:
    """The mask files directly in a folder; where stems repeat, PNG wins."""
    found = [path for path in (folder.iterdir() if folder.is_dir() else ()) if path.suffix.lower() in MASK_SUFFIXES]
    return {path.stem: path for path in sorted(found, key=lambda path: -MASK_SUFFIXES.index(path.suffix.lower()))}
