"""Drawing a map over its image: tinted regions, outlines, and labels inside them."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from libreseg.drawing.colors import Color, class_color, instance_color
from libreseg.drawing.placement import Label, draw_labels, edges
from libreseg.drawing.text import caption

_FILL_OPACITY = 120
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


def draw_overlay(
    image: Image.Image, values: np.ndarray, regions: Sequence[Region], names: Mapping[int, str], labels: bool = True
) -> Image.Image:
    """A copy of `image` with the regions of `values` (H, W) drawn on it. Other values leave it as it is."""
    picture = image.copy()
    if not regions:
        return picture
    colors, texts = {}, {}
    for value, category, instance, *_ in regions:
        colors[value] = instance_color(class_color(category, names[category]), instance)
        texts[value] = caption(names[category], category)
    _tint(picture, values, colors)
    if labels:
        draw_labels(picture, values, [Label(value, colors[value], texts[value]) for value in colors])
    return picture


def _tint(picture: Image.Image, values: np.ndarray, colors: Mapping[int, Color]) -> None:
    """In bands that fit the cache."""
    fill = _color_table(colors, _FILL_OPACITY)
    outline = _color_table({value: _lighter(color) for value, color in colors.items()}, _OUTLINE_OPACITY)
    height, width = values.shape
    line_width = max(1, round(math.sqrt(values.size) / 900))
    band_rows = max(16, _BAND_PIXELS // width)
    for top in range(0, height, band_rows):
        band = values[top : top + band_rows]
        rows_above = min(top, line_width)
        with_margins = values[top - rows_above : top + band_rows + line_width]
        on_edge = edges(with_margins, line_width)[rows_above : rows_above + band_rows]
        pixels = fill.take(band, mode="clip")
        pixels[on_edge] = outline.take(band[on_edge], mode="clip")
        layer = Image.frombuffer("RGBA", (width, len(band)), pixels, "raw", "RGBA", 0, 1)
        picture.paste(layer, (0, top), layer)


def _color_table(colors: Mapping[int, Color], opacity: int) -> np.ndarray:
    """Each value's RGBA as one uint32. Values past the table, such as the ignore index, clip to its clear last row."""
    table = np.zeros((max(colors) + 2, 4), np.uint8)
    for value, color in colors.items():
        table[value] = (*color, opacity)
    return table.view(np.uint32)[:, 0]


def _lighter(color: Color) -> Color:
    red, green, blue = ((channel + 255) // 2 for channel in color)
    return red, green, blue
