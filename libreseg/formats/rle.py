"""COCO's compressed run-length masks."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from libreseg.formats.patches import EMPTY, Patch


def encode_rle(patch: Patch, hw: tuple[int, int]) -> dict[str, Any]:
    """A mask in an image of that size, as pycocotools encodes it, with `counts` as text."""
    from pycocotools import mask as coco_masks

    height, width = hw
    changes = np.flatnonzero(np.diff(patch.mask, axis=0, prepend=False, append=False))
    rows, columns = np.divmod(changes, max(1, patch.mask.shape[1]))
    # A run that goes on from the foot of a column to the head of the next gives one place twice, and is no change.
    places, uses = np.unique((columns + patch.left) * height + rows + patch.top, return_counts=True)
    places = places[(uses == 1) & (places < height * width)]
    counts = np.diff(places, prepend=0, append=height * width).tolist()
    encoded = coco_masks.frPyObjects({"size": [height, width], "counts": counts}, height, width)
    return {"size": [height, width], "counts": encoded["counts"].decode()}


def decode_rle(rle: Mapping[str, Any]) -> Patch:
    """From compressed counts or a list of them. Raises ValueError unless they fill the image exactly."""
    height, width = rle["size"]
    counts = rle["counts"]
    if isinstance(counts, str | bytes):
        counts = _decode_counts(counts.encode() if isinstance(counts, str) else counts)
    if min(counts, default=0) < 0 or sum(counts) != height * width:
        raise ValueError(f"a run-length mask does not fill its {width}x{height} pixels")
    if len(counts) < 2:
        return EMPTY
    # Only the columns between the first run of background and the last are built.
    counts = np.array(counts, np.int64)
    left, counts[0] = divmod(int(counts[0]), max(1, height))
    if len(counts) % 2:
        counts[-1] %= max(1, height)
    columns = (np.arange(len(counts)) % 2 == 1).repeat(counts)
    return Patch(0, left, columns.reshape(-1, height).T).trimmed()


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
