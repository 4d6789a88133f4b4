"""Where an image lies in the network's square input, and the way back."""

import math
from collections.abc import Iterator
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

    def resize(self, image: Image.Image) -> Image.Image:
        size = self.scaled[::-1]
        return image if image.size == size else image.resize(size, Image.Resampling.BILINEAR)

    def windows(self, resized: Image.Image) -> Iterator[Window]:
        """The network's inputs, padded right and below with black."""
        content = (min(self.side, self.scaled[0]), min(self.side, self.scaled[1]))
        source = resized.convert("RGBX")
        for top, left in self.origins:
            pixels = np.zeros((self.side, self.side, 4), np.uint8)
            canvas = Image.frombuffer("RGBX", (self.side, self.side), pixels, "raw", "RGBX", 0, 1)
            canvas.readonly = 0  # paste straight into the array, which unlike np.asarray releases the GIL
            canvas.paste(source, (-left, -top))
            yield Window(pixels, content)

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
    """Apply `resampling`'s matrices to planes (N, h, w)."""
    return torch.bmm(down.expand(len(planes), -1, -1), planes @ across.T)


def first_largest(planes: Tensor) -> Tensor:
    """`planes.argmax(0)` for finite planes (N, h, w), which it overwrites."""
    if planes.device.type != "cpu":
        return planes.argmax(0)
    # torch's own takes a pixel at a time on the CPU; these passes are all vectorised.
    rank = torch.arange(len(planes), dtype=planes.dtype)[:, None, None]
    return planes.ne_(planes.amax(0)).mul_(len(planes)).add_(rank).amin(0).long()
