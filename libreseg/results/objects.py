"""`result.masks` and `result.boxes`: a map's countable objects, as the YOLO libraries present them."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, Self

import numpy as np

from libreseg.arrays import as_numpy
from libreseg.formats.polygons import joined
from libreseg.formats.tracing import trace_each
from libreseg.results.maps import Segment, SegmentMap, corners_of
from libreseg.results.movable import Convert, Movable


class _Objects(Movable):
    """N objects. An index, a slice or a boolean array picks some, and a loop gives each alone."""

    def __init__(self, map: SegmentMap, segments: list[Segment]) -> None:
        self._map, self._segments = map, segments

    @property
    def orig_shape(self) -> tuple[int, int]:
        return self._map.shape

    def converted(self, convert: Convert) -> Self:
        return type(self)(self._map.converted(convert), self._segments)

    def __len__(self) -> int:
        return len(self._segments)

    def __getitem__(self, index: Any) -> Self:
        positions = np.arange(len(self))[as_numpy(index) if hasattr(index, "detach") else index]
        return type(self)(self._map, [self._segments[position] for position in np.atleast_1d(positions)])

    def __iter__(self) -> Iterator[Self]:
        return (self[position] for position in range(len(self)))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self)} objects>"


class Masks(_Objects):
    @cached_property
    def data(self) -> Any:
        """Boolean (N, H, W). It is built when it is first asked for."""
        return self._map.placed(self._map.stacked_masks(self._ids))

    @cached_property
    def xy(self) -> list[np.ndarray]:
        """Each mask as one polygon (K, 2) of x and y. Its further parts and its holes hang on bridges of no width."""
        traced = trace_each(self._map.patches(self._ids))
        return [joined([ring for part in parts for ring in part]).astype(np.float32) for parts in traced]

    @property
    def xyn(self) -> list[np.ndarray]:
        """The same as fractions of the image."""
        return [polygon / np.array(self.orig_shape[::-1], np.float32) for polygon in self.xy]

    @property
    def _ids(self) -> list[int]:
        return [segment["id"] for segment in self._segments]


class Boxes(_Objects):
    """Coordinates are float32 (N, 4), and those that end in n are fractions of the image."""

    @property
    def xyxy(self) -> Any:
        """Left, top, right and bottom."""
        return self._map.placed(corners_of(self._segments))

    @property
    def xywh(self) -> Any:
        """The centre's x and y, the width and the height."""
        starts, stops = np.hsplit(corners_of(self._segments), 2)
        return self._map.placed(np.hstack([(starts + stops) / 2, stops - starts]))

    @property
    def xyxyn(self) -> Any:
        return self.xyxy / self._image_size

    @property
    def xywhn(self) -> Any:
        return self.xywh / self._image_size

    @property
    def conf(self) -> Any:
        return self._map.placed(self._column("score"))

    @property
    def cls(self) -> Any:
        """Class indices, as float32."""
        return self._map.placed(self._column("category_id"))

    @property
    def is_track(self) -> bool:
        return bool(self._segments) and all("instance" in segment for segment in self._segments)

    @property
    def id(self) -> Any:
        """In a video, the tracks' numbers, as int64. Else None."""
        return self._map.placed(self._column("instance", np.int64)) if self.is_track else None

    @property
    def data(self) -> Any:
        """A row for each: `xyxy`, `id` in a video, `conf` and `cls`."""
        keys = ("instance", "score", "category_id") if self.is_track else ("score", "category_id")
        return self._map.placed(np.column_stack([corners_of(self._segments), *map(self._column, keys)]))

    @property
    def _image_size(self) -> Any:
        return self._map.placed(np.array(2 * self.orig_shape[::-1], np.float32))

    def _column(self, key: str, dtype: type = np.float32) -> np.ndarray:
        return np.array([segment[key] for segment in self._segments], dtype)
