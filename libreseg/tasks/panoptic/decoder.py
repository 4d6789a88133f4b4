"""The authors' panoptic recipe.

A query is kept when its best class is real and likelier than `conf`. Its segment is the pixels that it wins inside its
own mask. It is dropped if that is empty, or if it won less than 0.8 of its own area. Stuff of one class merges.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from libreseg.inference.decoding import ImageQueries
from libreseg.inference.options import Options
from libreseg.inference.resampling import look_up
from libreseg.labels import Labels
from libreseg.results.maps import PanopticMap
from libreseg.runtimes.base import upload
from libreseg.tasks.panoptic.assignment import Assignment, KeptQueries, QueryAreas, assign_pixels

_LEAST_WON = 0.8
_BAND_PIXELS = 2**21


@dataclass(frozen=True)
class PanopticDecoder:
    labels: Labels
    options: Options

    @property
    def least_score(self) -> float:
        return self.options.conf or 0.0

    def __call__(self, images: Sequence[ImageQueries]) -> list[PanopticMap]:
        kept = [self._kept_queries(image) for image in images]
        return list(map(self._map, kept, assign_pixels(kept)))

    def _kept_queries(self, image: ImageQueries) -> KeptQueries:
        queries = next(image.windows)
        scores = queries.probs.max(1)
        indices = np.flatnonzero(scores > self.least_score)
        no_object = 1 - queries.probs[indices].sum(1)
        indices = indices[scores[indices] >= no_object]
        categories = queries.probs[indices].argmax(1).tolist()
        return KeptQueries(image.geometry, queries.masks, queries.stride, indices, scores[indices], categories)

    def _map(self, kept: KeptQueries, assignment: Assignment) -> PanopticMap:
        if not len(kept):
            return PanopticMap(assignment.codes, [])
        id_of_code = np.zeros((len(kept), 2), np.int32)  # a pixel outside its winner's own mask stays void
        segments = []
        for id, queries in enumerate(self._segment_queries(kept, assignment.areas), 1):
            for query in queries:
                id_of_code[query, 1] = id
            segments.append(self._segment_info(id, queries, kept, assignment.areas))
        table = upload(id_of_code.flatten(), assignment.codes.device)
        return PanopticMap(_recoded(assignment.codes, table), segments)

    def _segment_queries(self, kept: KeptQueries, areas: Sequence[QueryAreas]) -> list[list[int]]:
        """The queries that make up each segment, in query order."""
        classes = self.options.classes
        segments: dict[tuple[int, int | None], list[int]] = {}
        for query, (category, area) in enumerate(zip(kept.categories, areas, strict=True)):
            if area.segment and area.won / area.own >= _LEAST_WON and (classes is None or category in classes):
                instance = query if self.labels.is_thing(category) else None
                segments.setdefault((category, instance), []).append(query)
        return list(segments.values())

    def _segment_info(
        self, id: int, queries: list[int], kept: KeptQueries, areas: Sequence[QueryAreas]
    ) -> dict[str, Any]:
        category = kept.categories[queries[0]]
        parts = [areas[query] for query in queries]
        left, top = min(part.left for part in parts), min(part.top for part in parts)
        right, bottom = max(part.right for part in parts), max(part.bottom for part in parts)
        return {
            "id": id,
            "category_id": category,
            "isthing": self.labels.is_thing(category),
            "score": max(float(kept.scores[query]) for query in queries),
            "area": sum(part.segment for part in parts),
            "bbox": [left, top, right - left, bottom - top],
        }


def _recoded(codes: Tensor, table: Tensor) -> Tensor:
    """`table[codes]`. On a CPU in place, since a large photo's map is most of the memory."""
    if not codes.is_cpu:
        return table[codes]
    codes = codes.contiguous()
    for band in codes.view(-1).split(_BAND_PIXELS):
        band.copy_(look_up(table, band))
    return codes
