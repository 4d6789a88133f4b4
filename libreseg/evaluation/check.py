"""A dataset's problems and class counts, with no model and no torch."""

from collections import Counter
from functools import partial
from typing import Any

from libreseg.data import PanopticDataset, SemanticDataset
from libreseg.data.config import DatasetConfig
from libreseg.errors import DataError, UsageError, some
from libreseg.files import PathLike
from libreseg.metrics.common import class_keys
from libreseg.parallel import THREADS, ordered_map
from libreseg.progress import bar
from libreseg.sources.images import read_image

_DATASETS = {"panoptic": PanopticDataset, "semantic": SemanticDataset}


def check(data: PathLike, *, split: str | None = None, task: str | None = None, verbose: bool = True) -> dict[str, Any]:
    """Read every image and label. `problems` would stop val or train; `notes` would not."""
    config = DatasetConfig(data)
    task = task or ("panoptic" if config.get("annotations") else "semantic")
    if task not in _DATASETS:
        raise UsageError(f"task={task!r}: pass 'panoptic' or 'semantic'.")
    report: dict[str, Any] = {"task": task, "splits": {}, "problems": [], "notes": []}
    annotated = [name for name in config.splits() if task == "semantic" or _has_annotations(config, name)]
    for name in [split] if split else annotated or ["val"]:
        try:
            dataset: Any = _DATASETS[task](data, name)
        except DataError as error:
            report["problems"] += [] if str(error) in report["problems"] else [str(error)]
            continue
        amounts, images = Counter[int](), Counter[int]()
        inspected = ordered_map(partial(_inspect, dataset), range(len(dataset)), 2 * THREADS)
        for found in bar(f"check {name}", len(dataset), verbose, iterable=inspected, leave=False):
            if isinstance(found, str):
                report["problems"].append(found)
            else:
                amounts.update(found)
                images.update(found.keys())
        keys = class_keys(dataset.labels.names)
        classes = {key: {"images": images[at], dataset.unit: amounts[at]} for at, key in enumerate(keys)}
        report["splits"][name] = {"images": len(dataset), "classes": classes}
        report["notes"] += [f"{name}: {note}" for note in _notes(dataset, classes)]
    return report


def _has_annotations(config: DatasetConfig, split: str) -> bool:
    try:
        return bool(config.get("annotations", split))
    except DataError:
        return False


def _inspect(dataset: PanopticDataset | SemanticDataset, index: int) -> Counter[int] | str:
    try:
        read_image(dataset.images[index], str(dataset.images[index]))
        return dataset.inspect(index)[1]
    except DataError as error:
        return str(error)


def _notes(dataset: PanopticDataset | SemanticDataset, classes: dict[str, Any]) -> list[str]:
    notes = []
    if absent := [name for name, row in classes.items() if not row["images"]]:
        notes.append(f"no image has {some(absent)}.")
    if isinstance(dataset, PanopticDataset):
        if dataset.file.unannotated:
            notes.append(f"{dataset.file.unannotated} images have no annotation entry and are left out.")
        if not dataset.labels.things and dataset.config.get("things") is None:
            notes.append("no category is a thing, as in CVAT and Datumaro exports. Add `things: [...]` to the YAML.")
    return notes
