"""A training run's folder: its checkpoints, its log and its pictures."""

import csv
import io
import json
import time
from pathlib import Path
from typing import NamedTuple

import yaml
from PIL import Image

from libreseg.drawing import charts
from libreseg.errors import OutputError, UsageError
from libreseg.formats.images import encode_image
from libreseg.hub.checkpoint import Checkpoint
from libreseg.runs.location import RunLocation
from libreseg.runs.run import Run
from libreseg.tasks import TASKS, Task
from libreseg.training.state import Progress, RunState, read_settings

_GROUP = "training"
_ARGUMENTS, _LOG, _CURVES, _SAMPLES = "args.yaml", "results.csv", "results.png", "predictions.jpg"
_LOG_COLUMNS = ("epoch", "step", "time", "lr", "train/loss")
_CURVES_SECONDS = 60
"""A chart takes a third of a second, so it is drawn no more often than this."""


class WeightNames(NamedTuple):
    best: str
    last: str

    @classmethod
    def of(cls, task: Task) -> "WeightNames":
        return cls(f"weights/best-{task.name}.safetensors", f"weights/last-{task.name}.safetensors")


class TrainingFolder:
    """Only the main process has one."""

    def __init__(self, folder: Path, task: Task, resumed: bool) -> None:
        self._names = WeightNames.of(task)
        self._curves_drawn = time.monotonic()
        self._run = Run(folder)
        try:
            self._claim_files(resumed)
        except BaseException:
            self._run.close()
            raise

    def close(self) -> None:
        self._run.close()

    def save(self, state: RunState) -> None:
        """The last checkpoint goes first, and holds all that is needed to write the rest again after a kill."""
        self._run.write(_GROUP, self._names.last, state.encode())
        if state.progress.is_at_best:
            self.save_best(state.checkpoint)
        self.save_log(state.checkpoint, state.progress)

    def save_best(self, checkpoint: Checkpoint) -> None:
        self._run.write(_GROUP, self._names.best, checkpoint.encode())

    def save_log(self, checkpoint: Checkpoint, progress: Progress) -> None:
        description = json.loads(checkpoint.description())
        model = {key: description[key] for key in ("names", "bands", "value_range")}
        model["short_side"] = checkpoint.view.short_side if checkpoint.view else checkpoint.imgsz
        record = description["training"]
        arguments = record["settings"] | model | record["data"] | {"best_scores": record["best_scores"]}
        self._run.write(_GROUP, _ARGUMENTS, yaml.safe_dump(arguments, sort_keys=False, allow_unicode=True).encode())
        if not progress.history:
            return
        metrics = list(dict.fromkeys(key for row in progress.history for key in row if key not in _LOG_COLUMNS))
        log = io.StringIO()
        writer = csv.DictWriter(log, [*_LOG_COLUMNS, *metrics])
        writer.writeheader()
        writer.writerows(progress.history)
        self._run.write(_GROUP, _LOG, log.getvalue().encode())
        if progress.finished or time.monotonic() - self._curves_drawn > _CURVES_SECONDS:
            curves = charts.curves(progress.history, "epoch", ["train/loss", *metrics[:2]])
            self._run.write(_GROUP, _CURVES, encode_image(curves, "PNG"))
            self._curves_drawn = time.monotonic()

    def save_samples(self, sheet: Image.Image) -> None:
        self._run.write(_GROUP, _SAMPLES, encode_image(sheet, "JPEG"))

    def _claim_files(self, resumed: bool) -> None:
        run, files = self._run, [*self._names, _ARGUMENTS, _LOG, _CURVES, _SAMPLES]
        if resumed:
            # The run goes on from the last checkpoint, whoever put it there. Release 0.1.0 kept no journal at all.
            for name in [self._names.last] if _GROUP in run.groups else files:
                run.adopt(_GROUP, name)
        elif any((run.folder / "weights").glob("*.safetensors")):
            raise OutputError(
                f"{run.folder} holds trained weights, which a new run would replace. Pass another name=, or delete "
                f"them. To go on with that run, even on data that has moved, resume {run.folder / self._names.last}."
            )
        run.require_free(_GROUP, files)
        if not resumed:
            run.discard(_GROUP)


def is_run_weights(path: Path) -> bool:
    """Whether a file is a training run's best or last checkpoint."""
    path = path.resolve()
    return any(f"{path.parent.name}/{path.name}" in WeightNames.of(task) for task in TASKS.values())


def find_run(model: str, data: str | None, location: RunLocation, task: Task) -> Path | None:
    """The run whose folder or last checkpoint `model` is; else the latest run of that model on `data`."""
    names = WeightNames.of(task)
    path = Path(model).expanduser().absolute()
    if (path / names.last).is_file():
        return path
    if path.is_file() and path == path.parent.parent / names.last:
        return path.parent.parent
    for folder in location.earlier():
        if (folder / names.last).is_file():
            settings = read_settings(folder / names.last)
            same_model = settings.model.casefold() == model.casefold() or path == (folder / names.best).absolute()
            if same_model and data in (None, settings.data):
                return folder
    if data is None:
        raise UsageError(
            f"Found no run of {model} to resume. Pass its {names.last} as the model, or data= to start one."
        )
    return None
