"""A mask that is kept only where it may be set, so that its size is the object's and not the image's."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Patch(NamedTuple):
    top: int
    left: int
    mask: np.ndarray
    """Boolean."""

    @property
    def bottom(self) -> int:
        return self.top + self.mask.shape[0]

    @property
    def right(self) -> int:
        return self.left + self.mask.shape[1]

    @property
    def place(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    @property
    def area(self) -> int:
        return int(np.count_nonzero(self.mask))

    @property
    def box(self) -> list[int]:
        """x, y, width and height."""
        return [self.left, self.top, self.right - self.left, self.bottom - self.top]

    def trimmed(self) -> "Patch":
        """Without its empty margins."""
        rows, columns = np.flatnonzero(self.mask.any(1)), np.flatnonzero(self.mask.any(0))
        if not len(rows):
            return EMPTY
        mask = self.mask[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        return Patch(self.top + int(rows[0]), self.left + int(columns[0]), mask.copy())

    def within(self, rows: slice, columns: slice) -> "Patch":
        """The part that lies in those rows and columns of the image."""
        top, bottom = max(self.top, rows.start), min(self.bottom, rows.stop)
        left, right = max(self.left, columns.start), min(self.right, columns.stop)
        if top >= bottom or left >= right:
            return EMPTY
        return Patch(top, left, self.mask[top - self.top : bottom - self.top, left - self.left : right - self.left])

    def thinned(self, step: int) -> "Patch":
        """As it is in `image[::step, ::step]`."""
        skipped_rows, skipped_columns = -self.top % step, -self.left % step
        mask = self.mask[skipped_rows::step, skipped_columns::step].copy()
        return Patch((self.top + skipped_rows) // step, (self.left + skipped_columns) // step, mask)

    def iou(self, other: "Patch") -> float:
        own_part = self.within(*other.place)
        if not own_part.mask.size:
            return 0.0
        shared = int(np.count_nonzero(own_part.mask & other.within(*self.place).mask))
        return shared / max(1, self.area + other.area - shared)

    def on_image(self, hw: tuple[int, int]) -> np.ndarray:
        """Boolean (H, W)."""
        whole = np.zeros(hw, bool)
        whole[self.place] = self.mask
        return whole


EMPTY = Patch(0, 0, np.zeros((0, 0), bool))


class PackedPatch(NamedTuple):
    """A patch at eight pixels to a byte."""

    top: int
    left: int
    width: int
    bits: np.ndarray

    @classmethod
    def of(cls, patch: Patch) -> "PackedPatch":
        return cls(patch.top, patch.left, patch.mask.shape[1], np.packbits(patch.mask, 1))

    @property
    def place(self) -> tuple[slice, slice]:
        return slice(self.top, self.top + len(self.bits)), slice(self.left, self.left + self.width)

    @property
    def box(self) -> list[int]:
        return [self.left, self.top, self.width, len(self.bits)]

    def unpacked(self) -> Patch:
        return Patch(self.top, self.left, np.unpackbits(self.bits, 1, self.width).view(bool))


def mask_patch(mask: np.ndarray) -> Patch:
    """Of a whole image's mask."""
    return Patch(0, 0, mask).trimmed()


def union(patches: Sequence[Patch]) -> Patch:
    patches = [patch for patch in patches if patch.mask.size]
    if len(patches) <= 1:
        return patches[0] if patches else EMPTY
    top, left = min(patch.top for patch in patches), min(patch.left for patch in patches)
    bottom, right = max(patch.bottom for patch in patches), max(patch.right for patch in patches)
    whole = Patch(top, left, np.zeros((bottom - top, right - left), bool))
    for patch in patches:
        whole.within(*patch.place).mask[patch.mask] = True
    return whole


def patches_by_value(values: np.ndarray) -> dict[int, Patch]:
    """Each value's pixels, in the values' order. One pass finds all their boxes, however many there are."""
    begins = np.ones(values.shape, bool)
    begins[:, 1:] = values[:, 1:] != values[:, :-1]
    starts = np.flatnonzero(begins)
    rows, lefts = np.divmod(starts, values.shape[1])
    rights = lefts + np.diff(starts, append=values.size)

    by_value = np.argsort(values[begins], kind="stable")
    distinct, firsts = np.unique(values[begins][by_value], return_index=True)
    patches = {}
    for value, runs in zip(distinct.tolist(), np.split(by_value, firsts[1:]), strict=True):
        top, bottom = int(rows[runs[0]]), int(rows[runs[-1]]) + 1
        left, right = int(lefts[runs].min()), int(rights[runs].max())
        patches[value] = Patch(top, left, values[top:bottom, left:right] == value)
    return patches
