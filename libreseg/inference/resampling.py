"""The tensor work that decoders share: bilinear resizing a tile at a time, as matrix products, and a quick argmax."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


class Resize(NamedTuple):
    """One bilinear resize along an axis, without corner alignment."""

    before: int
    after: int
    start: int = 0
    """Where its output begins in the next one's input. Beyond its ends, it repeats them."""


class Resampling(NamedTuple):
    """How a span of the output follows from a span of the input, along one axis."""

    output: slice
    input: slice
    weights: Tensor
    """(output length, input length)"""
    is_identity: bool = False


@lru_cache(maxsize=512)
def resampling(span: range, resizes: tuple[Resize, ...], device: torch.device) -> Resampling:
    """A chain of resizes as one matrix, for a span of the last one's output."""
    if all(before == after and not start for before, after, start in resizes):
        same = slice(span.start, span.stop)
        return Resampling(same, same, torch.eye(len(span), device=device), is_identity=True)
    sources = np.arange(span.start, span.stop)[:, None]
    weights = np.ones(sources.shape)
    for before, after, start in reversed(resizes):
        sources = np.clip(sources - start, 0, after - 1)
        position = np.maximum((sources + 0.5) * before / after - 0.5, 0)
        low = position.astype(np.int64)
        fraction = position - low
        sources = np.hstack([low, np.minimum(low + 1, before - 1)])
        weights = np.hstack([weights * (1 - fraction), weights * fraction])
    first, stop = int(sources.min()), int(sources.max()) + 1
    matrix = np.zeros((len(span), stop - first), np.float32)
    np.add.at(matrix, (np.arange(len(span))[:, None], sources - first), weights.astype(np.float32))
    return Resampling(slice(span.start, span.stop), slice(first, stop), torch.from_numpy(matrix).to(device))


def resample(planes: Tensor, row_weights: Tensor, column_weights: Tensor) -> Tensor:
    """Planes (..., N, h, w) through matrices (..., H, h) and (..., W, w), to (..., N, H, W)."""
    widened = (planes.flatten(-3, -2) @ column_weights.mT).unflatten(-2, planes.shape[-3:-1])
    return row_weights.unsqueeze(-3) @ widened


def resampled(planes: Tensor, rows: Resampling, columns: Resampling) -> Tensor:
    """A tile's planes (N, h, w) as new ones."""
    return (
        planes.clone() if rows.is_identity and columns.is_identity else resample(planes, rows.weights, columns.weights)
    )


def argmax_(planes: Tensor) -> Tensor:
    """The first largest over N of planes (..., N, h, w), which it may overwrite."""
    if not planes.is_cpu:
        return planes.argmax(-3)
    # torch's own takes a pixel at a time on the CPU; these passes are all vectorised.
    count = planes.shape[-3]
    indices = torch.arange(count, dtype=planes.dtype)[:, None, None]
    loses = planes.lt_(planes.amax(-3, keepdim=True))
    return loses.mul_(count).add_(indices).amin(-3).long()


def look_up(table: Tensor, indices: Tensor) -> Tensor:
    """`table[indices]`, as quickly as `Tensor.take`, which MPS lacks."""
    return table.index_select(0, indices.reshape(-1)).view(indices.shape)
