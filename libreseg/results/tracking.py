"""Keeping an object's colour from one video frame to the next."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from libreseg.arrays import as_numpy
from libreseg.results.maps import PanopticMap

_GRID = 256
_LEAST_IOU = 0.1
_MEMORY_FRAMES = 15


@dataclass
class _Track:
    category: int
    instance: int
    mask: np.ndarray
    last_seen: int


def _iou(one: np.ndarray, other: np.ndarray) -> float:
    return int(np.count_nonzero(one & other)) / max(1, int(np.count_nonzero(one | other)))


class Tracker:
    """Gives each thing an `instance` number within its class: that of the recent segment it overlaps most."""

    def __init__(self) -> None:
        self._tracks: list[_Track] = []
        self._issued = Counter[int]()
        self._frame = 0

    def update(self, found: PanopticMap) -> None:
        self._frame += 1
        step = max(1, max(found.data.shape) // _GRID)
        grid = as_numpy(found.data[::step, ::step])
        things = [(segment, grid == segment["id"]) for segment in found.segments_info if segment["isthing"]]
        tracks = [t for t in self._tracks if self._frame - t.last_seen <= _MEMORY_FRAMES and t.mask.shape == grid.shape]
        pairs = [
            (_iou(mask, track.mask), segment, mask, track)
            for segment, mask in things
            for track in tracks
            if track.category == segment["category_id"]
        ]
        for iou, segment, mask, track in sorted(
            pairs, key=lambda pair: -pair[0] * 0.9 ** (self._frame - pair[3].last_seen)
        ):
            if iou >= _LEAST_IOU and "instance" not in segment and track.last_seen < self._frame:
                segment["instance"], track.mask, track.last_seen = track.instance, mask, self._frame
        for segment, mask in things:
            if "instance" not in segment:
                category = segment["category_id"]
                segment["instance"] = self._issued[category]
                self._issued[category] += 1
                tracks.append(_Track(category, segment["instance"], mask, self._frame))
        self._tracks = tracks
