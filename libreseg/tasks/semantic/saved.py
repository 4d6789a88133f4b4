"""Scoring one folder of masks against another."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from libreseg.arrays import areas
from libreseg.data.coding import MaskCoding, MaskRules
from libreseg.data.pairing import ROBOFLOW_SUFFIX
from libreseg.errors import DataError, preview
from libreseg.formats.masks import MASK_SUFFIXES, find_legend, read_values
from libreseg.labels import Labels, Names
from libreseg.metrics import ConfusionMatrix
from libreseg.metrics.common import class_keys
from libreseg.parallel import THREADS, ordered_map
from libreseg.sources.paths import images_in
from libreseg.tasks.saved import score_pairs


def score_mask_folders(
    truth_path: Path, pred_path: Path, verbose: bool, names: Names | None = None, ignore_index: int | None = None
) -> dict[str, Any]:
    true, predicted = _masks_in(truth_path), _masks_in(pred_path)
    if missing := [str(path) for stem, path in true.items() if stem not in predicted]:
        raise DataError(f"{pred_path} has no prediction for {preview(missing)}. A score over fewer would be wrong.")
    pairs = [(predicted[stem], path) for stem, path in true.items()]

    legend = find_legend((truth_path, truth_path.parent))
    rules = MaskRules(ignore_index)
    if names is None and legend:
        names = list(legend.names.values())
    if names is None:
        values = _class_values([path for pair in pairs for path in pair], ignore_index)
        names = list(map(str, values))
        if values != list(range(len(values))):
            rules = MaskRules(label_mapping={value: index for index, value in enumerate(values)})
    labels = Labels(tuple(class_keys(names)))
    true_coding = MaskCoding.settle(labels, rules, legend, true.values)
    predicted_coding = true_coding if rules.label_mapping else _coding_of_predictions(true_coding)

    empty_scores = partial(ConfusionMatrix, labels.names, labels.ignore_index)
    return score_pairs(
        pairs, empty_scores, lambda ours, theirs: (predicted_coding.read(ours), true_coding.read(theirs)), verbose
    )


def _masks_in(folder: Path) -> dict[str, Path]:
    """By relative path and stem."""
    masks = [path for path in images_in(folder) if path.suffix.lower() in MASK_SUFFIXES]
    if not masks:
        raise DataError(f"{folder} holds no masks. They must be PNG or another lossless format.")
    return {str(path.relative_to(folder).with_suffix("")).removesuffix(ROBOFLOW_SUFFIX): path for path in masks}


def _class_values(masks: Sequence[Path], ignore_index: int | None) -> list[int]:
    """Every value up to the largest that occurs; but past 8 bits, only those that occur."""
    areas_by_mask = ordered_map(lambda path: areas(read_values(path)), masks, THREADS)
    values = {int(value) for mask_areas in areas_by_mask for value in mask_areas} - {ignore_index, 65535}
    largest = max({1, *values} - {255})
    if largest < 255:
        return list(range(largest + 1))
    return sorted(values if len(values) > 256 else values - {255})


def _coding_of_predictions(truth: MaskCoding) -> MaskCoding:
    """Class indices, as predict saves them. A value that is no index means what it does in the truth."""
    ignore = truth.labels.ignore_index
    indices = {index: index for index in range(len(truth.labels))}
    return replace(truth, class_of_value={ignore: ignore} | truth.class_of_value | indices, class_of_color=None)
