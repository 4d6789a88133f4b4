"""A fixed colour for each class, and shades of it for the class's instances."""

import colorsys
import re

Color = tuple[int, int, int]

_GOLDEN = 0.6180339887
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
}


def class_color(index: int, name: str) -> Color:
    """The colour that people expect for a few names; otherwise hues spread by the golden ratio."""
    natural = _NATURAL.get(re.sub(r"(-other|-merged)+$", "", name.casefold()))
    return natural or _rgb(0.08 + index * _GOLDEN, (0.55, 0.47, 0.63)[index % 3], 0.85)


def instance_color(base: Color, instance: int) -> Color:
    """The class's colour for instance 0, and related but distinct ones after it."""
    if not instance:
        return base
    hue, _, saturation = colorsys.rgb_to_hls(*(channel / 255 for channel in base))
    turn = (instance * _GOLDEN + 0.5) % 1 - 0.5
    return _rgb(hue + 0.26 * turn, (0.52, 0.68, 0.40)[instance % 3], max(saturation, 0.7))


def _rgb(hue: float, lightness: float, saturation: float) -> Color:
    red, green, blue = (round(255 * channel) for channel in colorsys.hls_to_rgb(hue % 1, lightness, saturation))
    return red, green, blue
