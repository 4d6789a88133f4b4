"""Scoring a COCO results file against a dataset."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from libreseg.data import InstanceDataset
from libreseg.data.examples import ALL
from libreseg.errors import DataError, UsageError, preview
from libreseg.files import PathLike
from libreseg.formats.coco_instances import read_object
from libreseg.formats.text import parse_int, parsing, read_json
from libreseg.labels import find_classes
from libreseg.metrics import AveragePrecision
from libreseg.tasks.instance.evaluator import coco_object, scored_detections, true_objects
from libreseg.tasks.saved import score_pairs

Entry = dict[str, Any]

_FORMAT = "a COCO results file"


class _Image(NamedTuple):
    position: int
    """In the dataset."""
    name: Path

    def __str__(self) -> str:
        return str(self.name)


def score_results_file(
    truth: Path | None, pred: Path, verbose: bool, data: PathLike | None = None, split: str | None = None
) -> dict[str, Any]:
    if truth and data:
        raise UsageError("pred= is a COCO results file, so pass either truth= or data=.")
    dataset = InstanceDataset(data or truth or "", split or (ALL if truth else "val"))
    entries = read_json(pred)
    with parsing(pred, _FORMAT):
        entries_of_image = _by_image(entries, dataset, pred)
        class_of = _classes(entries, dataset, pred)

    def read(predicted: _Image, true: _Image) -> tuple[list[Entry], list[Entry]]:
        annotations = dataset.truth(true.position)
        with parsing(f"{pred}, for {true}", _FORMAT):
            detections = [
                _detection(entry, class_of[parse_int(entry["category_id"])], annotations.hw)
                for entry in entries_of_image[predicted.position]
                if parse_int(entry["category_id"]) in class_of
            ]
        return detections, true_objects(annotations)

    in_order_of_ids = sorted(range(len(dataset)), key=lambda index: str(dataset.image_id(index)).zfill(20))
    pairs = [(_Image(index, pred), _Image(index, dataset.images[index])) for index in in_order_of_ids]
    max_det = scored_detections(dataset.scan_labels(verbose).most_of_a_class)
    return score_pairs(pairs, partial(AveragePrecision, dataset.labels.names, max_det), read, verbose)


def _detection(entry: Entry, category: int, hw: tuple[int, int]) -> Entry:
    if not entry.get("segmentation"):
        raise ValueError("a detection has only a box. Save the masks too")
    return coco_object(read_object(entry, category, hw), hw) | {"score": float(entry["score"])}


def _by_image(entries: Sequence[Entry], dataset: InstanceDataset, pred: Path) -> list[list[Entry]]:
    """By name where the file gives names, since predict cannot know a dataset's ids. An image may have none."""
    by_image: list[list[Entry]] = [[] for _ in range(len(dataset))]
    if all("file_name" in entry for entry in entries):
        positions_of_stem: dict[str, list[int]] = {}
        for position, image in enumerate(dataset.images):
            positions_of_stem.setdefault(image.stem, []).append(position)
        for entry in entries:
            name = PurePosixPath(entry["file_name"].replace("\\", "/"))
            alike = positions_of_stem.get(name.stem, [])
            if len(alike) > 1:
                alike = [at for at in alike if dataset.images[at].parts[-len(name.parts) :] == name.parts] or alike
            if len(alike) > 1:
                raise DataError(f"{pred} has the image {name}, and the dataset has several of that name.")
            for position in alike:
                by_image[position].append(entry)
    else:
        position_of = {str(dataset.image_id(position)): position for position in range(len(dataset))}
        if unknown := sorted({str(entry["image_id"]) for entry in entries} - position_of.keys()):
            raise DataError(f"{pred} has the image {preview(unknown)}, which {dataset.config.file} does not list.")
        for entry in entries:
            by_image[position_of[str(entry["image_id"])]].append(entry)
    if entries and not any(by_image):
        raise DataError(f"None of the images of {pred} is in {dataset.config.file}.")
    return by_image


def _classes(entries: Sequence[Entry], dataset: InstanceDataset, pred: Path) -> Mapping[int, int]:
    """The dataset's class for each predicted category id: by name where the file gives names."""
    labels = dataset.labels
    name_of_id = {parse_int(entry["category_id"]): entry.get("category_name") for entry in entries}
    if None not in name_of_id.values():
        matches = find_classes(list(map(str, name_of_id.values())), labels.names)
        by_name = {id: match for id, match in zip(name_of_id, matches, strict=True) if match is not None}
        if by_name or len(name_of_id) != len(labels):
            return by_name
    by_id = {labels.category_id(index): index for index in range(len(labels))}
    if unknown := sorted(name_of_id.keys() - by_id.keys()):
        raise DataError(f"{pred} uses category {preview(unknown)}, which {dataset.config.file} does not list.")
    return by_id
