"""A training run's folder: its checkpoints, its log and the state that lets it resume."""

import csv
import json
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor

from libreseg import charts
from libreseg.errors import UsageError
from libreseg.files import atomic, earlier_runs
from libreseg.hub.checkpoint import METADATA_KEY, TRAINING, Checkpoint, read_checkpoint, read_tensors, write_tensors
from libreseg.results.result import save_picture
from libreseg.training.settings import Place, Settings

BEST, LAST = "weights/best-semantic.safetensors", "weights/last-semantic.safetensors"
_STATE_KEY = "libreseg_training"
_COLUMNS = ("epoch", "step", "time", "lr", "train/loss")
_METRICS = ("metrics/mIoU", "metrics/pixel_accuracy", "metrics/mDice")


@dataclass
class Progress:
    step: int = 0
    seconds: float = 0.0
    validation_cost: float = 0.0
    """The seconds that the next validation is expected to take."""
    validation_spent: float = 0.0
    history: list[dict[str, float]] = field(default_factory=list)
    best: dict[str, Any] = field(default_factory=dict)
    """The best validation's metrics, with its `step`."""
    stale: int = 0
    """Validations since the best."""
    finished: bool = False
    scaler: dict[str, Any] = field(default_factory=dict)

    def validated(self, metrics: dict[str, Any]) -> None:
        self.history[-1] |= {key: metrics[key] for key in _METRICS}
        self.stale += 1
        if not self.best or metrics["fitness"] > self.best["fitness"] or math.isnan(self.best["fitness"]):
            self.best, self.stale = metrics | {"step": self.step}, 0


def save(folder: Path, checkpoint: Checkpoint, moments: dict[int, Any], settings: Settings, progress: Progress) -> None:
    """The last checkpoint goes first, and holds all that is needed to write the rest again after a kill."""
    extra = {f"{TRAINING}{index}/{key}": value for index, state in moments.items() for key, value in state.items()}
    state = json.dumps({"settings": asdict(settings), "progress": asdict(progress)})
    write_tensors(
        folder / LAST, checkpoint.weights | extra, {METADATA_KEY: checkpoint.description(), _STATE_KEY: state}
    )
    publish(folder, checkpoint, progress)


def publish(folder: Path, checkpoint: Checkpoint, progress: Progress) -> None:
    if progress.best.get("step") == progress.step:
        checkpoint.save(folder / BEST)
    if progress.history:
        with atomic(folder / "results.csv") as partial, partial.open("w", newline="") as file:
            writer = csv.DictWriter(file, [*_COLUMNS, *_METRICS])
            writer.writeheader()
            writer.writerows(progress.history)
        curves = charts.curves(progress.history, "epoch", ("train/loss", *_METRICS[:2]))
        save_picture(curves, folder / "results.png")


def read_state(path: Path) -> tuple[Settings, Progress] | None:
    """None for a checkpoint that is not a run's last."""
    with safe_open(path, "pt") as file:
        stored = (file.metadata() or {}).get(_STATE_KEY)
    if not stored:
        return None
    state = json.loads(stored)
    return Settings(**state["settings"]), Progress(**state["progress"])


def read_last(folder: Path) -> tuple[Checkpoint, dict[int, dict[str, Tensor]]]:
    """The last checkpoint, and its optimiser's moments."""
    checkpoint, moments = read_checkpoint(folder / LAST).in_memory(), dict[int, dict[str, Tensor]]()
    for key, tensor in read_tensors(folder / LAST)[0].items():
        if key.startswith(TRAINING):
            _, index, name = key.split("/")
            moments.setdefault(int(index), {})[name] = torch.clone(tensor)
    return checkpoint, moments


def find_run(model: str, data: str | None, place: Place) -> Path | None:
    """The run whose last checkpoint `model` is; else the newest run of that model on `data`."""
    path = Path(model).expanduser().absolute()
    if path.is_file() and path == path.parent.parent / LAST:
        return path.parent.parent
    for folder in earlier_runs(place.project, place.name):
        state = read_state(folder / LAST) if (folder / LAST).is_file() else None
        own = state and (state[0].model.casefold() == model.casefold() or path == (folder / BEST).absolute())
        if state and own and data in (None, state[0].data):
            return folder
    if data is None:
        raise UsageError(f"Found no run of {model} to resume. Pass its {LAST} as the model, or data= to start one.")
    return None
