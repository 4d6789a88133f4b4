"""A dataset's problems and class counts, with no model and no torch."""

import hashlib
import itertools
import math
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from libreseg.data.base import Dataset, LabelFacts
from libreseg.data.config import DatasetConfig
from libreseg.errors import DataError, preview
from libreseg.files import PathLike
from libreseg.metrics.common import class_keys
from libreseg.parallel import THREADS, ordered_map
from libreseg.progress import bar
from libreseg.tasks import TASKS, Task, find_task


def check(data: PathLike, *, split: str | None = None, task: str | None = None, verbose: bool = True) -> dict[str, Any]:
    """Read every image and label of a dataset.

    Args:
        data: The dataset's folder or YAML file, or "shapes".
        split: The one split to read. By default, all that have labels.
        task: Which labels to read. By default, panoptic ones if it has them.
        verbose: Show progress on stderr.

    Returns:
        A dict of `task`, `splits` with their class counts, `problems`, which would stop val or train, and `notes`.
        For a folder without a YAML file, `found` has the fields that were worked out.
    """
    config = DatasetConfig(data)
    chosen = find_task(task) if task else _task_with_labels(config)
    report: dict[str, Any] = {"task": chosen.name, "splits": {}, "problems": [], "notes": []}
    if config.is_discovered:
        report["found"] = config.fields
    images_by_split = {}
    for name in [split] if split else chosen.dataset_type.labelled_splits(config) or ["val"]:
        try:
            dataset = chosen.dataset_type(data, name)
        except DataError as error:
            if str(error) not in report["problems"]:
                report["problems"].append(str(error))
            continue
        images_by_split[name] = _check_split(dataset, report, verbose)
    report["notes"] += _shared_images(images_by_split)
    return report


def _task_with_labels(config: DatasetConfig) -> Task:
    tasks = list(TASKS.values())
    return next((task for task in tasks if task.dataset_type.labelled_splits(config)), tasks[-1])


def _check_split(dataset: Dataset, report: dict[str, Any], verbose: bool) -> dict[bytes, Path]:
    """Adds to the report. Returns the images by a digest of their pixels."""
    amounts, image_counts = Counter[int](), Counter[int]()
    ignored = pixels = 0
    images: dict[bytes, Path] = {}
    outcomes = ordered_map(partial(_inspect, dataset), range(len(dataset)), THREADS)
    shown = bar(f"check {dataset.split}", len(dataset), verbose, iterable=outcomes, leave=False)
    for path, outcome in zip(dataset.images, shown, strict=True):
        if isinstance(outcome, DataError):
            report["problems"].append(str(outcome))
            continue
        digest, facts = outcome
        images[digest] = path
        amounts.update(facts.amounts)
        image_counts.update(facts.amounts.keys())
        ignored, pixels = ignored + facts.ignored, pixels + math.prod(facts.hw)
    classes = {
        key: {"images": image_counts[index], dataset.unit: amounts[index]}
        for index, key in enumerate(class_keys(dataset.labels.names))
    }
    counts = {"images": len(dataset), "labels": dataset.description, "ignored_share": ignored / max(pixels, 1)}
    report["splits"][dataset.split] = counts | {"classes": classes}
    absent = [name for name, row in classes.items() if not row["images"]]
    notes = [f"no image has {preview(absent)}."] if absent else []
    report["notes"] += [f"{dataset.split}: {note}" for note in notes + dataset.notes()]
    return images


def _shared_images(images_by_split: dict[str, dict[bytes, Path]]) -> Iterator[str]:
    for (split, images), (other_split, others) in itertools.combinations(images_by_split.items(), 2):
        if shared := [str(path) for digest, path in others.items() if digest in images]:
            yield f"{split} and {other_split} share {len(shared)} images, which flatters a score: {preview(shared, 3)}."


def _inspect(dataset: Dataset, index: int) -> tuple[bytes, LabelFacts] | DataError:
    try:
        return hashlib.sha256(dataset.image(index).tobytes()).digest(), dataset.inspect(index)
    except DataError as error:
        return error
