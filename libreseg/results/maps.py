"""The maps that a Result holds. Each knows its own shape, regions and summary."""

import copy
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from libreseg.arrays import Array, areas, as_numpy
from libreseg.drawing.overlay import Region
from libreseg.errors import UsageError, preview
from libreseg.formats.rle import encode_rle
from libreseg.results.packing import PackedValues


class Map(ABC):
    """A value for each pixel of the upright image."""

    summary_key: ClassVar[str]
    """What the command line's JSON calls the list of `summary`."""

    def __init__(self, data: Array) -> None:
        self._data: Array | PackedValues = data

    @property
    def data(self) -> Any:
        """int32 (H, W): a tensor, or a NumPy array after `Result.numpy()`."""
        return self._data.unpacked() if isinstance(self._data, PackedValues) else self._data

    @property
    def shape(self) -> tuple[int, int]:
        """Height and width."""
        height, width = self._data.shape
        return height, width

    @abstractmethod
    def regions(self) -> list[Region]:
        """What there is to draw."""

    @abstractmethod
    def region_mask(self, id: int) -> Any:
        """Boolean (H, W): the pixels of the region with that value."""

    @abstractmethod
    def summary(self) -> list[dict[str, Any]]:
        """A dict per region, with at least `category_id` and `area`."""

    @abstractmethod
    def class_map(self, ignore_index: int) -> "SemanticMask":
        """Each pixel's class, or `ignore_index`."""

    def converted(self, convert: Callable[[Any], Any]) -> Self:
        """A copy with `convert` applied to each of its arrays."""
        other = copy.copy(self)
        other._data = convert(self.data)
        return other

    def pack(self) -> None:
        """Keep `data` as run lengths on the CPU from now on."""
        if not isinstance(self._data, PackedValues):
            self._data = PackedValues(self._data)

    def __repr__(self) -> str:
        height, width = self.shape
        return f"<{type(self).__name__} {width}x{height}, {len(self.regions())} regions>"


class Things(NamedTuple):
    """A panoptic map's N countable objects as NumPy arrays, under the names that supervision's Detections takes."""

    xyxy: np.ndarray
    """float32 (N, 4): left, top, right and bottom, in the image's pixels."""
    mask: np.ndarray
    """Boolean (N, H, W)."""
    class_id: np.ndarray
    confidence: np.ndarray


class PanopticMap(Map):
    """`data` holds segment ids from 1, and 0 for void."""

    summary_key = "segments_info"

    def __init__(self, data: Array, segments_info: list[dict[str, Any]]) -> None:
        super().__init__(data)
        self.segments_info = segments_info
        """Dicts of `id`, `category_id`, `isthing`, `score`, `area` and `bbox` (x, y, width, height)."""

    @property
    def segment_ids(self) -> list[int]:
        return sorted(segment["id"] for segment in self.segments_info)

    def segment(self, id: int) -> dict[str, Any]:
        """The entry of `segments_info` with that `id`."""
        for segment in self.segments_info:
            if segment["id"] == id:
                return segment
        raise UsageError(f"There is no segment {id!r}. The ids are [{preview(self.segment_ids, 20)}].")

    def segment_mask(self, id: int) -> Any:
        """Boolean (H, W): the pixels of the segment with that `id`. An unknown one raises."""
        return self.data == self.segment(id)["id"]

    def rle(self, id: int) -> dict[str, Any]:
        """The segment with that `id` as a compressed COCO run-length mask."""
        return encode_rle(as_numpy(self.segment_mask(id)))

    def things(self) -> Things:
        """The countable objects, in the order of `segments_info`."""
        things = [segment for segment in self.segments_info if segment["isthing"]]
        boxes = np.array([segment["bbox"] for segment in things], np.float32).reshape(-1, 4)
        boxes[:, 2:] += boxes[:, :2]
        ids = np.array([segment["id"] for segment in things], np.int32)
        return Things(
            xyxy=boxes,
            mask=as_numpy(self.data) == ids[:, None, None],
            class_id=np.array([segment["category_id"] for segment in things], np.int32),
            confidence=np.array([segment["score"] for segment in things], np.float32),
        )

    def regions(self) -> list[Region]:
        regions = []
        earlier_of_class = Counter[int]()
        for segment in self.segments_info:
            category = segment["category_id"]
            regions.append(Region(segment["id"], category, segment.get("instance", earlier_of_class[category])))
            earlier_of_class[category] += 1
        return regions

    def region_mask(self, id: int) -> Any:
        return self.segment_mask(id)

    def summary(self) -> list[dict[str, Any]]:
        return self.segments_info

    def class_map(self, ignore_index: int) -> "SemanticMask":
        class_of_id = np.full(max(self.segment_ids, default=0) + 1, ignore_index, np.int32)
        for segment in self.segments_info:
            class_of_id[segment["id"]] = segment["category_id"]
        ids = self.data
        table = class_of_id if isinstance(ids, np.ndarray) else ids.new_tensor(class_of_id)
        return SemanticMask(table[ids], ignore_index=ignore_index)


class SemanticMask(Map):
    """`data` holds class indices, or `ignore_index`."""

    summary_key = "classes"

    def __init__(self, data: Array, confidence: "Array | None" = None, ignore_index: int = 255) -> None:
        super().__init__(data)
        self.confidence: Any = confidence
        """float32 (H, W), on request: the winning class's share of the pixel's scores."""
        self.ignore_index = ignore_index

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

    def region_mask(self, id: int) -> Any:
        return self.class_mask(id)

    def summary(self) -> list[dict[str, Any]]:
        return [{"category_id": index, "area": area} for index, area in self.areas.items()]

    def class_map(self, ignore_index: int) -> "SemanticMask":
        return self

    def converted(self, convert: Callable[[Any], Any]) -> Self:
        other = super().converted(convert)
        if self.confidence is not None:
            other.confidence = convert(self.confidence)
        return other

    def pack(self) -> None:
        super().pack()
        if hasattr(self.confidence, "cpu"):
            self.confidence = self.confidence.cpu()
