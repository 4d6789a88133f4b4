"""Scoring a COCO results file against a COCO instances file, or against any dataset."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from libreseg.data import InstanceDataset
from libreseg.data.examples import ALL
from libreseg.errors import DataError, UsageError, preview
from libreseg.files import PathLike
from libreseg.formats.coco_instances import is_panoptic_json, read_instances_file, read_object, read_objects
from libreseg.formats.instances import Annotations
from libreseg.formats.text import parse_int, parsing, read_json
from libreseg.labels import Labels, find_classes
from libreseg.metrics import AveragePrecision
from libreseg.tasks.instance.evaluator import coco_object, scored_detections, true_objects
from libreseg.tasks.saved import score_pairs

Entry = dict[str, Any]

_FORMAT = "a COCO results file"


class _TrueImage(NamedTuple):
    id: str
    path: PurePath
    read: Callable[[], Annotations]

    def __str__(self) -> str:
        return str(self.path)


class _Truth(NamedTuple):
    file: Path
    labels: Labels
    images: list[_TrueImage]
    most_of_a_class: int


def score_results_file(
    truth_path: Path | None, pred: Path, verbose: bool, data: PathLike | None = None, split: str | None = None
) -> dict[str, Any]:
    if truth_path and data:
        raise UsageError("pred= is a COCO results file, so pass either truth= or data=.")
    truth = _truth_of_file(truth_path) if truth_path and not split else None
    truth = truth or _truth_of_dataset(data or truth_path or "", split or (ALL if truth_path else "val"), verbose)
    entries = read_json(pred)
    with parsing(pred, _FORMAT):
        has_names = all("file_name" in entry for entry in entries)
        entries_of_image = (_by_name if has_names else _by_id)(entries, truth, pred)
        class_of = _classes(entries, truth, pred)

    def read(_: Path, image: _TrueImage) -> tuple[list[Entry], list[Entry]]:
        annotations = image.read()
        with parsing(f"{pred}, for {image}", _FORMAT):
            detections = [
                _detection(entry, class_of[parse_int(entry["category_id"])], annotations.hw)
                for entry in entries_of_image.get(image.id, ())
                if parse_int(entry["category_id"]) in class_of
            ]
        return detections, true_objects(annotations)

    in_order_of_ids = sorted(truth.images, key=lambda image: (len(image.id), image.id))  # which settles tied scores
    empty_scores = partial(AveragePrecision, truth.labels.names, scored_detections(truth.most_of_a_class))
    return score_pairs([(pred, image) for image in in_order_of_ids], empty_scores, read, verbose)


def _truth_of_file(path: Path) -> _Truth | None:
    """Of a COCO instances file that states its images' sizes, so that they need not be at hand."""
    if path.suffix.lower() != ".json" or is_panoptic_json(path):
        return None
    file = read_instances_file(path)
    index_of = {name: index for index, name in enumerate(file.category_ids)}

    def read(position: int) -> Annotations:
        hw, instances = read_objects(path, file.images[position], (0, 0))
        return Annotations(hw, [instance._replace(label=index_of[str(instance.label)]) for instance in instances])

    if not all(image.hw for image in file.images):
        return None
    images = [_TrueImage(str(one.id), PurePath(one.file_name), partial(read, at)) for at, one in enumerate(file.images)]
    counts = Counter((image.id, entry["name"]) for image in file.images for entry in image.objects)
    labels = Labels(tuple(file.category_ids), ids=tuple(file.category_ids.values()))
    return _Truth(path, labels, images, max(counts.values(), default=0))


def _truth_of_dataset(data: PathLike, split: str, verbose: bool) -> _Truth:
    dataset = InstanceDataset(data, split)
    images = [
        _TrueImage(str(dataset.image_id(index)), path, partial(dataset.truth, index))
        for index, path in enumerate(dataset.images)
    ]
    if len({image.id for image in images}) < len(images):
        raise DataError(f"The splits of {dataset.config.file} share image ids. Choose one with split=.")
    return _Truth(dataset.config.file, dataset.labels, images, dataset.scan_labels(verbose).most_of_a_class)


def _detection(entry: Entry, category: int, hw: tuple[int, int]) -> Entry:
    if not entry.get("segmentation"):
        raise ValueError("a detection has only a box. Save the masks too")
    return coco_object(read_object(entry, category, hw), hw) | {"score": float(entry["score"])}


def _by_id(entries: Sequence[Entry], truth: _Truth, pred: Path) -> dict[str, list[Entry]]:
    by_image: dict[str, list[Entry]] = {}
    for entry in entries:
        by_image.setdefault(str(entry["image_id"]), []).append(entry)
    if unknown := sorted(by_image.keys() - {image.id for image in truth.images}):
        raise DataError(f"{pred} has the image {preview(unknown)}, which {truth.file} does not list.")
    return by_image


def _by_name(entries: Sequence[Entry], truth: _Truth, pred: Path) -> dict[str, list[Entry]]:
    """predict cannot know a dataset's ids, and may have been given more images than it has."""
    images_of_stem: dict[str, list[_TrueImage]] = {}
    for image in truth.images:
        images_of_stem.setdefault(image.path.stem, []).append(image)
    by_image: dict[str, list[Entry]] = {}
    for entry in entries:
        name = PurePath(entry["file_name"].replace("\\", "/"))
        alike = images_of_stem.get(name.stem, [])
        alike = [image for image in alike if image.path.parts[-len(name.parts) :] == name.parts] or alike
        if len(alike) > 1:
            raise DataError(f"{pred} has the image {name}, and {truth.file} has several of that name.")
        for image in alike:
            by_image.setdefault(image.id, []).append(entry)
    if entries and not by_image:
        raise DataError(f"None of the images of {pred} is in {truth.file}.")
    return by_image


def _classes(entries: Sequence[Entry], truth: _Truth, pred: Path) -> Mapping[int, int]:
    """The true class for each predicted category id: by name where the file gives names. Others are not scored."""
    labels = truth.labels
    name_of_id = {parse_int(entry["category_id"]): entry.get("category_name") for entry in entries}
    if name_of_id and None not in name_of_id.values():
        names = list(map(str, name_of_id.values()))
        matches = [0] if len(names) == len(labels) == 1 else find_classes(names, labels.names)
        if by_name := {id: match for id, match in zip(name_of_id, matches, strict=True) if match is not None}:
            return by_name
        raise DataError(f"{pred} has the classes {preview(names)}, and {truth.file} has {preview(labels.names)}.")
    by_id = {labels.category_id(index): index for index in range(len(labels))}
    if unknown := sorted(name_of_id.keys() - by_id.keys()):
        raise DataError(f"{pred} uses category {preview(unknown)}, which {truth.file} does not list.")
    return by_id
