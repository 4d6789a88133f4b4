"""Scoring a folder of masks against another, or against a dataset's labels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from libreseg.data import SemanticDataset
from libreseg.data.coding import MaskCoding, MaskRules, parse_mapping, read_rules, two_class_coding
from libreseg.data.config import DatasetConfig
from libreseg.data.examples import ALL
from libreseg.data.stems import pair_by_stem
from libreseg.data.survey import MaskFile, survey_masks
from libreseg.errors import DataError, UsageError, preview
from libreseg.files import PathLike
from libreseg.formats.depth import DEFAULT_RULE
from libreseg.formats.images import count_pages
from libreseg.formats.legends import find_legend
from libreseg.formats.masks import MASK_SUFFIXES
from libreseg.labels import Labels, Names
from libreseg.metrics import ConfusionMatrix
from libreseg.metrics.common import class_keys
from libreseg.progress import note
from libreseg.sources.keys import page_key
from libreseg.sources.paths import files_in, images_in
from libreseg.tasks.saved import score_pairs


def score_masks(
    truth: Path | None,
    pred: Path,
    verbose: bool,
    data: PathLike | None = None,
    split: str | None = None,
    names: Names | None = None,
    **rules: Any,
) -> dict[str, Any]:
    """`rules` are the fields of MaskRules."""
    if truth is None or _holds_outlines(truth):
        if names is not None or rules:
            raise UsageError("With a dataset as the truth, names and the masks' keys belong in its YAML.")
        dataset = SemanticDataset(data or truth or "", split or (ALL if truth else "val"))
        for remark in dataset.notes():
            note(f"Note: {remark}", verbose)
        return _score_dataset(dataset, pred, verbose)
    if split:
        raise UsageError("split= chooses among a dataset's images. Leave out truth=, or split=.")
    config = DatasetConfig(data) if data else None
    if "label_mapping" in rules:
        rules["label_mapping"] = parse_mapping(dict(rules["label_mapping"]))
    stated = replace(read_rules(config) if config else MaskRules(), **rules)
    own_names = class_keys(names) if names is not None else config.names() if config else None
    return _score_folder(truth, pred, own_names, stated, verbose)


def _holds_outlines(truth: Path) -> bool:
    """A COCO file, or an export with LabelMe's or YOLO's files for its images."""
    if truth.is_file():
        return True
    stems = {image.stem for image in images_in(truth)}
    return any(path.stem in stems for suffix in (".json", ".txt") for path in files_in(truth, suffix))


def _score_dataset(dataset: SemanticDataset, pred: Path, verbose: bool) -> dict[str, Any]:
    files = [MaskFile(image, dataset.page(index)) for index, image in enumerate(dataset.images)]
    predicted = _predictions_for(files, pred)
    truth_coding = getattr(dataset.reader, "coding", None)
    index_of = {file: index for index, file in enumerate(files)}
    coding = _coding_of_predictions(dataset.labels, truth_coding, list(predicted.values()))
    return _score(predicted, coding, lambda file: dataset.truth(index_of[file]), verbose)


def _score_folder(
    truth: Path, pred: Path, names: Sequence[str] | None, rules: MaskRules, verbose: bool
) -> dict[str, Any]:
    true = [MaskFile(path, page) for path in _masks_in(truth) for page in range(count_pages(path, DEFAULT_RULE))]
    predicted = _predictions_for(true, pred)
    legend = find_legend((truth, truth.parent))
    predicted_values: frozenset[int] = frozenset()
    if not names and not legend:
        survey = survey_masks(list(predicted.values()))
        predicted_values = frozenset({0, 255} if survey.shows_object_on_black else survey.pixels)
        if rules == MaskRules():
            _refuse_shifted(truth, survey_masks(true).pixels.keys() - {255}, predicted_values - {255})
    coding = MaskCoding.settle(names, rules, legend, lambda: true, predicted_values)
    predicted_coding = _coding_of_predictions(coding.labels, coding, list(predicted.values()))
    return _score(predicted, predicted_coding, coding.read, verbose)


def _refuse_shifted(truth: Path, true_values: set[int], predicted_values: frozenset[int]) -> None:
    are_one_apart = true_values - {0} == {value + 1 for value in predicted_values}
    if are_one_apart and len(predicted_values) > 1 and 0 in predicted_values:
        raise DataError(
            f"The classes in {truth} seem to count from 1, and the predictions' from 0. If so, pass "
            "reduce_zero_label=True; if not, pass names=."
        )


def _score(
    predicted: Mapping[MaskFile, MaskFile],
    coding: MaskCoding,
    read_truth: Callable[[MaskFile], np.ndarray],
    verbose: bool,
) -> dict[str, Any]:
    pairs = [(ours, theirs) for theirs, ours in predicted.items()]
    empty_scores = partial(ConfusionMatrix, coding.labels.names, coding.labels.ignore_index)
    return score_pairs(pairs, empty_scores, lambda ours, theirs: (coding.read(ours), read_truth(theirs)), verbose)


def _masks_in(folder: Path) -> list[Path]:
    """Where a folder has masks in a lossless format, its JPEG files are the photos."""
    files = [path for path in images_in(folder) if path.suffix.lower() in MASK_SUFFIXES]
    lossless_folders = {path.parent for path in files if path.suffix.lower() not in (".jpg", ".jpeg")}
    masks = [
        path for path in files if path.suffix.lower() not in (".jpg", ".jpeg") or path.parent not in lossless_folders
    ]
    if not masks:
        raise DataError(f"{folder} holds no masks.")
    return masks


def _predictions_for(true: Sequence[MaskFile], pred: Path) -> dict[MaskFile, MaskFile]:
    """By stem, within folders that end alike."""
    candidates = _by_folder(_masks_in(pred))
    stacks = {file.path for file in true if file.page}
    name_of = {
        file: file.path.with_stem(page_key(file.path.stem, file.page)) if file.path in stacks else file.path
        for file in true
    }
    found: dict[Path, Path] = {}
    for folder, names in _by_folder(list(name_of.values())).items():
        nearest = max(candidates, key=lambda other: _shared_ending(folder, other.relative_to(pred)))
        found |= pair_by_stem(names, candidates[nearest])
    same_stem = {path.stem: path for paths in candidates.values() for path in paths} if stacks else {}
    predicted = {file: MaskFile(found[name]) for file, name in name_of.items() if name in found}
    predicted |= {
        file: MaskFile(same_stem[file.path.stem], file.page)
        for file in true
        if file.path in stacks and file.path.stem in same_stem
    }
    if missing := [str(name) for file, name in name_of.items() if file not in predicted]:
        raise DataError(f"{pred} has no prediction for {preview(missing)}. A score over fewer would be wrong.")
    if len(set(predicted.values())) < len(predicted):
        raise DataError(f"{pred} must have the folders of the truth, since several true masks share a name.")
    return {file: predicted[file] for file in true}


def _by_folder(paths: Sequence[Path]) -> dict[Path, list[Path]]:
    by_folder: dict[Path, list[Path]] = {}
    for path in paths:
        by_folder.setdefault(path.parent, []).append(path)
    return by_folder


def _shared_ending(folder: Path, relative: Path) -> int:
    """The count of names in `relative` if `folder` ends with them all, and else -1."""
    count = len(relative.parts)
    return count if not count or folder.parts[-count:] == relative.parts else -1


def _coding_of_predictions(labels: Labels, truth: MaskCoding | None, files: Sequence[MaskFile]) -> MaskCoding:
    """Class indices, as predict saves them. A value that is no index means what it does in the truth."""
    if len(labels) == 2:
        survey = survey_masks(files)
        if survey.shows_object_on_black and (coding := two_class_coding(labels, MaskRules(), survey)):
            return coding
    ignored = {labels.ignore_index: labels.ignore_index}
    as_in_truth = truth.class_of_value if truth else {}
    indices = {index: index for index in range(len(labels))}
    return MaskCoding(labels, ignored | as_in_truth | indices)
