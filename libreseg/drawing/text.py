"""Lettering in DejaVu Sans, which ships in matplotlib and has Latin, Greek and Cyrillic."""

import importlib.util
import unicodedata
from functools import cache, lru_cache
from pathlib import Path

from PIL import ImageFont

from libreseg.labels import plain_name

_LONGEST = 32
_RIGHT_TO_LEFT = ("R", "AL")


@lru_cache(maxsize=64)
def font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(_font_file(), size)


def caption(name: str, index: int) -> str:
    """A class's name on one short line, or its index if the name cannot be drawn."""
    text = unicodedata.normalize("NFC", plain_name(name))
    text = text if len(text) <= _LONGEST else f"{text[: _LONGEST - 3]}..."
    return text if text and all(map(can_draw, text)) else f"class {index}"


def can_draw(letter: str) -> bool:
    if letter.isascii():
        return letter.isprintable()
    return ord(letter) in _font_letters() and unicodedata.bidirectional(letter) not in _RIGHT_TO_LEFT


@cache
def _font_file() -> str:
    """Found without importing matplotlib, which takes longer than a hundred overlays."""
    package = importlib.util.find_spec("matplotlib")
    assert package and package.origin
    return str(Path(package.origin).parent / "mpl-data" / "fonts" / "ttf" / "DejaVuSans.ttf")


@cache
def _font_letters() -> frozenset[int]:
    from matplotlib.ft2font import FT2Font

    return frozenset(FT2Font(_font_file()).get_charmap())
