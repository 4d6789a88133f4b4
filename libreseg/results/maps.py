"""The two kinds of map that a Result holds. `data` is an int32 (H, W) tensor, or an array after `numpy()`."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from libreseg.arrays import areas, as_numpy, runs
from libreseg.errors import UsageError, some


class Things(NamedTuple):
    """A panoptic map's countable objects as NumPy arrays, under the names that supervision's Detections takes."""

    xyxy: np.ndarray
    mask: np.ndarray
    class_id: np.ndarray
    confidence: np.ndarray


@dataclass(frozen=True, eq=False)
class PanopticMap:
    data: Any
    """Segment ids from 1, on the original canvas; 0 is void."""
    segments_info: list[dict[str, Any]]

    @property
    def segment_ids(self) -> list[int]:
        return sorted(segment["id"] for segment in self.segments_info)

    def segment(self, id: int) -> dict[str, Any]:
        for segment in self.segments_info:
            if segment["id"] == id:
                return segment
        raise UsageError(f"There is no segment {id!r}. The ids are [{some(self.segment_ids, 20)}].")

    def segment_mask(self, id: int) -> Any:
        """Boolean (H, W)."""
        return self.data == self.segment(id)["id"]

    def rle(self, id: int) -> dict[str, Any]:
        """The segment as a compressed COCO run-length mask."""
        mask = as_numpy(self.segment_mask(id))
        lengths, (values,) = runs(mask.T)
        counts = [0] * bool(values[0]) + lengths.tolist()
        text = []
        for index, count in enumerate(counts):
            rest, more = count - (counts[index - 2] if index > 2 else 0), True
            while more:  # five bits a character, low ones first, as a signed number
                bits, rest = rest & 31, rest >> 5
                more = rest != (-1 if bits & 16 else 0)
                text.append(chr(48 + bits + 32 * more))
        return {"size": list(mask.shape), "counts": "".join(text)}

    def things(self) -> Things:
        things = [segment for segment in self.segments_info if segment["isthing"]]
        boxes = np.array([segment["bbox"] for segment in things], np.float32).reshape(-1, 4)
        boxes[:, 2:] += boxes[:, :2]
        ids, classes = (np.array([segment[key] for segment in things], np.int32) for key in ("id", "category_id"))
        scores = np.array([segment["score"] for segment in things], np.float32)
        return Things(boxes, as_numpy(self.data) == ids[:, None, None], classes, scores)

    def class_map(self, ignore_index: int) -> "SemanticMask":
        lookup = np.full(max(self.segment_ids, default=0) + 1, ignore_index, np.int32)
        for segment in self.segments_info:
            lookup[segment["id"]] = segment["category_id"]
        table = lookup if isinstance(self.data, np.ndarray) else self.data.new_tensor(lookup)
        return SemanticMask(table[self.data], None, ignore_index)


@dataclass(frozen=True, eq=False)
class SemanticMask:
    data: Any
    """Class indices on the original canvas, or `ignore_index`."""
    confidence: Any = None
    """float32 (H, W), on request: the winning class's share of the pixel's scores."""
    ignore_index: int = 255

    @property
    def areas(self) -> dict[int, int]:
        """The pixel count of each class that occurs."""
        return {index: area for index, area in areas(as_numpy(self.data)).items() if index != self.ignore_index}

    @property
    def classes(self) -> list[int]:
        return list(self.areas)

    def class_mask(self, id: int) -> Any:
        """Boolean (H, W); empty for a class that does not occur."""
        if not hasattr(id, "__index__"):
            raise UsageError(f"class_mask({id!r}): pass a class index, a key of result.names.")
        return self.data == id
