"""The maps that a Result holds. Each knows its own shape, regions and summary."""

import copy
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from libreseg.arrays import Array, areas, as_numpy, placed_like
from libreseg.drawing.overlay import Region
from libreseg.errors import UsageError, preview
from libreseg.formats.patches import Patch, mask_patch
from libreseg.formats.rle import encode_rle
from libreseg.results.movable import Convert, Movable
from libreseg.results.packing import PackedValues

Segment = dict[str, Any]


class Map(Movable):
    """A value for each pixel of the upright image. It compares, indexes and converts as its `data` does."""

    summary_key: ClassVar[str]
    """What the command line's JSON calls the list of `summary`."""

    @property
    @abstractmethod
    def data(self) -> Any:
        """int32 (H, W): a tensor, or a NumPy array after `numpy()`."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """Height and width."""

    @abstractmethod
    def regions(self) -> list[Region]:
        """What there is to draw, in the order of `summary`."""

    @abstractmethod
    def patches(self, ids: Iterable[int]) -> Iterator[Patch]:
        """The masks of the regions with those values."""

    @abstractmethod
    def summary(self) -> list[dict[str, Any]]:
        """A dict per region, with at least `category_id` and `area`."""

    @abstractmethod
    def class_map(self, ignore_index: int) -> "SemanticMask":
        """Each pixel's class, or `ignore_index`."""

    @abstractmethod
    def placed(self, values: np.ndarray) -> Any:
        """As the kind of array that `data` is, on its device."""

    def pack(self) -> None:
        """Take as little memory as it can from now on."""

    @property
    def orig_shape(self) -> tuple[int, int]:
        return self.shape

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        values = as_numpy(self.data)
        return values.astype(dtype or values.dtype, copy=bool(copy))

    def __getitem__(self, index: Any) -> Any:
        return self.data[index]

    def __eq__(self, other: object) -> Any:
        return self.data == self._operand(other)

    def __ne__(self, other: object) -> Any:
        return self.data != self._operand(other)

    def __lt__(self, other: object) -> Any:
        return self.data < self._operand(other)

    def __le__(self, other: object) -> Any:
        return self.data <= self._operand(other)

    def __gt__(self, other: object) -> Any:
        return self.data > self._operand(other)

    def __ge__(self, other: object) -> Any:
        return self.data >= self._operand(other)

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        height, width = self.shape
        return f"<{type(self).__name__} {width}x{height}, {len(self.regions())} regions>"

    def _operand(self, other: object) -> object:
        if isinstance(other, str):
            raise UsageError(f"A map holds numbers. For the pixels of {other!r}, use result.mask({other!r}).")
        return self.placed(np.array(other)) if isinstance(other, Map | np.ndarray) else other


class DenseMap(Map):
    """One that is stored as its `data`."""

    def __init__(self, data: Array) -> None:
        self._data: Array | PackedValues = data

    @property
    def data(self) -> Any:
        return self._data.unpacked() if isinstance(self._data, PackedValues) else self._data

    @property
    def shape(self) -> tuple[int, int]:
        height, width = self._data.shape
        return height, width

    def patches(self, ids: Iterable[int]) -> Iterator[Patch]:
        values = as_numpy(self.data)
        return (mask_patch(values == id) for id in ids)

    def placed(self, values: np.ndarray) -> Any:
        return placed_like(values, self.data)

    def converted(self, convert: Convert) -> Self:
        other = copy.copy(self)
        other._data = convert(self.data)
        return other

    def pack(self) -> None:
        if not isinstance(self._data, PackedValues):
            self._data = PackedValues(self._data)


class Things(NamedTuple):
    """A map's N countable objects as NumPy arrays, under the names that supervision's Detections takes."""

    xyxy: np.ndarray
    """float32 (N, 4): left, top, right and bottom, in the image's pixels."""
    mask: np.ndarray
    """Boolean (N, H, W)."""
    class_id: np.ndarray
    confidence: np.ndarray


