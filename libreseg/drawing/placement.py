"""Placing each region's label deep inside it, clear of the other labels."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from libreseg.drawing.colors import Color
from libreseg.drawing.text import font

_GRID = 160  # labels are placed on a copy of the map with about this many cells along its mean side
_SMALLEST_FONT = 10
_LINES_PER_SIDE = (36, 46, 60)  # the font sizes to try, as parts of the mean side
_LEAST_COVER = 0.3  # of a label that sticks out, the share that its region's area must reach


class Label(NamedTuple):
    value: int
    color: Color
    text: str


class _Attempt(NamedTuple):
    font_size: int
    room: np.ndarray
    """The cells that the label may cover."""
    least_cover: float


def draw_labels(picture: Image.Image, values: np.ndarray, labels: Sequence[Label]) -> None:
    """Small regions choose first, since large ones have room to keep out of their way."""
    mean_side = math.sqrt(values.size)
    cell = math.ceil(min(mean_side / _GRID, min(values.shape)))
    grid = np.ascontiguousarray(values[cell // 2 :: cell, cell // 2 :: cell])
    depth = _depth(grid)
    free = np.ones(grid.shape, bool)
    font_sizes = sorted({max(_SMALLEST_FONT, round(mean_side / lines)) for lines in _LINES_PER_SIDE}, reverse=True)
    pen = ImageDraw.Draw(picture, "RGBA")

    for area, label in sorted((np.count_nonzero(grid == label.value), label) for label in labels):
        region = grid == label.value
        attempts = [_Attempt(size, region & free, 1) for size in font_sizes]
        attempts.append(_Attempt(font_sizes[-1], free, _LEAST_COVER))  # at last, let the ends stick out
        for size, room, least_cover in attempts:
            width, height = font(size).getlength(label.text) + 0.8 * size, 1.4 * size
            rows, columns = math.ceil(height / cell), math.ceil(width / cell)
            if area < rows * columns * least_cover:
                continue
            if place := _best_place(room, depth * region, rows, columns):
                top, left = place
                free[top : top + rows, left : left + columns] = False
                x, y = (left + columns / 2) * cell, (top + rows / 2) * cell
                box = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
                pen.rounded_rectangle(box, 0.35 * size, (*(channel // 4 for channel in label.color), 215))
                pen.text((x, y), label.text, "white", font(size), "mm")
                break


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


def _best_place(room: np.ndarray, depth: np.ndarray, rows: int, columns: int) -> tuple[int, int] | None:
    """The top left of the box that lies wholly in `room` and has the greatest positive `depth` at its centre."""
    if rows > room.shape[0] or columns > room.shape[1]:
        return None
    fits = _eroded(_eroded(room, rows).T, columns).T
    merit = depth[rows // 2 :, columns // 2 :][: fits.shape[0], : fits.shape[1]] * fits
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
