"""The charts that val and train save. matplotlib is imported only when one is drawn, and pyplot never."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image

from libreseg.drawing.colors import class_color
from libreseg.drawing.text import can_draw, caption

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PANEL_PIXELS = 480
"""The longer side of a picture in a `sheet`."""
_DPI = 100
_MOST_BARS = 300
_MOST_CONFUSED_CLASSES = 150
_MOST_NUMBERED_CLASSES = 40


class Panel(NamedTuple):
    title: str
    picture: Image.Image


def class_bars(title: str, scores: Mapping[str, float], names: Sequence[str]) -> Image.Image:
    """Fractions by class name, best first, in the classes' colours. NaN is left out."""
    ranked = sorted((name for name in scores if not math.isnan(scores[name])), key=lambda name: -scores[name])
    ranked = ranked[:_MOST_BARS]
    index_of = {name: index for index, name in enumerate(names)}
    indices = [index_of.get(name, row) for row, name in enumerate(ranked)]
    colors = [np.divide(class_color(index, name), 255) for index, name in zip(indices, ranked, strict=True)]

    figure = _figure(800, 90 + 22 * len(ranked))
    axes = figure.subplots()
    bars = axes.barh(range(len(ranked)), [scores[name] for name in ranked], color=colors)
    axes.bar_label(bars, fmt="%.3f", padding=3)
    axes.set_yticks(range(len(ranked)), list(map(_class_text, ranked, indices)))
    axes.set(title=title, xlim=(0, 1), ylim=(len(ranked) - 0.4, -0.6))
    axes.spines[["top", "right"]].set_visible(False)
    return _rendered(figure)


def confusion_matrix(pixels: np.ndarray, indices: Sequence[int], names: Sequence[str]) -> Image.Image:
    """Each true class's pixels, in percent, by what they were predicted as.

    `pixels` has a row and a column for each class of `indices`, and a last column for no class.
    """
    amounts = pixels.sum(1) + pixels.sum(0)[:-1]
    shown = np.sort(np.argsort(-amounts)[:_MOST_CONFUSED_CLASSES])
    percent = (100 * pixels / np.maximum(pixels.sum(1, keepdims=True), 1))[np.ix_(shown, shown)]
    texts = [_class_text(names[indices[row]], indices[row]) for row in shown]

    side = max(560, 260 + (36 if len(shown) <= 24 else 20) * len(shown))
    figure = _figure(side, side)
    axes = figure.subplots()
    if len(shown):
        axes.imshow(np.sqrt(percent), cmap="Blues", vmin=0, vmax=10)
    axes.set_xticks(range(len(shown)), texts, rotation=90)
    axes.set_yticks(range(len(shown)), texts)
    axes.set(title="% of each true class", xlabel="predicted", ylabel="true")
    least_numbered = 0.5 if len(shown) <= _MOST_NUMBERED_CLASSES else 5
    for row, column in np.argwhere(percent >= least_numbered):
        share = percent[row, column]
        color = "white" if share > 36 else "black"
        axes.text(column, row, f"{share:.0f}", color=color, size=8, ha="center", va="center", in_layout=False)
    return _rendered(figure)


def curves(history: Sequence[Mapping[str, float]], x_key: str, keys: Sequence[str]) -> Image.Image:
    """A panel for each key, over the rows of `history` that have it."""
    figure = _figure(400 * len(keys), 320)
    for axes, key in zip(figure.subplots(1, len(keys), sharex=True, squeeze=False)[0], keys, strict=True):
        rows = [row for row in history if math.isfinite(row.get(key, math.nan))]
        axes.plot([row[x_key] for row in rows], [row[key] for row in rows], marker=".")
        axes.set(title=key, xlabel=x_key, xlim=(0, 1.03 * max(row[x_key] for row in history) or 1))
        axes.ticklabel_format(useOffset=False)
        axes.grid(alpha=0.3)
    return _rendered(figure)


def sheet(rows: Sequence[Sequence[Panel]]) -> Image.Image:
    """Rows of titled pictures."""
    heights = [max(panel.picture.height for panel in row) + 36 for row in rows]
    figure = _figure((PANEL_PIXELS + 12) * len(rows[0]), sum(heights))
    grid = figure.subplots(len(rows), len(rows[0]), squeeze=False, height_ratios=heights)
    for row_of_axes, row in zip(grid, rows, strict=True):
        for axes, panel in zip(row_of_axes, row, strict=True):
            axes.imshow(panel.picture)
            axes.set_title(_drawable(panel.title[-60:]), loc="left", size=10)
            axes.set_axis_off()
    return _rendered(figure)


def _figure(width: int, height: int) -> "Figure":
    from matplotlib.figure import Figure

    return Figure((width / _DPI, height / _DPI), _DPI, layout="constrained")


def _rendered(figure: "Figure") -> Image.Image:
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def _class_text(name: str, index: int) -> str:
    return _drawable(caption(name, index))


def _drawable(text: str) -> str:
    """Users' text with `?` for the letters that the font lacks, and with `$` not starting a formula."""
    return "".join(letter if can_draw(letter) else "?" for letter in text).replace("$", r"\$")
