"""COCO's compressed run-length masks."""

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
