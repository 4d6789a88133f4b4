"""Placing each region's label deep inside it, clear of the other labels."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from libreseg.drawing.colors import Color
from libreseg.drawing.text import font
from libreseg.formats.patches import Patch, patches_by_value

_CELLS_PER_LETTER = 2.5  # labels are placed on a coarse copy of the map
_LARGEST_GRID = 600
_LARGEST_DEPTH = 40
_GAP = 2  # in cells, between a region and a label beside it
_REGIONS_AT_FULL_SIZE = 16
_SMALLEST_FONT = 10
_LINES_PER_SIDE = (36, 46, 60)  # the font sizes to try, as parts of the mean side
_LEAST_COVER = 0.3  # of a label that sticks out, the share that its region's area must reach
_LEAST_COVER_BESIDE = 0.1
_LINE_HEIGHT = 1.4


class Label(NamedTuple):
    value: int
    color: Color
    text: str


class _Attempt(NamedTuple):
    font_size: int
    room: np.ndarray
    """The cells that the label may cover."""
    merit: np.ndarray
    """Of each cell as its centre. It may not be 0 there."""
    least_cover: float


def draw_labels(picture: Image.Image, values: np.ndarray, labels: Sequence[Label]) -> None:
    """Small regions choose first, since large ones have room to keep out of their way."""
    font_sizes = _font_sizes(values, labels)
    cell = math.ceil(min(font_sizes[-1] / _CELLS_PER_LETTER, min(values.shape)))
    cell = max(cell, math.ceil(min(math.sqrt(values.size) / _LARGEST_GRID, min(values.shape))))
    grid = np.ascontiguousarray(values[cell // 2 :: cell, cell // 2 :: cell])
    regions, depth = patches_by_value(grid), _depth(grid)
    free, is_clear = np.ones(grid.shape, bool), ~np.isin(grid, [label.value for label in labels])
    pen = ImageDraw.Draw(picture, "RGBA")

    for area, label in sorted((regions[one.value].area, one) for one in labels if one.value in regions):
        cells_of = {size: [math.ceil(length / cell) for length in _label_hw(label.text, size)] for size in font_sizes}
        near = _around(regions[label.value], *cells_of[font_sizes[-1]])
        own_depth = depth[near] * (grid[near] == label.value)
        for size, room, merit, least_cover in _attempts(own_depth, free[near], is_clear[near], cells_of):
            rows, columns = cells_of[size]
            if area >= rows * columns * least_cover and (place := _best_place(room, merit, rows, columns)):
                top, left = near[0].start + place[0], near[1].start + place[1]
                free[top : top + rows, left : left + columns] = False
                _draw_label(pen, label, size, ((left + columns / 2) * cell, (top + rows / 2) * cell))
                break


def _font_sizes(values: np.ndarray, labels: Sequence[Label]) -> list[int]:
    """From the largest. They follow the image's size, and shrink where it has many regions."""
    side = math.sqrt(values.size * min(1, _REGIONS_AT_FULL_SIZE / len(labels)))
    return sorted({max(_SMALLEST_FONT, round(side / lines)) for lines in _LINES_PER_SIDE}, reverse=True)


def _label_hw(text: str, font_size: int) -> tuple[float, float]:
    return _LINE_HEIGHT * font_size, font(font_size).getlength(text) + 0.8 * font_size


def _draw_label(pen: ImageDraw.ImageDraw, label: Label, font_size: int, centre: tuple[float, float]) -> None:
    (x, y), (height, width) = centre, _label_hw(label.text, font_size)
    box = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    pen.rounded_rectangle(box, 0.35 * font_size, (*(channel // 4 for channel in label.color), 215))
    pen.text(centre, label.text, "white", font(font_size), "mm")


def _around(region: Patch, rows: int, columns: int) -> tuple[slice, slice]:
    """All that a label of that size, on the region or beside it, could cover."""
    top, left = max(0, region.top - rows - _GAP - 1), max(0, region.left - columns)
    return slice(top, region.bottom + rows + _GAP + 1), slice(left, region.right + columns)


def _attempts(
    depth: np.ndarray, free: np.ndarray, is_clear: np.ndarray, cells_of: Mapping[int, Sequence[int]]
) -> Iterator[_Attempt]:
    """Inside the region; else beside it, where nothing is drawn; else on a thick part, with the ends sticking out."""
    yield from (_Attempt(size, (depth > 0) & free, depth, 1) for size in cells_of)
    smallest = min(cells_of)
    rows, _ = cells_of[smallest]
    yield _Attempt(smallest, is_clear & free, _above_or_below(depth, rows // 2 + _GAP), _LEAST_COVER_BESIDE)
    yield _Attempt(smallest, free, depth * (depth > rows // 3), _LEAST_COVER)


def _above_or_below(depth: np.ndarray, distance: int) -> np.ndarray:
    """The cells that far or one more from the region, in the columns where it is thick: 2 above it, and 1 below."""
    region = (depth > 0) & (depth.max(0) > depth.max() // 2)
    merit = np.zeros(region.shape, np.uint8)
    for reach in (distance, distance + 1):
        merit[reach:] |= region[:-reach]
        merit[:-reach] |= 2 * region[reach:].view(np.uint8)
    return merit


def edges(values: np.ndarray, reach: int) -> np.ndarray:
    """Where the value differs `reach` pixels up, down, left or right."""
    on_edge = np.zeros(values.shape, bool)
    for lines, marks in ((values, on_edge), (values.T, on_edge.T)):
        differs = lines[reach:] != lines[:-reach]
        marks[reach:] |= differs
        marks[:-reach] |= differs
    return on_edge


def _depth(grid: np.ndarray) -> np.ndarray:
    """Each cell's distance from its region's edge or the image's, from 1."""
    inside = np.pad(~edges(grid, 1), 1)
    depth = np.ones(grid.shape, np.uint8)
    for _ in range(_LARGEST_DEPTH):
        if not inside.any():
            break
        depth += inside[1:-1, 1:-1]
        inside[1:-1, 1:-1] &= inside[2:, 1:-1] & inside[:-2, 1:-1] & inside[1:-1, 2:] & inside[1:-1, :-2]
    return depth


def _best_place(room: np.ndarray, merits: np.ndarray, rows: int, columns: int) -> tuple[int, int] | None:
    """The top left of the box that lies wholly in `room` and has the greatest positive merit at its centre."""
    if rows > room.shape[0] or columns > room.shape[1]:
        return None
    fits = _eroded(_eroded(room, rows).T, columns).T
    merit = merits[rows // 2 :, columns // 2 :][: fits.shape[0], : fits.shape[1]] * fits
    if not merit.any():
        return None
    tops, lefts = np.nonzero(merit == merit.max())
    middle = len(tops) // 2
    return int(tops[middle]), int(lefts[middle])


def _eroded(room: np.ndarray, rows: int) -> np.ndarray:
    """Where a cell and the `rows` - 1 below it are all set. Each step doubles the rows covered."""
    covered = 1
    while covered < rows:
        shift = min(covered, rows - covered)
        room = room[shift:] & room[:-shift]
        covered += shift
    return room
