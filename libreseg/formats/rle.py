"""COCO's compressed run-length masks."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from libreseg.arrays import run_lengths


def encode_rle(mask: np.ndarray) -> dict[str, Any]:
    """A boolean (H, W) mask as pycocotools encodes it, with `counts` as text."""
    runs = run_lengths(mask.T)
    counts = runs.lengths.tolist()
    if mask[0, 0]:
        counts.insert(0, 0)  # the first count is always of background
    differences = [count - counts[index - 2] if index > 2 else count for index, count in enumerate(counts)]
    return {"size": list(mask.shape), "counts": "".join(map(_encode_number, differences))}


def _encode_number(number: int) -> str:
    """Five bits a character, low ones first, as a signed number. A sixth bit says that more follow."""
    characters = []
    more = True
    while more:
        bits, number = number & 31, number >> 5
        more = number != (-1 if bits & 16 else 0)
        characters.append(chr(48 + bits + 32 * more))
    return "".join(characters)


def decode_rle(rle: Mapping[str, Any]) -> np.ndarray:
    """Boolean (H, W), from compressed counts or a list of them. Raises ValueError unless they fill it exactly."""
    height, width = rle["size"]
    counts = rle["counts"]
    if isinstance(counts, str | bytes):
        counts = _decode_counts(counts.encode() if isinstance(counts, str) else counts)
    if min(counts, default=0) < 0 or sum(counts) != height * width:
        raise ValueError(f"a run-length mask does not fill its {width}x{height} pixels")
    return (np.arange(len(counts)) % 2 == 1).repeat(counts).reshape(width, height).T


def _decode_counts(text: bytes) -> list[int]:
    """pycocotools' own decoder trusts the counts, and so can write past its memory."""
    counts: list[int] = []
    number = shift = 0
    for character in text:
        bits = character - 48
        number |= (bits & 31) << shift
        shift += 5
        if not bits & 32:
            number -= (1 << shift) if bits & 16 else 0
            counts.append(number + (counts[-2] if len(counts) > 2 else 0))
            number = shift = 0
        elif shift > 64:
            raise ValueError("a run-length mask is damaged")
    return counts
