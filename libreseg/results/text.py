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


def caption(name: str, index: int) -> str:
    """A class's name for a picture: without accents or COCO's suffixes, or its index if it cannot be drawn."""
    letters = unicodedata.normalize("NFKD", " ".join(name.split()).translate(_UNDECOMPOSED))
    text = re.sub(r"(-other|-merged|-stuff)+$", "", "".join(c for c in letters if not unicodedata.combining(c)))
    if not (text and text.isascii() and text.isprintable()):
        return f"class {index}"
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST - 3]}..."
