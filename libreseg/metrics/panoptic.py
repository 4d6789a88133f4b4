"""Panoptic Quality (Kirillov et al., 2019)."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from libreseg.arrays import runs, totals
from libreseg.errors import DataError, UsageError, some
from libreseg.labels import Names
from libreseg.metrics.common import class_keys, integer_maps, mean

Segments = Iterable[Mapping[str, Any]]

_TP, _FP, _FN, _IOU = range(4)


class PanopticQuality:
    """Takes images one at a time. `classes` is a count or the names; `things` are the countable ones' indices."""

    def __init__(self, classes: int | Names, things: Iterable[int] = ()) -> None:
        self._keys, self._things = class_keys(classes), frozenset(things)
        self._sums = np.zeros((len(self._keys), 4))

    def update(self, prediction: Any, predicted_segments: Segments, truth: Any, true_segments: Segments) -> None:
        """Maps hold segment ids, 0 for void. A segment has `id`, `category_id` (a class index) and perhaps `iscrowd`.

        A predicted segment whose `category_id` is None counts for nothing.
        """
        overlaps = _overlaps(*integer_maps(prediction, truth))
        predicted_area, true_area = Counter[int](), Counter[int]()
        for (predicted_id, true_id), area in overlaps.items():
            predicted_area[predicted_id] += area
            true_area[true_id] += area
        predicted = self._present(predicted_segments, predicted_area, "prediction")
        true = self._present(true_segments, true_area, "truth")

        missed = {id: category for id, (category, crowd) in true.items() if not crowd}
        spurious = {id: category for id, (category, _) in predicted.items()}
        excused = {id: overlaps.get((id, 0), 0) for id in predicted}
        for (predicted_id, true_id), area in overlaps.items():
            if predicted_id not in predicted or true_id not in true or predicted[predicted_id][0] != true[true_id][0]:
                continue
            category, crowd = true[true_id]
            union = predicted_area[predicted_id] + true_area[true_id] - area - overlaps.get((predicted_id, 0), 0)
            if crowd:
                excused[predicted_id] += area
            elif 2 * area > union:
                self._sums[category] += (1, 0, 0, area / union)
                del missed[true_id], spurious[predicted_id]
        for category in missed.values():
            self._sums[category, _FN] += 1
        for id, category in spurious.items():
            self._sums[category, _FP] += 2 * excused[id] <= predicted_area[id]

    def merge(self, other: "PanopticQuality") -> "PanopticQuality":
        """Add another's images to this one, and return it."""
        if (self._keys, self._things) != (other._keys, other._things):
            raise UsageError("Cannot merge scores over different classes.")
        self._sums += other._sums
        return self

    def compute(self) -> dict[str, Any]:
        """Means are over the classes that occur in the truth or as a false positive."""
        per_class = {}
        for index in np.flatnonzero(self._sums.any(1)).tolist():
            tp, fp, fn, iou = self._sums[index].tolist()
            weight = tp + fp / 2 + fn / 2
            scores = {"PQ": iou / weight, "SQ": iou / tp if tp else 0.0, "RQ": tp / weight}
            counts = {"TP": int(tp), "FP": int(fp), "FN": int(fn), "isthing": index in self._things}
            per_class[self._keys[index]] = scores | counts
        metrics: dict[str, Any] = {}
        for group, kinds in (("", (True, False)), ("_things", (True,)), ("_stuff", (False,))):
            rows = [row for row in per_class.values() if row["isthing"] in kinds]
            metrics |= {f"metrics/{key}{group}": mean(row[key] for row in rows) for key in ("PQ", "SQ", "RQ")}
            metrics[f"metrics/categories{group}"] = len(rows)
        return metrics | {"fitness": metrics["metrics/PQ"], "per_class": per_class}

    def _present(self, segments: Segments, areas: Mapping[int, int], side: str) -> dict[int, tuple[int, bool]]:
        """The category and crowd flag of each segment that has pixels and counts."""
        listed: dict[int, tuple[Any, bool]] = {}
        for segment in segments:
            id, category = int(segment["id"]), segment["category_id"]
            category = category if category is None else int(category)
            if category is not None and not 0 <= category < len(self._keys):
                raise DataError(f"Segment {id} of the {side} has category_id {category}, which is no class index.")
            if listed.setdefault(id, (category, bool(segment.get("iscrowd"))))[0] != category:
                raise DataError(f"Segment {id} of the {side} is listed with two categories.")
        if unlisted := sorted(areas.keys() - listed.keys() - {0}):
            raise DataError(f"The {side} has pixels of segment {some(unlisted)}, which its segments_info lacks.")
        return {id: facts for id, facts in listed.items() if id and id in areas and facts[0] is not None}


def _overlaps(prediction: np.ndarray, truth: np.ndarray) -> dict[tuple[int, int], int]:
    """The pixel count of each pair of ids that meets."""
    lengths, sides = runs(prediction, truth)
    predicted, true = (side.astype(np.int64) for side in sides)
    if len(lengths) and not 0 <= min(predicted.min(), true.min()) <= max(predicted.max(), true.max()) < 2**31:
        raise DataError("Segment ids must be from 0 (void) to 2**31 - 1.")
    return {divmod(pair, 2**32): area for pair, area in totals(predicted << 32 | true, lengths).items()}
