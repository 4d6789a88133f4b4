"""Placing each region's label deep inside it, clear of the other labels."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from libreseg.drawing.colors import Color
from libreseg.drawing.text import font

_GRID = 160  # labels are placed on a copy of the map with about this many cells along its mean side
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
    mean_side = math.sqrt(values.size)
    cell = math.ceil(min(mean_side / _GRID, min(values.shape)))
    grid = np.ascontiguousarray(values[cell // 2 :: cell, cell // 2 :: cell])
    depth = _depth(grid)
    free, is_clear = np.ones(grid.shape, bool), ~np.isin(grid, [label.value for label in labels])
    font_sizes = sorted({max(_SMALLEST_FONT, round(mean_side / lines)) for lines in _LINES_PER_SIDE}, reverse=True)
    pen = ImageDraw.Draw(picture, "RGBA")

    def attempts(region: np.ndarray) -> Iterator[_Attempt]:
        """Inside it; else beside it, where nothing is drawn; else on a thick part of it, with the ends sticking out."""
        own_depth, smallest = depth * region, font_sizes[-1]
        yield from (_Attempt(size, region & free, own_depth, 1) for size in font_sizes)
        label_rows = math.ceil(_LINE_HEIGHT * smallest / cell)
        yield _Attempt(smallest, is_clear & free, _above_or_below(region, label_rows // 2 + 2), _LEAST_COVER_BESIDE)
        yield _Attempt(smallest, free, own_depth * (3 * own_depth.astype(int) > label_rows), _LEAST_COVER)

    for area, label in sorted((np.count_nonzero(grid == label.value), label) for label in labels):
        for size, room, merit, least_cover in attempts(grid == label.value):
            width, height = font(size).getlength(label.text) + 0.8 * size, _LINE_HEIGHT * size
            rows, columns = math.ceil(height / cell), math.ceil(width / cell)
            if area < rows * columns * least_cover:
                continue
            if place := _best_place(room, merit, rows, columns):
                top, left = place
                free[top : top + rows, left : left + columns] = False
                x, y = (left + columns / 2) * cell, (top + rows / 2) * cell
                box = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
                pen.rounded_rectangle(box, 0.35 * size, (*(channel // 4 for channel in label.color), 215))
                pen.text((x, y), label.text, "white", font(size), "mm")
                break


def _above_or_below(region: np.ndarray, distance: int) -> np.ndarray:
    """The cells that far or one more from the region: 2 above it, and 1 below."""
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
    for _ in range(_GRID // 4):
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
