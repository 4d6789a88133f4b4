"""Where an image lies in the network's square input, and the way back."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from libreseg.runtimes.base import Window

MOST_WINDOWS = 100
"""A thinner image than 100:1 is enlarged less, and padded, so that a sliver of pixels cannot cost hours."""

Stage = tuple[int, int]
"""One bilinear resize along an axis: the length before it, and after."""


@dataclass(frozen=True)
class Geometry:
    """Pairs are (rows, columns). The image is resized to `scaled`, then cut into squares of `side` at `origins`."""

    original: tuple[int, int]
    scaled: tuple[int, int]
    side: int
    origins: tuple[tuple[int, int], ...]

    @classmethod
    def of(cls, original: tuple[int, int], side: int, fit: str) -> "Geometry":
        """ "pad" fits the long side into one window; "windows" fits the short side and covers the long one."""
        long, short = max(original), min(original)
        scale = side / long if fit == "pad" else min(side / short, MOST_WINDOWS * side / long)
        rows, columns = (max(1, round(length * scale)) for length in original)
        length = max(rows, columns)
        count = math.ceil(length / side)
        step = side - (count * side - length) / (count - 1) if count > 1 else 0
        # The last start is stated outright: in floating point it can come out a pixel short.
        starts = [int(index * step) for index in range(count - 1)] + [length - side]
        return cls(original, (rows, columns), side, tuple((at, 0) if rows > columns else (0, at) for at in starts))

    def windows(self, image: Image.Image) -> list[Window]:
        size = self.scaled[::-1]
        resized = image if image.size == size else image.resize(size, Image.Resampling.BILINEAR)
        return [Window(resized, origin, self.side) for origin in self.origins]

    def to_image(self, axis: int) -> Stage:
        return self.scaled[axis], self.original[axis]

    def to_window(self, stride: int) -> Stage:
        return self.side // stride, self.side

    def spans(self, axis: int, most_scaled: int, most: int) -> list[tuple[int, int]]:
        """Cut an axis of the image into even spans of at most `most` pixels, and `most_scaled` once resized."""
        length = self.original[axis]
        count = min(length, max(math.ceil(length / most), math.ceil(self.scaled[axis] / most_scaled)))
        return [(length * index // count, length * (index + 1) // count) for index in range(count)]


@lru_cache(maxsize=512)
def resampling(span: tuple[int, int], stages: tuple[Stage, ...], device: torch.device) -> tuple[slice, Tensor]:
    """A chain of bilinear resizes (no corner alignment) as one matrix, for a span of the last one's output.

    Returns the part of the first one's input that the span depends on, and weights (span, that part).
    """
    index = np.arange(*span)[:, None]
    weight = np.ones(index.shape)
    for before, after in reversed(stages):
        position = np.maximum((index + 0.5) * before / after - 0.5, 0)
        low = position.astype(np.int64)
        index = np.hstack([low, np.minimum(low + 1, before - 1)])
        weight = np.hstack([weight * (1 - (position - low)), weight * (position - low)])
    first, stop = int(index.min()), int(index.max()) + 1
    matrix = np.zeros((len(index), stop - first), np.float32)
    np.add.at(matrix, (np.arange(len(index))[:, None], index - first), weight.astype(np.float32))
    return slice(first, stop), torch.from_numpy(matrix).to(device)


def enlarge(planes: Tensor, down: Tensor, across: Tensor) -> Tensor:
    """Apply `resampling`'s matrices (..., H, h) and (..., W, w) to planes (..., N, h, w)."""
    wide = (planes.flatten(-3, -2) @ across.mT).unflatten(-2, planes.shape[-3:-1])
    return down.unsqueeze(-3) @ wide


def first_largest(planes: Tensor) -> Tensor:
    """The argmax over N of planes (..., N, h, w), which it may overwrite."""
    if not planes.is_cpu:
        return planes.argmax(-3)
    # torch's own takes a pixel at a time on the CPU; these passes are all vectorised.
    rank = torch.arange(count := planes.shape[-3], dtype=planes.dtype)[:, None, None]
    return planes.lt_(planes.amax(-3, keepdim=True)).mul_(count).add_(rank).amin(-3).long()