class SegmentMap(Map):
    """One whose `data` holds segment ids from 1, and 0 for void."""

    summary_key = "segments_info"
    segments_info: list[Segment]
    """Dicts of `id`, `category_id`, `isthing`, `score`, `area` and `bbox` (x, y, width, height)."""

    @property
    def segment_ids(self) -> list[int]:
        return sorted(segment["id"] for segment in self.segments_info)

    @property
    def objects(self) -> list[Segment]:
        """The entries of `segments_info` that are countable."""
        return [segment for segment in self.segments_info if segment["isthing"]]

    def segment(self, id: int) -> Segment:
        """The entry of `segments_info` with that `id`."""
        for segment in self.segments_info:
            if segment["id"] == id:
                return segment
        raise UsageError(f"There is no segment {id!r}. The ids are [{preview(self.segment_ids, 20)}].")

    def segment_mask(self, id: int) -> Any:
        """Boolean (H, W): the pixels of the segment with that `id`. An unknown one raises."""
        return self.placed(self.stacked_masks([id])[0])

    def stacked_masks(self, ids: list[int]) -> np.ndarray:
        """Boolean (N, H, W), for those `ids`."""
        masks = np.zeros((len(ids), *self.shape), bool)
        for mask, patch in zip(masks, self.patches(ids), strict=True):
            mask[patch.place] = patch.mask
        return masks

    def rle(self, id: int) -> dict[str, Any]:
        """The segment with that `id` as a compressed COCO run-length mask."""
        return encode_rle(next(self.patches([id])), self.shape)

    def things(self) -> Things:
        """The countable objects, in the order of `segments_info`."""
        objects = self.objects
        return Things(
            xyxy=corners_of(objects),
            mask=self.stacked_masks([segment["id"] for segment in objects]),
            class_id=np.array([segment["category_id"] for segment in objects], np.int32),
            confidence=np.array([segment["score"] for segment in objects], np.float32),
        )

    def regions(self) -> list[Region]:
        regions = []
        earlier_of_class = Counter[int]()
        for segment in self.segments_info:
            category, track = segment["category_id"], segment.get("instance")
            shade = earlier_of_class[category] if track is None else track
            box = segment.get("bbox") if segment.get("isthing") else None
            regions.append(Region(segment["id"], category, shade, box, segment.get("score"), track))
            earlier_of_class[category] += 1
        return regions

    def summary(self) -> list[Segment]:
        return self.segments_info

    def class_map(self, ignore_index: int) -> "SemanticMask":
        class_of_id = np.full(max(self.segment_ids, default=0) + 1, ignore_index, np.int32)
        for segment in self.segments_info:
            class_of_id[segment["id"]] = segment["category_id"]
        ids = self.data
        return SemanticMask(placed_like(class_of_id, ids)[ids], ignore_index=ignore_index)


class PanopticMap(DenseMap, SegmentMap):
    """Each pixel has one segment."""

    def __init__(self, data: Array, segments_info: list[Segment]) -> None:
        super().__init__(data)
        self.segments_info = segments_info

    def segment_mask(self, id: int) -> Any:
        return self.data == self.segment(id)["id"]

    def patches(self, ids: Iterable[int]) -> Iterator[Patch]:
        values = as_numpy(self.data)
        for id in ids:
            left, top, width, height = self.segment(id).get("bbox") or (0, 0, *self.shape[::-1])
            yield Patch(top, left, values[top : top + height, left : left + width] == id)


class SemanticMask(DenseMap):
    """`data` holds class indices, or `ignore_index`."""

    summary_key = "classes"

    def __init__(self, data: Array, confidence: "Array | None" = None, ignore_index: int = 255) -> None:
        super().__init__(data)
        self.confidence: Any = confidence
        """float32 (H, W), on request: the winning class's share of the pixel's scores."""
        self.ignore_index = self.IGNORE_INDEX = ignore_index

    @property
    def areas(self) -> dict[int, int]:
        """The pixel count of each class that occurs."""
        return {index: area for index, area in areas(as_numpy(self.data)).items() if index != self.ignore_index}

    @property
    def classes(self) -> list[int]:
        """The indices of the classes that occur."""
        return list(self.areas)

    def class_mask(self, id: int) -> Any:
        """Boolean (H, W): the pixels of the class with index `id`; empty for one that does not occur."""
        if not hasattr(id, "__index__"):
            raise UsageError(f"class_mask({id!r}): pass a class index, a key of result.names.")
        return self.data == id

    def regions(self) -> list[Region]:
        return [Region(index, index) for index in self.classes]

    def summary(self) -> list[dict[str, Any]]:
        return [{"category_id": index, "area": area} for index, area in self.areas.items()]

    def class_map(self, ignore_index: int) -> "SemanticMask":
        return self

    def converted(self, convert: Convert) -> Self:
        other = super().converted(convert)
        if self.confidence is not None:
            other.confidence = convert(self.confidence)
        return other

    def pack(self) -> None:
        super().pack()
        if hasattr(self.confidence, "cpu"):
            self.confidence = self.confidence.cpu()


def corners_of(segments: list[Segment]) -> np.ndarray:
    """float32 (N, 4): the left, top, right and bottom of their boxes."""
    boxes = np.array([segment["bbox"] for segment in segments], np.float32).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    return boxes
