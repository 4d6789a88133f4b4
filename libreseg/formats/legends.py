"""The lists of class names that annotation tools write beside their labels."""

import csv
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from libreseg.errors import DataError
from libreseg.formats.text import parse_int, read_lines

IGNORED_NAME = "__ignore__"
"""LabelMe's name for what has no label."""
_NAME_LISTS = ("class_names.txt", "classes.txt", "label_names.txt", "obj.names")


@dataclass(frozen=True)
class Legend:
    """The class names that an annotation tool wrote beside its masks."""

    file: Path
    names: dict[int, str]
    """By stored value, or by 0xRRGGBB."""
    by_color: bool
    is_plain_list: bool = False
    """It gives only names, in the order of their indices."""


def find_legend(folders: Iterable[Path]) -> Legend | None:
    """CVAT's labelmap.txt, Roboflow's _classes.csv or a name on each line, from the first folder that has one."""
    for folder in folders:
        try:
            if (file := folder / "labelmap.txt").is_file():
                return Legend(file, _names_by_value(map(_labelmap_row, read_lines(file))), by_color=True)
            if (file := folder / "_classes.csv").is_file():
                names = _names_by_value(_csv_rows(read_lines(file)))
                return Legend(file, dict(sorted(names.items())), by_color=False)
            for file in filter(Path.is_file, (folder / name for name in _NAME_LISTS)):
                lines = [line for line in read_lines(file) if line != IGNORED_NAME]
                return Legend(file, _names_by_value(enumerate(lines)), by_color=False, is_plain_list=True)
        except DataError:
            raise
        except (ValueError, IndexError, csv.Error) as error:
            form = {"labelmap.txt": "name:R,G,B::", "_classes.csv": "value, name"}.get(file.name, "name")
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
