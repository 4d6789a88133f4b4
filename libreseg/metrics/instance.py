"""Average precision of masks and boxes, as COCO defines it (Lin et al., 2014)."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from libreseg.errors import DataError, UsageError
from libreseg.labels import Names
from libreseg.metrics.common import class_keys, mean

Objects = Iterable[Mapping[str, Any]]

MOST_DETECTIONS = 100
"""Of one class in one image. The rest are not scored."""

_IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
_AT_50, _AT_75 = 0, 5
_RECALLS = np.linspace(0, 1, 101)
_SIZE_NAMES = ("small", "medium", "large")
_SIZES = np.array([(0, math.inf), (0, 32**2), (32**2, 96**2), (96**2, math.inf)])
"""The least and the greatest area of any object, and then of each of _SIZE_NAMES."""
_ANY_SIZE = 0
_MASKS, _BOXES = range(2)
_FALSE, _TRUE, _NOT_SCORED = range(3)


class _Matches(NamedTuple):
    """Of one class's N detections in some images."""

    scores: np.ndarray
    ranks: np.ndarray
    """Each one's place in its image, from the likeliest."""
    verdicts: np.ndarray
    """(N, masks or boxes, size, threshold)"""
    true_counts: np.ndarray
    """(size,): the objects that there were to find."""


class _ClassScores(NamedTuple):
    """Each is NaN for a size of which the class has no object."""

    precision: np.ndarray
    """(masks or boxes, size, threshold): its mean over the recalls."""
    recall: dict[int, np.ndarray]
    """The same, by how many detections an image may have."""


class AveragePrecision:
    """Takes images one at a time."""

    def __init__(self, classes: int | Names, max_det: int = MOST_DETECTIONS) -> None:
        """
        Args:
            classes: Their count, or their names.
            max_det: The most detections of one class in one image that are scored.
        """
        self._keys = class_keys(classes)
        self._max_det = max_det
        self._matches: dict[int, list[_Matches]] = {}

    def update(self, detections: Objects, truth: Objects) -> None:
        """Add one image.

        Args:
            detections: Each with `category_id`, a class index; `score`; `segmentation`, a compressed run-length mask;
                and `bbox`, as x, y, width and height.
            truth: Each with the same but the score, and with `area` and perhaps `iscrowd`.
        """
        detections_of, truth_of = self._by_class(detections), self._by_class(truth)
        for index in detections_of.keys() | truth_of.keys():
            likeliest = sorted(detections_of.get(index, ()), key=lambda one: -one["score"])[: self._max_det]
            self._matches.setdefault(index, []).append(_match_image(likeliest, truth_of.get(index, [])))

    def merge(self, other: "AveragePrecision") -> "AveragePrecision":
        """Add the images of `other` to this one, and return it."""
        if (self._keys, self._max_det) != (other._keys, other._max_det):
            raise UsageError("Cannot merge scores over different classes.")
        for index, matches in other._matches.items():
            self._matches.setdefault(index, []).extend(matches)
        return self

    def compute(self) -> dict[str, Any]:
        """Means are over the classes that the truth has. Keys without (B) are of masks."""
        limits = (1, 10, MOST_DETECTIONS, self._max_det)
        counts = {index: sum(one.true_counts[_ANY_SIZE] for one in self._matches[index]) for index in self._matches}
        classes = {index: _score_class(self._matches[index], limits) for index in sorted(counts) if counts[index]}

        def precision(kind: int = _MASKS, size: int = _ANY_SIZE, threshold: int | slice = slice(None)) -> float:
            return mean(float(scores.precision[kind, size, threshold].mean()) for scores in classes.values())

        def recall(kind: int = _MASKS, size: int = _ANY_SIZE, limit: int = self._max_det) -> float:
            return mean(float(scores.recall[limit][kind, size].mean()) for scores in classes.values())

        metrics = {"mAP50-95": precision(), "mAP50": precision(threshold=_AT_50), "mAP75": precision(threshold=_AT_75)}
        for size, name in enumerate(_SIZE_NAMES, 1):
            metrics |= {f"mAP_{name}": precision(size=size), f"AR_{name}": recall(size=size)}
        metrics |= {f"AR{limit}": recall(limit=limit) for limit in limits[:3]}
        metrics |= {"AR_max_det": recall(), "max_det": self._max_det}
        for kind, suffix in ((_MASKS, "(M)"), (_BOXES, "(B)")):
            metrics |= {
                f"mAP50-95{suffix}": precision(kind),
                f"mAP50{suffix}": precision(kind, threshold=_AT_50),
                f"mAP75{suffix}": precision(kind, threshold=_AT_75),
                f"precision{suffix}": precision(kind),  # as LibreYOLO has them: averages over the thresholds
                f"recall{suffix}": recall(kind),
            }
        per_class = {self._keys[index]: _class_row(scores, int(counts[index])) for index, scores in classes.items()}
        prefixed = {f"metrics/{key}": value for key, value in metrics.items()}
        return prefixed | {"fitness": metrics["mAP50-95"], "per_class": per_class}

    def _by_class(self, objects: Objects) -> dict[int, list[Mapping[str, Any]]]:
        by_class: dict[int, list[Mapping[str, Any]]] = {}
        for one in objects:
            if not 0 <= one["category_id"] < len(self._keys):
                raise DataError(f"An object has category_id {one['category_id']}, which is no class index.")
            by_class.setdefault(int(one["category_id"]), []).append(one)
        return by_class


