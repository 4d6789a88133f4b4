"""A dataset's problems and class counts, with no model and no torch."""

from collections import Counter
from functools import partial
from typing import Any

from libreseg.data.base import Dataset, LabelFacts
from libreseg.data.config import DatasetConfig
from libreseg.errors import DataError, preview
from libreseg.files import PathLike
from libreseg.formats.images import read_image
from libreseg.metrics.common import class_keys
from libreseg.parallel import THREADS, ordered_map
from libreseg.progress import bar
from libreseg.tasks import TASKS, Task, find_task


def check(data: PathLike, *, split: str | None = None, task: str | None = None, verbose: bool = True) -> dict[str, Any]:
    """Read every image and label of a dataset.

    Args:
        data: The dataset's YAML file, or "shapes".
        split: The one split to read. By default, all that have labels.
        task: Which labels to read. By default, panoptic ones if the YAML has `annotations`.
        verbose: Show progress on stderr.

    Returns:
        A dict of `task`, `splits` with their class counts, `problems`, which would stop val or train, and `notes`.
    """
    config = DatasetConfig(data)
    chosen = find_task(task) if task else _task_with_labels(config)
    report: dict[str, Any] = {"task": chosen.name, "splits": {}, "problems": [], "notes": []}
    for name in [split] if split else chosen.dataset_type.labelled_splits(config) or ["val"]:
        try:
            dataset = chosen.dataset_type(data, name)
        except DataError as error:
            if str(error) not in report["problems"]:
                report["problems"].append(str(error))
            continue
        _check_split(dataset, report, verbose)
    return report


def _task_with_labels(config: DatasetConfig) -> Task:
    *preferred, fallback = TASKS.values()
    return next((task for task in preferred if task.dataset_type.labelled_splits(config)), fallback)


def _check_split(dataset: Dataset, report: dict[str, Any], verbose: bool) -> None:
    amounts, image_counts = Counter[int](), Counter[int]()
    outcomes = ordered_map(partial(_inspect, dataset), range(len(dataset)), 2 * THREADS)
    for outcome in bar(f"check {dataset.split}", len(dataset), verbose, iterable=outcomes, leave=False):
        if isinstance(outcome, DataError):
            report["problems"].append(str(outcome))
        else:
            amounts.update(outcome.amounts)
            image_counts.update(outcome.amounts.keys())
    classes = {
        key: {"images": image_counts[index], dataset.unit: amounts[index]}
        for index, key in enumerate(class_keys(dataset.labels.names))
    }
    report["splits"][dataset.split] = {"images": len(dataset), "classes": classes}
    absent = [name for name, row in classes.items() if not row["images"]]
    notes = [f"no image has {preview(absent)}."] if absent else []
    report["notes"] += [f"{dataset.split}: {note}" for note in notes + dataset.notes()]


def _inspect(dataset: Dataset, index: int) -> LabelFacts | DataError:
    try:
        read_image(dataset.images[index])
        return dataset.inspect(index)
    except DataError as error:
        return error
