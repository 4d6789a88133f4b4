"""Scoring one COCO panoptic JSON file against another."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from libreseg.data import PanopticDataset
from libreseg.errors import DataError, UsageError, preview
from libreseg.files import PathLike
from libreseg.formats.coco import Annotation, PanopticFile, read_ids
from libreseg.labels import find_classes, match_classes
from libreseg.metrics import PanopticQuality
from libreseg.tasks.saved import score_pairs


def score_json_files(
    truth_path: Path | None,
    pred_path: Path,
    verbose: bool,
    data: PathLike | None = None,
    split: str | None = None,
    truth_dir: PathLike | None = None,
    pred_dir: PathLike | None = None,
) -> dict[str, Any]:
    if truth_path is None and data and not truth_dir:
        truth = PanopticDataset(data, split or "val").as_file()
    elif truth_path and truth_path.is_file() and not data and not split:
        truth = PanopticFile(truth_path, Path(truth_dir).expanduser() if truth_dir else None)
    else:
        raise UsageError("pred= is a JSON file, so pass either a COCO panoptic JSON file as truth=, or data=.")
    pred = PanopticFile(pred_path, Path(pred_dir).expanduser() if pred_dir else None)
    if not truth.labels or not truth.annotations:
        raise DataError(f"{truth.path} has no categories or no annotations. Is it the predictions?")
    class_of_true = {id: index for index, id in enumerate(truth.labels.ids or ())}
    class_of_predicted = _predicted_classes(truth, pred, class_of_true)

    def read(predicted: Annotation, true: Annotation) -> tuple[Any, ...]:
        return *_read(predicted, class_of_predicted), *_read(true, class_of_true)

    empty_scores = partial(PanopticQuality, truth.labels.names, truth.labels.things or ())
    return score_pairs(_paired(truth, pred), empty_scores, read, verbose)


def _read(annotation: Annotation, class_of: Mapping[int, int]) -> tuple[np.ndarray, list[dict[str, Any]]]:
    segments = [segment | {"category_id": class_of.get(segment["category_id"])} for segment in annotation.segments]
    return read_ids(annotation.png), segments


def _predicted_classes(truth: PanopticFile, pred: PanopticFile, class_of_true: dict[int, int]) -> dict[int, int]:
    """The truth's class for each predicted category id: by name where the predictions list their categories."""
    if not pred.labels:
        used = {segment["category_id"] for annotation in pred.annotations.values() for segment in annotation.segments}
        if unknown := sorted(used - class_of_true.keys()):
            raise DataError(f"{pred.path} uses category {preview(unknown)}, which {truth.path} does not list.")
        return class_of_true
    if None not in find_classes(pred.labels.names, truth.labels.names):  # they may list only some
        classes = match_classes(pred.labels.names, truth.labels.names, str(pred.path), str(truth.path))
        return {pred.labels.category_id(position): index for position, index in enumerate(classes)}
    positions = match_classes(truth.labels.names, pred.labels.names, str(truth.path), str(pred.path))
    return {pred.labels.category_id(position): index for index, position in enumerate(positions)}


def _paired(truth: PanopticFile, pred: PanopticFile) -> list[tuple[Annotation, Annotation]]:
    """On the images' names where both files give the same ones, since predict cannot know a dataset's image ids."""
    true, predicted = truth.annotations, pred.annotations
    for shorten in (str, lambda name: PurePosixPath(name).stem):
        true_by_name = {shorten(annotation.file_name): annotation for annotation in true.values()}
        predicted_by_name = {shorten(annotation.file_name): annotation for annotation in predicted.values()}
        are_distinct = len(true_by_name) == len(true) and len(predicted_by_name) == len(predicted)
        if are_distinct and "" not in true_by_name and true_by_name.keys() & predicted_by_name.keys():
            true, predicted = true_by_name, predicted_by_name
            break
    if missing := [annotation.image_id for key, annotation in true.items() if key not in predicted]:
        raise DataError(
            f"{pred.path} has no prediction for image {preview(missing)}. A score over fewer would be wrong."
        )
    return [(predicted[key], annotation) for key, annotation in true.items()]