def _match_image(detections: Sequence[Mapping[str, Any]], truth: Sequence[Mapping[str, Any]]) -> _Matches:
    """Of one class. A detection's size is its box's, as pycocotools takes it from a results file."""
    is_crowd = np.array([bool(one.get("iscrowd")) for one in truth], bool)
    is_counted = _has_size([one["area"] for one in truth]) & ~is_crowd
    detection_fits = _has_size([one["bbox"][2] * one["bbox"][3] for one in detections])

    verdicts = np.empty((len(detections), 2, len(_SIZES), len(_IOU_THRESHOLDS)), np.int8)
    verdicts[:] = np.where(detection_fits.T, _FALSE, _NOT_SCORED)[:, None, :, None]
    if detections and truth:
        for kind, key in ((_MASKS, "segmentation"), (_BOXES, "bbox")):
            ious = _ious([one[key] for one in detections], [one[key] for one in truth], is_crowd)
            _match(ious, is_counted, is_crowd, verdicts[:, kind])
    scores = np.array([one["score"] for one in detections], float)
    return _Matches(scores, np.arange(len(detections)), verdicts, is_counted.sum(1))


def _has_size(areas: Sequence[float]) -> np.ndarray:
    """Boolean (size, N)."""
    return (_SIZES[:, :1] <= np.array(areas, float)) & (np.array(areas, float) <= _SIZES[:, 1:])


def _ious(detections: list[Any], truth: list[Any], is_crowd: np.ndarray) -> np.ndarray:
    """(N, T), of masks or of boxes. With a crowd, it is the share of the detection that lies on it."""
    from pycocotools import mask as coco_masks

    if not isinstance(truth[0], Mapping):
        return coco_masks.iou(np.array(detections, float), np.array(truth, float), is_crowd.tolist())
    if len({tuple(mask["size"]) for mask in (*detections, *truth)}) > 1:
        raise DataError(f"The predicted masks have the size {detections[0]['size']}, and the true {truth[0]['size']}.")
    return coco_masks.iou(detections, truth, is_crowd.tolist())


def _match(ious: np.ndarray, is_counted: np.ndarray, is_crowd: np.ndarray, verdicts: np.ndarray) -> None:
    """From the likeliest on, a detection takes the free object that it overlaps most, and rather one that counts.

    It fills `verdicts` (N, size, threshold) for the detections that find one. A crowd stays free.
    """
    is_free = np.ones((*verdicts.shape[1:], len(is_crowd)), bool)
    for detection in np.flatnonzero(ious.max(1) >= _IOU_THRESHOLDS[0]):
        can_take = is_free & (ious[detection] >= _IOU_THRESHOLDS[:, None])
        merit = can_take * (ious[detection] + 2 * is_counted[:, None])
        best = len(is_crowd) - 1 - merit[..., ::-1].argmax(2)  # the last of equals, as in pycocotools
        sizes, thresholds = can_take.any(2).nonzero()
        taken = best[sizes, thresholds]
        verdicts[detection, sizes, thresholds] = np.where(is_counted[sizes, taken], _TRUE, _NOT_SCORED)
        is_free[sizes, thresholds, taken] = is_crowd[taken]


def _score_class(images: Sequence[_Matches], limits: Iterable[int]) -> _ClassScores:
    order = np.argsort(-np.concatenate([image.scores for image in images]), kind="stable")
    ranks = np.concatenate([image.ranks for image in images])[order]
    verdicts = np.concatenate([image.verdicts for image in images])[order]
    true_counts = np.sum([image.true_counts for image in images], 0)

    precision = np.full(verdicts.shape[1:], math.nan)
    for kind, size, threshold in np.ndindex(precision.shape):
        if true_counts[size]:
            precision[kind, size, threshold] = _mean_precision(verdicts[:, kind, size, threshold], true_counts[size])
    to_find = np.where(true_counts, true_counts, math.nan)[:, None]
    recall = {limit: (verdicts[ranks < limit] == _TRUE).sum(0) / to_find for limit in limits}
    return _ClassScores(precision, recall)


def _mean_precision(verdicts: np.ndarray, true_count: int) -> float:
    """Over 101 recalls, each with the best precision that reaches it."""
    (places,) = (verdicts[verdicts != _NOT_SCORED] == _TRUE).nonzero()
    hits = np.arange(1, len(places) + 1)
    best_from_here = np.maximum.accumulate((hits / (places + 1))[::-1])[::-1]
    reached_at = np.searchsorted(hits / true_count, _RECALLS)
    return float(best_from_here[reached_at[reached_at < len(hits)]].sum()) / len(_RECALLS)


def _class_row(scores: _ClassScores, true_count: int) -> dict[str, Any]:
    masks, boxes = scores.precision[:, _ANY_SIZE]
    return {
        "AP": float(masks.mean()),
        "AP50": float(masks[_AT_50]),
        "AP75": float(masks[_AT_75]),
        "AP(B)": float(boxes.mean()),
        "AP50(B)": float(boxes[_AT_50]),
        "instances": true_count,
    }
