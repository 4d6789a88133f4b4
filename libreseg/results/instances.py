"""The instance task's map: masks that may overlap, each kept as the bits of its own box."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from libreseg.arrays import Array, placed_like
from libreseg.formats.patches import PackedPatch, Patch
from libreseg.results.maps import Segment, SegmentMap
from libreseg.results.movable import Convert


class Detection(NamedTuple):
    category_id: int
    score: float
    area: int
    mask: PackedPatch
    """Trimmed to its box."""

    @classmethod
    def of(cls, category_id: int, score: float, patch: Patch) -> "Detection":
        return cls(category_id, score, patch.area, PackedPatch.of(patch))


class InstanceMap(SegmentMap):
    """Its ids count from the likeliest. `data` is built when asked for: where masks overlap, the smaller shows."""

    def __init__(self, shape: tuple[int, int], detections: Sequence[Detection], example: "Array | None" = None) -> None:
        """Its arrays will be of the kind of `example`, and on its device. By default, they are NumPy's."""
        self._shape = shape
        self._example = np.empty(0) if example is None else example
        self._masks = {id: detection.mask for id, detection in enumerate(detections, 1)}
        self.segments_info = [_segment_info(id, detection) for id, detection in enumerate(detections, 1)]

    @property
    def data(self) -> Any:
        ids = np.zeros(self._shape, np.int32)
        in_painting_order = sorted(self.segments_info, key=lambda segment: (-segment["area"], segment["score"]))
        for segment in in_painting_order:
            patch = self._masks[segment["id"]].unpacked()
            ids[patch.place][patch.mask] = segment["id"]
        return self.placed(ids)

    @property
    def shape(self) -> tuple[int, int]:
        return self._shape

    def patches(self, ids: Iterable[int]) -> Iterator[Patch]:
        return (self._masks[id if id in self._masks else self.segment(id)["id"]].unpacked() for id in ids)

    def placed(self, values: np.ndarray) -> Any:
        return placed_like(values, self._example)

    def converted(self, convert: Convert) -> Self:
        other = copy.copy(self)
        other._example = convert(self._example)
        return other

    def pack(self) -> None:
        self._example = self.cpu()._example

    def with_segments(self, segments: Iterable[Mapping[str, Any]]) -> Self:
        """A copy with other entries, for some of its ids."""
        other = copy.copy(self)
        other.segments_info = list(map(dict, segments))
        return other


def _segment_info(id: int, detection: Detection) -> Segment:
    return {
        "id": id,
        "category_id": detection.category_id,
        "isthing": True,
        "score": detection.score,
        "area": detection.area,
        "bbox": detection.mask.box,
    }
