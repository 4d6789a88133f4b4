"""The authors' instance recipe.

The 100 likeliest pairs of a query and a class are taken, so one query may appear under several classes. A mask is its
logits above 0 at the image's size. Its score is the class's probability x the mean probability inside the mask.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from libreseg.formats.patches import PackedPatch
from libreseg.inference.decoding import ImageQueries
from libreseg.inference.geometry import AXES, Geometry
from libreseg.inference.options import Options
from libreseg.labels import Labels
from libreseg.results.instances import Detection, InstanceMap
from libreseg.runtimes.base import Queries
from libreseg.tasks.instance.joining import Sighting, WindowSightings, joined_sightings
from libreseg.tasks.instance.masks import WindowMasks

_PAIRS_PER_WINDOW = 100


@dataclass(frozen=True)
class InstanceDecoder:
    labels: Labels
    options: Options

    @property
    def least_score(self) -> float:
        return self.options.conf or 0.0

    def __call__(self, images: Sequence[ImageQueries]) -> list[InstanceMap]:
        return [self._decode(image) for image in images]

    @cached_property
    def _classes(self) -> np.ndarray:
        """Those that may be found."""
        things, wanted = self.labels.things or (), self.options.classes
        return np.array([index for index in things if wanted is None or index in wanted], np.int64)

    def _decode(self, image: ImageQueries) -> InstanceMap:
        geometry, windows = image.geometry, []
        for origin, queries in zip(geometry.origins, image.windows, strict=True):
            example = queries.masks.new_empty(0)
            if all(geometry.covered(axis, origin[axis]) for axis in AXES):
                windows.append(self._sightings(geometry, origin, queries))
        detections = [
            Detection(category, score, sighting.area, sighting.mask)
            for sighting in joined_sightings(windows, geometry)
            for category, score in sighting.scores.items()
        ]
        detections.sort(key=lambda detection: -detection.score)
        if self.options.iou is not None:
            detections = _without_overlaps(detections, self.options.iou)
        return InstanceMap(geometry.map_hw, detections[: self.options.max_det], example)

    def _sightings(self, geometry: Geometry, origin: tuple[int, int], queries: Queries) -> WindowSightings:
        probs_by_query = self._likeliest_pairs(queries.probs)
        masks = WindowMasks(geometry, origin, queries.masks[list(probs_by_query)], queries.stride)
        sightings = []
        for position, probs in enumerate(probs_by_query.values()):
            patch, certainty = masks[position]
            scores = {category: prob * certainty for category, prob in probs.items()}
            if passing := {category: score for category, score in scores.items() if score > self.least_score}:
                sightings.append(Sighting(passing, patch.area, PackedPatch.of(patch)))
        return WindowSightings(masks.place, sightings)

    def _likeliest_pairs(self, probs: np.ndarray) -> dict[int, dict[int, float]]:
        """Probabilities by query and class. One that is not above `conf` could not give a score that is."""
        queries, columns = np.nonzero(probs[:, self._classes] > self.least_score)
        categories = self._classes[columns]
        order = np.argsort(-probs[queries, categories], kind="stable")
        pairs: dict[int, dict[int, float]] = {}
        for pair in order[: max(_PAIRS_PER_WINDOW, self.options.max_det or 0)]:
            query, category = int(queries[pair]), int(categories[pair])
            pairs.setdefault(query, {})[category] = float(probs[query, category])
        return pairs


def _without_overlaps(detections: list[Detection], most_iou: float) -> list[Detection]:
    """From the likeliest on, one is kept unless its box overlaps that much with a kept one of its class."""
    from pycocotools import mask as coco_masks

    kept: list[Detection] = []
    boxes_of_class: dict[int, list[list[int]]] = {}
    for detection in detections:
        box, rivals = detection.mask.box, boxes_of_class.setdefault(detection.category_id, [])
        if not rivals or coco_masks.iou(np.array(rivals, float), np.array([box], float), [0]).max() <= most_iou:
            kept.append(detection)
            rivals.append(box)
    return kept
