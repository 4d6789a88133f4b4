"""Panoptic Quality (Kirillov et al., 2019)."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from libreseg.arrays import run_lengths, total_lengths
from libreseg.errors import DataError, UsageError, preview
from libreseg.labels import Names
from libreseg.metrics.common import class_keys, integer_maps, mean

Segments = Iterable[Mapping[str, Any]]

_VOID = 0
_TP, _FP, _FN, _IOU = range(4)


class _Segment(NamedTuple):
    category: int
    is_crowd: bool
    area: int


class PanopticQuality:
    """Takes images one at a time."""

    def __init__(self, classes: int | Names, things: Iterable[int] = ()) -> None:
        """
        Args:
            classes: Their count, or their names.
            things: The indices of the countable ones.
        """
        self._keys = class_keys(classes)
        self._things = frozenset(things)
        self._sums = np.zeros((len(self._keys), 4))

    def update(self, prediction: Any, predicted_segments: Segments, truth: Any, true_segments: Segments) -> None:
        """Add one image.

        Args:
            prediction: Segment ids (H, W), 0 for void, as an array or a tensor.
            predicted_segments: Each with `id` and `category_id`, a class index. One with None counts for nothing.
            truth: Segment ids, likewise.
            true_segments: Each with `id`, `category_id` and perhaps `iscrowd`.
        """
        overlaps = _overlaps(*integer_maps(prediction, truth))
        predicted_areas, true_areas = Counter[int](), Counter[int]()
        for (predicted_id, true_id), area in overlaps.items():
            predicted_areas[predicted_id] += area
            true_areas[true_id] += area
        predicted = self._present(predicted_segments, predicted_areas, "prediction")
        true = self._present(true_segments, true_areas, "truth")

        missed = {id for id, segment in true.items() if not segment.is_crowd}
        spurious = set(predicted)
        on_void = {id: overlaps.get((id, _VOID), 0) for id in predicted}
        on_crowds = Counter[int]()
        for (predicted_id, true_id), area in overlaps.items():
            ours, theirs = predicted.get(predicted_id), true.get(true_id)
            if ours is None or theirs is None or ours.category != theirs.category:
                continue
            union = ours.area + theirs.area - area - on_void[predicted_id]
            if theirs.is_crowd:
                on_crowds[predicted_id] += area
            elif 2 * area > union:
                self._sums[theirs.category, _TP] += 1
                self._sums[theirs.category, _IOU] += area / union
                missed.remove(true_id)
                spurious.remove(predicted_id)
        for id in missed:
            self._sums[true[id].category, _FN] += 1
        for id in spurious:
            is_excused = 2 * (on_void[id] + on_crowds[id]) > predicted[id].area
            self._sums[predicted[id].category, _FP] += not is_excused

    def merge(self, other: "PanopticQuality") -> "PanopticQuality":
        """Add the images of `other` to this one, and return it."""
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
        groups = {
            "": list(per_class.values()),
            "_things": [row for row in per_class.values() if row["isthing"]],
            "_stuff": [row for row in per_class.values() if not row["isthing"]],
        }
        metrics: dict[str, Any] = {}
        for suffix, rows in groups.items():
            metrics |= {f"metrics/{key}{suffix}": mean(row[key] for row in rows) for key in ("PQ", "SQ", "RQ")}
            metrics[f"metrics/categories{suffix}"] = len(rows)
        return metrics | {"fitness": metrics["metrics/PQ"], "per_class": per_class}

    def _present(self, segments: Segments, areas: Mapping[int, int], side: str) -> dict[int, _Segment]:
        """The segments that have pixels and count, by id."""
        category_of: dict[int, int | None] = {}
        present: dict[int, _Segment] = {}
        for segment in segments:
            id = int(segment["id"])
            category = None if segment["category_id"] is None else int(segment["category_id"])
            if category is not None and not 0 <= category < len(self._keys):
                raise DataError(f"Segment {id} of the {side} has category_id {category}, which is no class index.")
            if category_of.setdefault(id, category) != category:
                raise DataError(f"Segment {id} of the {side} is listed with two categories.")
            if id != _VOID and id in areas and category is not None:
                present.setdefault(id, _Segment(category, bool(segment.get("iscrowd")), areas[id]))
        if unlisted := sorted(areas.keys() - category_of.keys() - {_VOID}):
            raise DataError(f"The {side} has pixels of segment {preview(unlisted)}, which its segments_info lacks.")
        return present


def _overlaps(prediction: np.ndarray, truth: np.ndarray) -> dict[tuple[int, int], int]:
    """The pixel count of each pair of ids that meets."""
    runs = run_lengths(prediction, truth)
    predicted, true = (ids.astype(np.int64) for ids in runs.values)
    if any(((ids < 0) | (ids >= 2**31)).any() for ids in (predicted, true)):
        raise DataError("Segment ids must be from 0 (void) to 2**31 - 1.")
    return {divmod(pair, 2**32): area for pair, area in total_lengths(predicted * 2**32 + true, runs.lengths).items()}
