"""Where an image lies in the network's square inputs, and the way back."""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

from PIL import Image

from libreseg.inference.options import Fit
from libreseg.inference.resampling import Resize
from libreseg.runtimes.base import Window

ROWS, COLUMNS = AXES = (0, 1)
MOST_WINDOWS = 100
"""A thinner image than 100:1 is enlarged less, and padded, so that a sliver of pixels cannot cost hours."""
_OVERLAPS_PER_SIDE = 8


class TileLimits(NamedTuple):
    """The most pixels along a side of one of a decoder's tiles."""

    resized: int
    map: int


@dataclass(frozen=True)
class Geometry:
    """The image is resized to `resized_hw` and covered by a grid of square windows. Its map has `map_hw`."""

    map_hw: tuple[int, int]
    resized_hw: tuple[int, int]
    side: int
    overlap: int = 0
    """The least that neighbouring windows share, across which they are blended. With 0, as the authors have it, any
    overlap is averaged."""
    is_tiled: bool | None = None
    """Whether the image keeps its pixels' scale rather than being fitted, where that was a question."""

    @classmethod
    def tiled(
        cls, image_hw: tuple[int, int], side: int, scale: float, map_hw: tuple[int, int] | None = None
    ) -> "Geometry":
        """The image at a given scale, under as many blended windows as that takes."""
        scale = min(scale, max(1, MOST_WINDOWS * side / max(image_hw))) if min(image_hw) < side else scale
        height, width = (max(1, round(length * scale)) for length in image_hw)
        return cls(map_hw or image_hw, (height, width), side, side // _OVERLAPS_PER_SIDE)

    @classmethod
    def fitted(
        cls, image_hw: tuple[int, int], side: int, fit: Fit, map_hw: tuple[int, int] | None = None
    ) -> "Geometry":
        """The authors' geometry. The map has the image's size, unless `map_hw` says otherwise."""
        long, short = max(image_hw), min(image_hw)
        scale = side / long if fit == "pad" else min(side / short, MOST_WINDOWS * side / long)
        height, width = (max(1, round(length * scale)) for length in image_hw)
        return cls(map_hw or image_hw, (height, width), side)

    @property
    def long_axis(self) -> int:
        return COLUMNS if self.resized_hw[COLUMNS] >= self.resized_hw[ROWS] else ROWS

    def starts(self, axis: int) -> list[int]:
        """Where the windows begin along an axis: as few as cover it, evenly spread."""
        length = self.resized_hw[axis]
        count = math.ceil((length - self.overlap) / (self.side - self.overlap))
        if count <= 1:
            return [0]
        step = self.side - (count * self.side - length) / (count - 1)
        # The last start is stated outright: in floating point it can come out a pixel short.
        return [int(index * step) for index in range(count - 1)] + [length - self.side]

    @property
    def origins(self) -> list[tuple[int, int]]:
        """Each window's top and left, a line across the image at a time, moving along its long axis."""
        tops, lefts = self.starts(ROWS), self.starts(COLUMNS)
        if self.long_axis == ROWS:
            return list(itertools.product(tops, lefts))
        return [(top, left) for left, top in itertools.product(lefts, tops)]

    def windows(self, image: Image.Image) -> list[Window]:
        """In the order of `origins`."""
        height, width = self.resized_hw
        if self.overlap and image.size != (width, height):  # a resized copy could be larger than all else together
            return [Window(image, top, left, self.side, self.resized_hw) for top, left in self.origins]
        resized = image if image.size == (width, height) else image.resize((width, height), Image.Resampling.BILINEAR)
        return [Window(resized, top, left, self.side) for top, left in self.origins]

    def cells_to_window(self, stride: int, start: int = 0) -> Resize:
        """With the window's `start` along an axis, on to the resized image."""
        return Resize(self.side // stride, self.side, start)

    def covered(self, axis: int, start: int) -> range:
        """The map's pixels, along an axis, in the window that starts there."""
        length, scale = self.resized_hw[axis], self.map_hw[axis] / self.resized_hw[axis]
        return range(round(start * scale), round(min(start + self.side, length) * scale))

    def resized_to_map(self, axis: int) -> Resize:
        return Resize(self.resized_hw[axis], self.map_hw[axis])

    def spans(self, axis: int, limits: TileLimits) -> list[range]:
        """An axis of the map, cut evenly."""
        length = self.map_hw[axis]
        count = min(length, max(math.ceil(length / limits.map), math.ceil(self.resized_hw[axis] / limits.resized)))
        return [range(length * index // count, length * (index + 1) // count) for index in range(count)]
