"""Drawing a map over its image: tinted regions, outlines, and labels inside them."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from libreseg.arrays import as_numpy
from libreseg.results.colors import Color, class_color, instance_color
from libreseg.results.maps import PanopticMap, SemanticMask
from libreseg.results.text import caption, font

_OPACITY = 120
_BAND_PIXELS = 2**17
_GRID = 160  # labels are placed on a copy of the map with about this many cells along its mean side
_SMALLEST_FONT = 10


class _Region(NamedTuple):
    value: int
    color: Color
    text: str


def draw(image: Image.Image, found: PanopticMap | SemanticMask, names: Mapping[int, str], labels: bool) -> Image.Image:
    if isinstance(found, SemanticMask):
        regions = [_Region(at, class_color(at, names[at]), caption(names[at], at)) for at in found.classes]
    else:
        regions, seen = [], Counter[int]()
        for segment in found.segments_info:
            at = segment["category_id"]
            color = instance_color(class_color(at, names[at]), segment.get("instance", seen[at]))
            regions.append(_Region(segment["id"], color, caption(names[at], at)))
            seen[at] += 1
    picture, data = image.copy(), as_numpy(found.data)
    if regions:
        _tint(picture, data, regions)
        if labels:
            _label(picture, data, regions)
    return picture


def _tint(picture: Image.Image, data: np.ndarray, regions: Sequence[_Region]) -> None:
    """In bands that fit the cache. Values past the table, such as the ignore index, clip to its last, clear row."""
    tables = np.zeros((2, max(region.value for region in regions) + 2, 4), np.uint8)
    for value, color, _ in regions:
        tables[:, value] = (*color, _OPACITY), (*((channel + 255) // 2 for channel in color), 240)
    fill, outline = tables.view(np.uint32)[..., 0]
    height, width = data.shape
    reach, rows = max(1, round(math.sqrt(data.size) / 900)), max(16, _BAND_PIXELS // width)
    for top in range(0, height, rows):
        above = min(top, reach)
        edges = _edges(data[top - above : top + rows + reach], reach)[above : above + rows]
        band = data[top : top + rows]
        colors = fill.take(band, mode="clip")
        colors[edges] = outline.take(band[edges], mode="clip")
        layer = Image.frombuffer("RGBA", (width, len(band)), colors, "raw", "RGBA", 0, 1)
        picture.paste(layer, (0, top), layer)


def _edges(data: np.ndarray, reach: int) -> np.ndarray:
    """Where the value differs `reach` pixels up, down, left or right."""
    edges = np.zeros(data.shape, bool)
    for values, into in ((data, edges), (data.T, edges.T)):
        differs = values[reach:] != values[:-reach]
        into[reach:] |= differs
        into[:-reach] |= differs
    return edges


def _label(picture: Image.Image, data: np.ndarray, regions: Sequence[_Region]) -> None:
    """Small regions choose first, since large ones have room to keep out of their way."""
    scale = math.sqrt(data.size)
    step = math.ceil(min(scale / _GRID, min(data.shape)))
    grid = np.ascontiguousarray(data[step // 2 :: step, step // 2 :: step])
    depth, free = _depth(grid), np.ones(grid.shape, bool)
    sizes = sorted({max(_SMALLEST_FONT, round(scale / divisor)) for divisor in (36, 46, 60)}, reverse=True)
    pen = ImageDraw.Draw(picture, "RGBA")
    for area, (value, color, text) in sorted((np.count_nonzero(grid == region.value), region) for region in regions):
        mask = grid == value
        attempts = [(size, mask & free) for size in sizes] + [(sizes[-1], free)]  # at last, let the ends stick out
        for size, room in attempts:
            width, height = font(size).getlength(text) + 0.8 * size, 1.4 * size
            rows, columns = math.ceil(height / step), math.ceil(width / step)
            if area < rows * columns * (0.3 if room is free else 1):
                continue
            if place := _best_place(room, depth * mask, rows, columns):
                top, left = place
                free[top : top + rows, left : left + columns] = False
                x, y = (left + columns / 2) * step, (top + rows / 2) * step
                box = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
                pen.rounded_rectangle(box, 0.35 * size, (*(channel // 4 for channel in color), 215))
                pen.text((x, y), text, "white", font(size), "mm")
                break


def _depth(grid: np.ndarray) -> np.ndarray:
    """Each cell's distance from its region's edge or the image's, from 1."""
    inside = np.pad(~_edges(grid, 1), 1)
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
    fits = room
    for length in (rows, columns):  # erode by doubling, then turn to the other axis
        covered = 1
        while shift := min(covered, length - covered):
            fits, covered = fits[shift:] & fits[:-shift], covered + shift
        fits = fits.T
    merit = depth[rows // 2 :, columns // 2 :][: fits.shape[0], : fits.shape[1]] * fits
    if not (best := merit.max()):
        return None
    tops, lefts = np.nonzero(merit == best)
    return int(tops[len(tops) // 2]), int(lefts[len(tops) // 2])
