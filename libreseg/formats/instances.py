"""Labelled objects, whichever tool drew them, and the one rule that makes a class map of them."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from libreseg.formats.patches import EMPTY, Patch, union
from libreseg.formats.rle import decode_rle

_MOST_OVERHANG = 2
"""How many times the image's size a point may lie outside it."""


class Instance(NamedTuple):
    label: str | int
    """A class's name, or its index in the dataset's list."""
    parts: list[Patch]
    is_crowd: bool = False
    stated_area: float | None = None
    stated_box: tuple[float, float, float, float] | None = None
    """COCO's scores go by the file's own area and its x, y, width and height, rather than the pixels'."""

    @property
    def patch(self) -> Patch:
        return union(self.parts).trimmed()

    @property
    def area(self) -> int:
        return sum(part.area for part in self.parts)


class Annotations(NamedTuple):
    """Of one image."""

    hw: tuple[int, int]
    instances: list[Instance]


def paint(annotations: Annotations, background: int, ignore: int) -> np.ndarray:
    """Class indices (H, W), for instances that are labelled by index.

    Where objects overlap the smaller wins, and a crowd counts as its class.
    """
    classes = np.full(annotations.hw, background, np.min_scalar_type(ignore))
    for instance in sorted(annotations.instances, key=lambda instance: -instance.area):
        for part in instance.parts:
            classes[part.place][part.mask] = instance.label
    return classes


def polygon_patch(points: Any, hw: tuple[int, int]) -> Patch:
    """COCO's own rasterisation, in which (0, 0) is the first pixel's outer corner. Raises ValueError."""
    from pycocotools import mask as coco_masks

    corners = _checked(points, hw)
    return decode_rle(coco_masks.frPyObjects([corners.flatten().tolist()], *hw)[0]) if len(corners) >= 3 else EMPTY


def drawn_patch(
    points: Any, hw: tuple[int, int], reach: float, draw: Callable[[ImageDraw.ImageDraw, list[Any]], None]
) -> Patch:
    """What `draw` paints with a pen, given the points. It stays within `reach` of their box. Raises ValueError."""
    corners = _checked(points, hw)
    left, top = (max(0, math.floor(low - reach - 1)) for low in corners.min(0))
    right, bottom = (
        min(side, math.ceil(high + reach + 1)) for side, high in zip(hw[::-1], corners.max(0), strict=True)
    )
    if right <= left or bottom <= top:
        return EMPTY
    canvas = Image.new("1", (right - left, bottom - top))
    draw(ImageDraw.Draw(canvas), [tuple(corner) for corner in (corners - (left, top)).tolist()])
    return Patch(top, left, np.asarray(canvas))


def _checked(points: Sequence[Any], hw: tuple[int, int]) -> np.ndarray:
    """(K, 2): x and y."""
    corners, size = np.array(points, float).reshape(-1, 2), np.array(hw[::-1])
    if not len(corners) or not (abs(corners - size / 2) <= (_MOST_OVERHANG + 0.5) * size.max()).all():
        raise ValueError(f"a shape has no points, or one far outside the image of {hw[1]}x{hw[0]}")
    return corners
