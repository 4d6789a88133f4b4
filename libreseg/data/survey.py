"""What a set of mask files holds, for deciding how to read them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from libreseg.arrays import areas
from libreseg.errors import DataError
from libreseg.files import stamp
from libreseg.formats.masks import read_mask
from libreseg.parallel import THREADS, ordered_map

_DARK, _BRIGHT = 32, 224
_FLAT_STEP = 8


class MaskFile(NamedTuple):
    path: Path
    page: int = 0

    def __str__(self) -> str:
        return str(self.path)


class _FileFacts(NamedTuple):
    pixels: dict[int, int]
    is_white_first: bool = False
    is_lossy: bool = False
    flat_greys: int = 0


@dataclass
class MaskSurvey:
    file_count: int = 0
    pixels: Counter[int] = field(default_factory=Counter)
    """By stored value; in a white-first palette, by brightness."""
    files_with_1: list[Path] = field(default_factory=list)
    files_with_255: list[Path] = field(default_factory=list)
    white_first_files: list[Path] = field(default_factory=list)
    has_lossy_files: bool = False
    flat_greys: int = 0
    """Pixels that are neither dark nor bright, and are much like their neighbours."""

    @property
    def shows_object_on_black(self) -> bool:
        """Whether they have two classes that were drawn to be seen, rather than indices."""
        is_two_tone = len(self.pixels) == 2 and min(self.pixels) == 0 and max(self.pixels) >= _DARK
        return is_two_tone or self.is_soft or bool(self.white_first_files)

    @property
    def is_soft(self) -> bool:
        """Whether they are black and white with greys only along the edges, from anti-aliasing or from JPEG."""
        greys = sum(count for value, count in self.pixels.items() if _DARK <= value < _BRIGHT)
        reaches_white = _BRIGHT <= max(self.pixels, default=0) <= 255
        has_blends = self.has_lossy_files or (len(self.pixels) > 3 and greys > 0)
        greys_are_edges = 4 * self.flat_greys <= greys
        return reaches_white and has_blends and greys_are_edges


def survey_masks(files: Sequence[MaskFile]) -> MaskSurvey:
    survey = MaskSurvey(len(files))
    all_facts = ordered_map(lambda file: _facts(file, stamp(file.path)), files, 2 * THREADS)
    for file, facts in zip(files, all_facts, strict=True):
        survey.pixels.update(facts.pixels)
        survey.has_lossy_files |= facts.is_lossy
        survey.flat_greys += facts.flat_greys
        if 1 in facts.pixels:
            survey.files_with_1.append(file.path)
        if 255 in facts.pixels:
            survey.files_with_255.append(file.path)
        if facts.is_white_first:
            survey.white_first_files.append(file.path)
    return survey


@lru_cache(maxsize=2**16)
def _facts(file: MaskFile, file_stamp: str) -> _FileFacts:
    """Remembered, since each split of a dataset surveys them all."""
    try:
        mask = read_mask(*file)
    except DataError:  # it is reported when it is read for its labels
        return _FileFacts({})
    values = mask.brightness() if mask.is_white_first else mask.values
    pixels = areas(values)
    has_greys = values.dtype == np.uint8 and any(_DARK <= value < _BRIGHT for value in pixels)
    return _FileFacts(pixels, mask.is_white_first, mask.is_lossy, _count_flat_greys(values) if has_greys else 0)


def _count_flat_greys(values: np.ndarray) -> int:
    padded = np.pad(values.astype(np.int16), ((0, 1), (0, 1)), "edge")
    own, below, right = padded[:-1, :-1], padded[1:, :-1], padded[:-1, 1:]
    is_flat = (abs(own - below) <= _FLAT_STEP) & (abs(own - right) <= _FLAT_STEP)
    return int(np.count_nonzero(is_flat & (own >= _DARK) & (own < _BRIGHT)))
