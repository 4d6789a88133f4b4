"""Helpers for maps that may be NumPy arrays or tensors. They do not import torch."""

from typing import Any

import numpy as np


def as_numpy(values: Any) -> np.ndarray:
    return values.detach().cpu().numpy() if hasattr(values, "detach") else np.asarray(values)


def runs(*maps: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """The stretches, in reading order, over which no map changes: their lengths, and each map's value there.

    Segments are large, so counting stretches is far quicker than counting pixels.
    """
    flat = [values.reshape(-1) for values in maps]
    changes = np.ones(flat[0].size, bool)
    np.not_equal(flat[0][1:], flat[0][:-1], out=changes[1:])
    for values in flat[1:]:
        changes[1:] |= values[1:] != values[:-1]
    starts = np.flatnonzero(changes)
    return np.diff(starts, append=flat[0].size), [values[starts] for values in flat]


def areas(values: np.ndarray) -> dict[int, int]:
    """The pixel count of each value that occurs, in the values' order."""
    lengths, (found,) = runs(values)
    return totals(found, lengths)


def totals(values: np.ndarray, lengths: np.ndarray) -> dict[int, int]:
    """The summed lengths of each value's stretches, in the values' order."""
    distinct, which = np.unique(values, return_inverse=True)
    return dict(zip(distinct.tolist(), np.bincount(which, lengths).astype(np.int64).tolist(), strict=True))
