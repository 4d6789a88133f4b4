"""YOLO-seg text: a line for each object, with its class's index and its outline as fractions of the image."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from libreseg.errors import DataError
from libreseg.formats.instances import Annotations, Instance, polygon_patch
from libreseg.formats.text import parse_int, read_lines

_OVERHANG = 0.5


class YoloRow(NamedTuple):
    category: int
    outline: np.ndarray
    """(K, 2): x and y."""
    is_box: bool


def read_rows(path: Path) -> list[YoloRow]:
    rows = []
    for line in read_lines(path):
        try:
            rows.append(_parse(line))
        except ValueError as error:
            raise DataError(f"{path}: the line {line[:40]!r} is not `class x y x y x y ...`: {error}.") from error
    return rows


def is_yolo_text(path: Path) -> bool:
    """Whether its lines begin with numbers."""
    with suppress(DataError):
        return all(line[0].isdecimal() for line in read_lines(path))
    return False


def read_yolo(path: Path, hw: tuple[int, int]) -> Annotations:
    size = (hw[1], hw[0])
    return Annotations(hw, [Instance(row.category, [polygon_patch(row.outline * size, hw)]) for row in read_rows(path)])


def _parse(line: str) -> YoloRow:
    first, *rest = line.split()
    numbers = np.array(rest, float)
    if len(numbers) < 4 or len(numbers) % 2:
        raise ValueError(f"it has {len(numbers)} coordinates")
    if not (abs(numbers - 0.5) <= 0.5 + _OVERHANG).all():
        raise ValueError("its coordinates must be fractions of the image, not pixels")
    if len(numbers) > 4:
        return YoloRow(parse_int(first), numbers.reshape(-1, 2), is_box=False)
    centre, size = numbers[:2], numbers[2:]
    return YoloRow(parse_int(first), centre + size * [(-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5)], is_box=True)
