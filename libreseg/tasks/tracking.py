"""Following the countable objects from one video frame to the next."""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

from libreseg.formats.patches import Patch
from libreseg.results.maps import Segment, SegmentMap

_GRID = 256
_LEAST_IOU = 0.1
_MEMORY_FRAMES = 15
_FADING = 0.9  # of a track's claim, with each frame since it was seen


@dataclass
class _Track:
    category: int
    number: int
    mask: Patch
    last_seen: int


class _Thing(NamedTuple):
    segment: Segment
    mask: Patch


class _Candidate(NamedTuple):
    claim: float
    thing: _Thing
    track: _Track


class ThingTracker:
    """Gives each object an `instance` number: that of the recent one of its class that it overlaps most."""

    def __init__(self) -> None:
        self._tracks: list[_Track] = []
        self._numbers = itertools.count(1)
        self._frame = 0
        self._shape = (0, 0)

    def update(self, map: SegmentMap) -> None:
        self._frame += 1
        is_same_size, self._shape = map.shape == self._shape, map.shape
        self._tracks = [
            track for track in self._tracks if is_same_size and self._frame - track.last_seen <= _MEMORY_FRAMES
        ]

        step = max(1, max(map.shape) // _GRID)
        patches = map.patches(segment["id"] for segment in map.objects)
        things = [_Thing(segment, patch.thinned(step)) for segment, patch in zip(map.objects, patches, strict=True)]
        for _, thing, track in sorted(self._candidates(things), key=lambda candidate: -candidate.claim):
            if "instance" not in thing.segment and track.last_seen < self._frame:
                thing.segment["instance"] = track.number
                track.mask, track.last_seen = thing.mask, self._frame
        for segment, mask in things:
            if "instance" not in segment:
                segment["instance"] = next(self._numbers)
                self._tracks.append(_Track(segment["category_id"], segment["instance"], mask, self._frame))

    def _candidates(self, things: list[_Thing]) -> list[_Candidate]:
        return [
            _Candidate(iou * _FADING ** (self._frame - track.last_seen), thing, track)
            for thing in things
            for track in self._tracks
            if track.category == thing.segment["category_id"] and (iou := thing.mask.iou(track.mask)) >= _LEAST_IOU
        ]
