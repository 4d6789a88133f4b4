"""The few charts that val and train save, drawn with Pillow."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from libreseg.results.colors import class_color
from libreseg.results.text import caption, font

_INK, _FAINT, _LINE = "#222222", "#e4e4e4", "#1f6fd0"
_PANEL = 560


def _canvas(width: int, height: int, title: str = "") -> tuple[Image.Image, ImageDraw.ImageDraw]:
    picture = Image.new("RGB", (width, height), "white")
    pen = ImageDraw.Draw(picture)
    pen.text((16, 12), title, _INK, font(18))
    return picture, pen


def bars(title: str, values: Mapping[str, float], names: Sequence[str]) -> Image.Image:
    """Fractions, best first, in their classes' colours. NaN is left out."""
    rows = sorted(((value, name) for name, value in values.items() if not math.isnan(value)), reverse=True)
    picture, pen = _canvas(800, 64 + 20 * len(rows), title)
    index = {name: at for at, name in enumerate(names)}
    for row, (value, name) in enumerate(rows):
        y, at = 58 + 20 * row, index.get(name, row)
        pen.text((222, y), caption(name, at), _INK, font(13), "rm")
        pen.rectangle((230, y - 7, 730, y + 7), _FAINT)
        pen.rectangle((230, y - 7, 230 + 500 * value, y + 7), class_color(at, name))
        pen.text((738, y), f"{value:.3f}", _INK, font(13), "lm")
    return picture


def confusion(matrix: np.ndarray, names: Sequence[str]) -> Image.Image:
    """Each true class's pixels, in percent, by what they were predicted as. Shows at most the 150 largest classes."""
    amounts = matrix.sum(1) + matrix.sum(0)[:-1]
    shown = sorted(at for at in np.argsort(-amounts)[:150].tolist() if amounts[at])
    shares = (matrix / np.maximum(matrix.sum(1, keepdims=True), 1))[np.ix_(shown, shown)]
    texts = [caption(names[at], at) for at in shown]
    cell, margin = 40 if len(shown) <= 24 else 20, 28 + round(max(map(font(13).getlength, texts), default=0))
    side = cell * len(shown)
    picture, pen = _canvas(
        max(margin + side + 16, 520), 48 + margin + side, "True class (rows) by prediction, % of the row"
    )
    legend = Image.new("RGB", (margin, max(1, side)), "white")
    for row, text in enumerate(texts):
        ImageDraw.Draw(legend).text((margin - 8, (row + 0.5) * cell), text, _INK, font(13), "rm")
        for column, share in enumerate(shares[row].tolist()):
            x, y, depth = margin + column * cell, 48 + row * cell, math.sqrt(share)
            color = tuple(round(246 + (end - 246) * depth) for end in (15, 70, 160))
            pen.rectangle((x, y, x + cell - 2, y + cell - 2), color)
            if share >= 0.005:
                ink = "white" if depth > 0.6 else _INK
                pen.text((x + cell / 2 - 1, y + cell / 2), f"{100 * share:.0f}", ink, font(cell // 7 + 8), "mm")
    picture.paste(legend, (0, 48))
    picture.paste(legend.rotate(90, expand=True), (margin, 48 + side))
    return picture


def curves(history: Sequence[Mapping[str, float]], x_key: str, keys: Sequence[str]) -> Image.Image:
    """A panel for each key."""
    picture, pen = _canvas(400 * len(keys), 320)
    last = max(row[x_key] for row in history)
    for panel, key in enumerate(keys):
        left, points = (
            400 * panel + 64,
            [(row[x_key], row[key]) for row in history if math.isfinite(row.get(key, math.nan))],
        )
        low, high = min((y for _, y in points), default=0), max((y for _, y in points), default=1)
        low, high = (low, high) if low < high else (0, max(1, high))
        pen.text((left, 12), key, _INK, font(16))
        for tick in range(5):
            pen.line((left, 270 - 56 * tick, left + 316, 270 - 56 * tick), _FAINT)
            pen.text((left - 6, 270 - 56 * tick), f"{low + (high - low) * tick / 4:.3g}", _INK, font(12), "rm")
            pen.text((left + 79 * tick, 280), f"{last * tick / 4:.3g}", _INK, font(12), "mt")
        pen.text((left + 158, 298), x_key, _INK, font(12), "mt")
        placed = [(left + 316 * x / last, 270 - 224 * (y - low) / (high - low)) for x, y in points]
        pen.line(placed, _LINE, 2, "curve")
        for point in placed:
            pen.circle(point, 2.5, _LINE)
    return picture


def fitted(image: Image.Image, found: Any) -> tuple[Image.Image, Any]:
    """An image and its map at the size of one of `sheet`'s panels."""
    scale = _PANEL / max(image.size)
    size = (max(1, round(image.width * scale)), max(1, round(image.height * scale)))
    data = Image.fromarray(found.data.astype(np.int32)).resize(size, Image.Resampling.NEAREST)
    return image.resize(size, Image.Resampling.BILINEAR), replace(found, data=np.asarray(data))


def sheet(rows: Sequence[Sequence[tuple[str, Image.Image]]]) -> Image.Image:
    """Rows of captioned panels."""
    heights = [32 + max(panel.height for _, panel in row) for row in rows]
    picture, pen = _canvas(8 + (_PANEL + 8) * max(map(len, rows)), 8 + sum(heights))
    for at, row in enumerate(rows):
        for column, (text, panel) in enumerate(row):
            x, y = 8 + (_PANEL + 8) * column, sum(heights[:at])
            pen.text((x, y + 10), text.encode("ascii", "replace").decode()[-70:], _INK, font(15))
            picture.paste(panel, (x, y + 32))
    return picture
