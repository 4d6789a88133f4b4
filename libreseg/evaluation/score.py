"""Scoring saved predictions, with no model and no torch."""

from pathlib import Path
from typing import Any

from libreseg.errors import DataError, UsageError
from libreseg.files import PathLike
from libreseg.labels import Names
from libreseg.tasks import TASKS


def score(
    truth: PathLike,
    pred: PathLike,
    *,
    truth_dir: PathLike | None = None,
    pred_dir: PathLike | None = None,
    names: Names | None = None,
    ignore_index: int | None = None,
    verbose: bool = True,
) -> dict[str, Any]:
    """val's scores for predictions that were saved.

    Args:
        truth: A COCO panoptic JSON file, or a folder of masks.
        pred: The predictions, in the same form.
        truth_dir: The PNG folder of `truth`. By default, the JSON's name without its extension.
        pred_dir: The same for `pred`.
        names: The masks' class names. By default, classes are named by their values.
        ignore_index: The true masks' value for no label. By default, 255.
        verbose: Show progress on stderr.
    """
    truth_path, pred_path = Path(truth).expanduser(), Path(pred).expanduser()
    for path in (truth_path, pred_path):
        if not path.exists():
            raise DataError(f"{path} does not exist. Check the path.")
    scorers = [task.saved_scorer for task in TASKS.values() if task.saved_scorer]
    scorer = next((scorer for scorer in scorers if scorer.reads(truth_path) and scorer.reads(pred_path)), None)
    if not scorer:
        raise UsageError(f"truth= and pred= must both be {', or both '.join(scorer.form for scorer in scorers)}.")
    options = {"truth_dir": truth_dir, "pred_dir": pred_dir, "names": names, "ignore_index": ignore_index}
    given = {name: value for name, value in options.items() if value is not None}
    if unused := [name for name in given if name not in scorer.options]:
        raise UsageError(f"{unused[0]}= is not for {scorer.form}. Leave it out.")
    return scorer.score(truth_path, pred_path, verbose, **given)
