"""Scoring saved predictions, with no model and no torch."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from libreseg.errors import DataError, UsageError
from libreseg.files import PathLike
from libreseg.labels import Names
from libreseg.tasks import TASKS

_FOR_EVERY_TASK = ("truth", "pred", "verbose")


def score(
    truth: PathLike | None = None,
    pred: PathLike | None = None,
    *,
    data: PathLike | None = None,
    split: str | None = None,
    truth_dir: PathLike | None = None,
    pred_dir: PathLike | None = None,
    names: Names | None = None,
    ignore_index: int | None = None,
    reduce_zero_label: bool | None = None,
    label_mapping: Mapping[int, int] | None = None,
    verbose: bool = True,
) -> dict[str, Any]:
    """val's scores for predictions that were saved.

    Args:
        truth: A COCO JSON file, or a folder of masks.
        pred: A COCO panoptic JSON file, a COCO results file, or a folder of masks.
        data: A dataset's folder or YAML file, as the truth. Beside a folder of masks, it only says how to read them.
        split: The dataset's split. By default, "val".
        truth_dir: The PNG folder of a panoptic `truth`. By default, the JSON's name without its extension.
        pred_dir: The same for `pred`.
        names: The masks' class names. By default, classes are named by their values.
        ignore_index: The true masks' value for no label. By default, 255.
        reduce_zero_label: In the true masks, 0 is no label and classes count from 1.
        label_mapping: Each true value's class index. Values that it leaves out are ignored.
        verbose: Show progress on stderr.
    """
    options = {name: value for name, value in locals().items() if value is not None and name not in _FOR_EVERY_TASK}
    if pred is None or (truth is None and data is None):
        raise UsageError("score needs pred=, and truth= or data=.")
    truth_path, pred_path = None if truth is None else Path(truth).expanduser(), Path(pred).expanduser()
    for path in (truth_path, pred_path):
        if path and not path.exists():
            raise DataError(f"{path} does not exist. Check the path.")
    scorers = [task.saved_scorer for task in TASKS.values() if task.saved_scorer]
    scorer = next((scorer for scorer in scorers if scorer.reads(pred_path)), None)
    if not scorer:
        raise UsageError(f"pred= must be {' or '.join(scorer.form for scorer in scorers)}.")
    if unused := [name for name in options if name not in scorer.options]:
        raise UsageError(f"{unused[0]}= does not apply when pred= is {scorer.form}. Leave it out.")
    return scorer.score(truth_path, pred_path, verbose, **options)
