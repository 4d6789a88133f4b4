"""Lettering with the font that ships in Pillow, which has only ASCII."""

import re
import unicodedata
from functools import lru_cache

from PIL import ImageFont

_LONGEST = 32
_UNDECOMPOSED = str.maketrans({"ß": "ss", "ø": "o", "Ø": "O", "æ": "ae", "œ": "oe", "ł": "l", "Ł": "L", "\u2019": "'"})


@lru_cache(maxsize=64)
def font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


def short_name(name: str) -> str:
    """A class's name on one line, without COCO's suffixes."""
    text = re.sub(r"(-other|-merged|-stuff)+$", "", " ".join(name.split()))
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST - 3]}..."


def caption(name: str, index: int) -> str:
    """A class's name for the overlay: without accents, or its index if it cannot be drawn."""
    letters = unicodedata.normalize("NFKD", short_name(name).translate(_UNDECOMPOSED))
    text = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return text if text and text.isascii() and text.isprintable() else f"class {index}"
