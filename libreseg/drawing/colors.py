"""A fixed colour for each class, and shades of it for the class's instances."""

import colorsys
import math
from collections.abc import Iterable

from libreseg.labels import plain_name

Color = tuple[int, int, int]

_GOLDEN = 0.6180339887
_LEAST_DISTANCE, _LEAST_HUE_GAP = 150, 0.12
"""Between the colours of two classes that touch."""
_HUE_STEPS = (0, 1, -1, 2, -2, 3, -3, 4, -4, 5, -5, 6)
_NATURAL = {
    "sky": (92, 176, 255),
    "sea": (20, 110, 220),
    "water": (30, 140, 225),
    "river": (25, 150, 205),
    "grass": (140, 215, 60),
    "tree": (30, 160, 80),
    "vegetation": (30, 160, 80),
    "road": (135, 95, 205),
    "sand": (245, 205, 100),
    "dirt": (190, 130, 70),
    "ground": (120, 190, 80),
    "pavement": (175, 150, 190),
    "wall": (150, 175, 205),
    "floor": (185, 160, 215),
    "ceiling": (160, 215, 205),
    "building": (235, 165, 95),
    "person": (245, 60, 95),
    "car": (255, 220, 30),
}


def class_color(index: int, name: str) -> Color:
    """The colour that people expect for a few names; otherwise hues spread by the golden ratio."""
    natural = _NATURAL.get(plain_name(name).casefold())
    return natural or _rgb(0.08 + index * _GOLDEN, (0.55, 0.47, 0.63)[index % 3], 0.85)


def instance_color(base: Color, instance: int) -> Color:
    """The class's colour for instance 0, and related but distinct ones after it."""
    if not instance:
        return base
    hue, _, saturation = _hls(base)
    turn = (instance * _GOLDEN + 0.5) % 1 - 0.5
    return _rgb(hue + 0.26 * turn, (0.52, 0.68, 0.40)[instance % 3], max(saturation, 0.7))


def is_natural(name: str) -> bool:
    """Whether people expect its colour."""
    return plain_name(name).casefold() in _NATURAL


def apart_from(color: Color, others: Iterable[Color]) -> Color:
    """The colour, with its hue turned no more than it takes to tell it from the others."""
    others = list(others)
    hue, lightness, saturation = _hls(color)
    turned = [_rgb(hue + step / 12, lightness, max(saturation, 0.7)) if step else color for step in _HUE_STEPS]
    return max(turned, key=lambda one: min([1, *(_contrast(one, other) for other in others)]))


def distance(one: Color, other: Color) -> float:
    """With the channels weighted about as the eye does."""
    return math.sqrt(sum(weight * (a - b) ** 2 for weight, a, b in zip((2, 4, 3), one, other, strict=True)))


def _contrast(one: Color, other: Color) -> float:
    """From 1 up it is enough. A light and a dark green are far apart, but look alike as tints of a photo."""
    hue_gap = abs((_hls(one)[0] - _hls(other)[0] + 0.5) % 1 - 0.5)
    return min(distance(one, other) / _LEAST_DISTANCE, hue_gap / _LEAST_HUE_GAP)


def _hls(color: Color) -> tuple[float, float, float]:
    return colorsys.rgb_to_hls(*(channel / 255 for channel in color))


def _rgb(hue: float, lightness: float, saturation: float) -> Color:
    red, green, blue = (round(255 * channel) for channel in colorsys.hls_to_rgb(hue % 1, lightness, saturation))
    return red, green, blue
