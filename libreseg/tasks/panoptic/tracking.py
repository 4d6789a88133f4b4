"""Keeping an object's colour from one video frame to the next."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from libreseg.arrays import as_numpy
from libreseg.results.maps import PanopticMap

_GRID = 256
_LEAST_IOU = 0.1
_MEMORY_FRAMES = 15
_FADING = 0.9  # of a track's claim, with each frame since it was seen


@dataclass
class _Track:
    category: int
    instance: int
    mask: np.ndarray
    last_seen: int


class _Thing(NamedTuple):
    segment: dict[str, Any]
    mask: np.ndarray


class _Candidate(NamedTuple):
    claim: float
    thing: _Thing
    track: _Track


class ThingTracker:
    """Gives each thing an `instance` number within its class: that of the recent segment it overlaps most."""

    def __init__(self) -> None:
        self._tracks: list[_Track] = []
        self._issued = Counter[int]()
        self._frame = 0

    def update(self, map: PanopticMap) -> None:
        self._frame += 1
        step = max(1, max(map.shape) // _GRID)
        grid = as_numpy(map.data[::step, ::step])
        things = [_Thing(segment, grid == segment["id"]) for segment in map.segments_info if segment["isthing"]]
        self._tracks = [
            track
            for track in self._tracks
            if self._frame - track.last_seen <= _MEMORY_FRAMES and track.mask.shape == grid.shape
        ]
        for _, thing, track in sorted(self._candidates(things), key=lambda candidate: -candidate.claim):
            if "instance" not in thing.segment and track.last_seen < self._frame:
                thing.segment["instance"] = track.instance
                track.mask, track.last_seen = thing.mask, self._frame
        for thing in things:
            if "instance" not in thing.segment:
                self._start_track(thing)

    def _candidates(self, things: list[_Thing]) -> list[_Candidate]:
        return [
            _Candidate(iou * _FADING ** (self._frame - track.last_seen), thing, track)
            for thing in things
            for track in self._tracks
            if track.category == thing.segment["category_id"] and (iou := _iou(thing.mask, track.mask)) >= _LEAST_IOU
        ]

    def _start_track(self, thing: _Thing) -> None:
        category = thing.segment["category_id"]
        thing.segment["instance"] = self._issued[category]
        self._tracks.append(_Track(category, self._issued[category], thing.mask, self._frame))
        self._issued[category] += 1


def _iou(one: np.ndarray, other: np.ndarray) -> float:
    return int(np.count_nonzero(one & other)) / max(1, int(np.count_nonzero(one | other)))
