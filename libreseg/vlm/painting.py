"""From the segments that a prompted model has painted to a panoptic map."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from PIL import Image

from libreseg.formats.patches import patches_by_value
from libreseg.labels import Labels
from libreseg.results.maps import PanopticMap, Segment


class Painting(NamedTuple):
    values: np.ndarray
    """(H, W)"""
    class_of_value: Mapping[int, int]
    """In the caption's order. A name that the model made up has an index past the vocabulary."""


def panoptic_map(
    painting: Painting, labels: Labels, wanted: tuple[int, ...] | None, hw: tuple[int, int]
) -> PanopticMap:
    """Ids count from 1, and stuff of one class merges. What is not in the vocabulary, or not `wanted`, is void."""
    values = Image.fromarray(painting.values.astype(np.int32)).resize(hw[::-1], Image.Resampling.NEAREST)
    patches = patches_by_value(np.asarray(values))

    ids = np.zeros(hw, np.int32)
    id_of_segment: dict[tuple[int, int | None], int] = {}
    for value, category in painting.class_of_value.items():
        if value in patches and category < len(labels) and (wanted is None or category in wanted):
            segment = (category, value if labels.is_thing(category) else None)
            ids[patches[value].place][patches[value].mask] = id_of_segment.setdefault(segment, len(id_of_segment) + 1)

    merged = patches_by_value(ids)
    segments: list[Segment] = [
        {"id": id, "category_id": category, "isthing": labels.is_thing(category), "score": 1.0}
        | {"area": merged[id].area, "bbox": merged[id].box}
        for (category, _), id in id_of_segment.items()
    ]
    return PanopticMap(ids, segments)
