"""Helpers for maps that may be NumPy arrays or tensors. They do not import torch."""

from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

Array: TypeAlias = "Tensor | np.ndarray"


class RunLengths(NamedTuple):
    """The stretches, in reading order, over which none of some maps changes."""

    lengths: np.ndarray
    values: list[np.ndarray]
    """For each map, its value in each stretch."""


def as_numpy(values: Any) -> np.ndarray:
    return values.detach().cpu().numpy() if hasattr(values, "detach") else np.asarray(values)


def run_lengths(*maps: np.ndarray) -> RunLengths:
    """Segments are large, so counting stretches is far quicker than counting pixels."""
    flat = [values.reshape(-1) for values in maps]
    changes = np.ones(flat[0].size, bool)
    np.not_equal(flat[0][1:], flat[0][:-1], out=changes[1:])
    for values in flat[1:]:
        changes[1:] |= values[1:] != values[:-1]
    starts = np.flatnonzero(changes)
    return RunLengths(np.diff(starts, append=flat[0].size), [values[starts] for values in flat])


def areas(values: np.ndarray) -> dict[int, int]:
    """The pixel count of each value that occurs, in the values' order."""
    runs = run_lengths(values)
    return total_lengths(runs.values[0], runs.lengths)


def total_lengths(values: np.ndarray, lengths: np.ndarray) -> dict[int, int]:
    """The summed lengths of each value's stretches, in the values' order."""
    distinct, position = np.unique(values, return_inverse=True)
    totals = np.bincount(position, lengths).astype(np.int64)
    return dict(zip(distinct.tolist(), totals.tolist(), strict=True))


@cache
def reuse_freed_memory() -> None:
    """glibc hands large blocks back to the system and faults them in again, which costs a tenth of a CPU's pass. It
    keeps those that are smaller than one that it has seen freed, up to 32 MB. This block is never touched."""
    np.empty(31 * 2**20, np.uint8)


def round_up(number: int, multiple: int) -> int:
    return (number + multiple - 1) // multiple * multiple


def placed_like(values: np.ndarray, example: Array) -> Any:
    """As they are beside a NumPy array, and as a tensor on its device beside a tensor."""
    if isinstance(example, np.ndarray):
        return values
    import torch

    return torch.from_numpy(values).to(example.device)
