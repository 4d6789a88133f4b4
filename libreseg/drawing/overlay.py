"""Drawing a map over its image: tinted regions, outlines, and labels inside them."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from libreseg.drawing.colors import Color, apart_from, class_color, instance_color, is_natural
from libreseg.drawing.placement import Label, draw_labels, edges
from libreseg.drawing.text import caption
from libreseg.labels import is_background

DEFAULT_ALPHA = 0.47

_TOUCH_GRID = 128
_OUTLINE_OPACITY = 240
_BAND_PIXELS = 2**17


class Region(NamedTuple):
    """The pixels of a map that hold `value`."""

    value: int
    category_id: int
    shade: int = 0
    """Tells the regions of one class apart in colour."""
    box: Sequence[int] | None = None
    """Of a countable object: x, y, width and height."""
    score: float | None = None
    track: int | None = None
    """Its number in a video."""


class Style(NamedTuple):
    alpha: float = DEFAULT_ALPHA
    """The opacity of the regions' colour."""
    masks: bool = True
    labels: bool = True
    boxes: bool = False
    scores: bool = False
    line_width: int | None = None


def draw_overlay(
    image: Image.Image, values: np.ndarray, regions: Sequence[Region], names: Mapping[int, str], style: Style
) -> Image.Image:
    """A copy of `image` with the regions of `values` (H, W) drawn on it. The background and other values stay clear."""
    picture = image.copy()
    regions = without_background(regions, names)
    if not regions:
        return picture
    colors = region_colors(values, regions, names)
    line_width = style.line_width or max(1, round(math.sqrt(values.size) / 900))
    if style.masks:
        _tint(picture, values, colors, round(255 * style.alpha), line_width)
    if style.boxes:
        _draw_boxes(picture, regions, colors, line_width + 1)
    if style.labels:
        texts = (_text(region, names[region.category_id], style.scores) for region in regions)
        draw_labels(picture, values, [Label(*entry, text) for entry, text in zip(colors.items(), texts, strict=True)])
    return picture


def without_background(regions: Sequence[Region], names: Mapping[int, str]) -> list[Region]:
    return [region for region in regions if not is_background(names[region.category_id])]


def region_colors(values: np.ndarray, regions: Sequence[Region], names: Mapping[int, str]) -> dict[int, Color]:
    """By value. Where two classes touch and look alike, a thing gives way to stuff, and any colour to a natural one."""
    category_of = {region.value: region.category_id for region in regions}
    touching = _touching(values)
    colors: dict[int, Color] = {}
    for region in sorted(
        regions, key=lambda one: (bool(one.box), not is_natural(names[one.category_id]), one.category_id)
    ):
        own = instance_color(class_color(region.category_id, names[region.category_id]), region.shade)
        neighbours = touching.get(region.value, set()) & colors.keys()
        colors[region.value] = apart_from(
            own, (colors[value] for value in neighbours if category_of[value] != region.category_id)
        )
    return {value: colors[value] for value in category_of}


def _touching(values: np.ndarray) -> dict[int, set[int]]:
    """Each value's neighbours, in a coarse copy. They may have a thin gap between them."""
    step = math.ceil(math.sqrt(values.size) / _TOUCH_GRID)
    grid = values[::step, ::step].astype(np.int64)
    touching: dict[int, set[int]] = {}
    for lines, reach in itertools.product((grid, grid.T), (1, 2)):
        differs = lines[reach:] != lines[:-reach]
        for pair in np.unique(lines[reach:][differs] << 32 | lines[:-reach][differs]).tolist():
            one, other = divmod(pair, 2**32)
            touching.setdefault(one, set()).add(other)
            touching.setdefault(other, set()).add(one)
    return touching


def _text(region: Region, name: str, with_score: bool) -> str:
    track = "" if region.track is None else f" #{region.track}"
    score = f" {region.score:.2f}" if with_score and region.score is not None else ""
    return caption(name, region.category_id) + track + score


def _draw_boxes(picture: Image.Image, regions: Sequence[Region], colors: Mapping[int, Color], line_width: int) -> None:
    pen = ImageDraw.Draw(picture)
    for region in regions:
        if region.box:
            left, top, width, height = region.box
            pen.rectangle((left, top, left + width - 1, top + height - 1), None, colors[region.value], line_width)


def _tint(picture: Image.Image, values: np.ndarray, colors: Mapping[int, Color], opacity: int, line_width: int) -> None:
    """In bands that fit the cache."""
    fill = _color_table(colors, opacity)
    outline = _color_table({value: _lighter(color) for value, color in colors.items()}, _OUTLINE_OPACITY)
    height, width = values.shape
    band_rows, margin = max(16, _BAND_PIXELS // width), 2 * line_width
    for top in range(0, height, band_rows):
        band = values[top : top + band_rows]
        rows_above = min(top, margin)
        with_margins = values[top - rows_above : top + band_rows + margin]
        on_outline = _outlines(with_margins, line_width)[rows_above : rows_above + band_rows]
        pixels = fill.take(band, mode="clip")
        pixels[on_outline] = outline.take(band[on_outline], mode="clip")
        layer = Image.frombuffer("RGBA", (width, len(band)), pixels, "raw", "RGBA", 0, 1)
        picture.paste(layer, (0, top), layer)


def _outlines(values: np.ndarray, line_width: int) -> np.ndarray:
    """The edges that have their region's inside behind them. A thinner part has none, since they would be all of it."""
    on_edge = edges(values, line_width)
    near_inside = np.zeros(values.shape, bool)
    for inside, marks in ((~on_edge, near_inside), (~on_edge.T, near_inside.T)):
        marks[line_width:] |= inside[:-line_width]
        marks[:-line_width] |= inside[line_width:]
    return on_edge & near_inside


def _color_table(colors: Mapping[int, Color], opacity: int) -> np.ndarray:
    """Each value's RGBA as one uint32. Values past the table, such as the ignore index, clip to its clear last row."""
    table = np.zeros((max(colors) + 2, 4), np.uint8)
    for value, color in colors.items():
        table[value] = (*color, opacity)
    return table.view(np.uint32)[:, 0]


def _lighter(color: Color) -> Color:
    red, green, blue = ((channel + 255) // 2 for channel in color)
    return red, green, blue
