"""train: from the user's arguments to a new or a resumed run."""

import time
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import torch

from libreseg.data.base import Dataset, TrainingDataset
from libreseg.data.config import DatasetConfig
from libreseg.errors import DataError, UsageError, require_count
from libreseg.evaluation.validation import Validation
from libreseg.files import PathLike
from libreseg.formats.depth import PixelRule
from libreseg.progress import note
from libreseg.runs.location import RunLocation
from libreseg.runtimes.memory import explaining_out_of_memory
from libreseg.tasks import Task
from libreseg.training.folder import TrainingFolder, WeightNames, find_run
from libreseg.training.initial import InitialModel
from libreseg.training.loop import Trainer, Workplace
from libreseg.training.plan import Planner, Sizes
from libreseg.training.process_group import ProcessGroup
from libreseg.training.scale import measure_pixel_rule
from libreseg.training.settings import Overrides, resumed_settings
from libreseg.training.start import new_state
from libreseg.training.state import RunState, read_settings, read_state


@dataclass(frozen=True)
class TrainRequest:
    model: InitialModel
    data: PathLike | None
    overrides: Overrides
    location: RunLocation
    resume: bool
    workers: int
    verbose: bool


def train(request: TrainRequest) -> dict[str, Any]:
    began = time.monotonic()
    require_count("workers", request.workers, 0)
    if request.data is None and not request.resume:
        raise UsageError("train needs data=: a dataset's folder or YAML file, or 'shapes'.")
    with ExitStack() as stack:
        group = stack.enter_context(closing(ProcessGroup(request.model.device)))
        stack.enter_context(torch.random.fork_rng([]))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(explaining_out_of_memory("Lower batch or imgsz, or train on fewer classes."))
        return _train(request, group, stack, began)


def _train(request: TrainRequest, group: ProcessGroup, stack: ExitStack, began: float) -> dict[str, Any]:
    model, verbose = request.model, request.verbose and group.is_main
    task = model.task
    names = WeightNames.of(task)
    data = None if request.data is None else str(DatasetConfig(request.data).file)
    resumed = group.on_main(lambda: find_run(model.name, data, request.location, task)) if request.resume else None
    if resumed:
        data = data or read_settings(resumed / names.last).data
    assert data

    dataset = task.dataset_type(data, "train")
    assert isinstance(dataset, TrainingDataset)
    scan = dataset.scan_labels(verbose)
    dataset.require_something_to_learn(scan)

    if resumed:
        path, folder = resumed, _claim(resumed, task, True, group, stack)  # first, so that no other run moves it on
        state = _resumed_state(resumed / names.last, dataset, request.overrides)
        dataset.rule = state.checkpoint.rule
        validation = Validation(task, data, "val", dataset.labels, dataset.rule, verbose)
        note(f"Resuming {resumed} at step {state.progress.step}", verbose)
    else:
        note("Found no run to resume, so starting a new one.", verbose and request.resume)
        dataset.rule = PixelRule(dataset.rule.bands or model.checkpoint.rule.bands)
        dataset.rule = measure_pixel_rule(dataset)
        validation = Validation(task, data, "val", dataset.labels, dataset.rule, verbose)
        plan = group.on_main(Planner(model, dataset, scan, validation.scan, request.overrides).plan)
        state = new_state(model, dataset, plan, request.overrides)
        path = group.on_main(request.location.create)
        folder = _claim(path, task, False, group, stack)
        note(_choices(plan.sizes, dataset.rule), verbose)

    place = Workplace(group, model.precision, validation, folder, path / names.best, began, verbose)
    Trainer(state, dataset, place).run(request.workers)
    best = {key: value for key, value in state.progress.best.items() if key != "step"}
    note(f"Best {task.report.keys[0]} {best['fitness']:.4f}. Saved to {path}", verbose)
    return {
        "best_checkpoint": str(path / names.best),
        "last_checkpoint": str(path / names.last),
        "save_dir": str(path),
    } | best


def _claim(path: Path, task: Task, resumed: bool, group: ProcessGroup, stack: ExitStack) -> TrainingFolder | None:
    """The folder for the main process, and None for the others."""
    claimed: list[TrainingFolder] = []
    group.on_main(lambda: claimed.append(stack.enter_context(closing(TrainingFolder(path, task, resumed)))))
    return claimed[0] if claimed else None


def _choices(sizes: Sizes, rule: PixelRule) -> str:
    choices = f"Images are fitted to a short side of {sizes.short_side} pixels, {sizes.reason}."
    if sizes.short_side > sizes.window:
        choices += f" The network sees windows of {sizes.window}."
    if not isinstance(rule.value_range, str):
        choices += " Their values from {:g} to {:g} become black to white.".format(*rule.value_range)
    return choices


def _resumed_state(last: Path, dataset: Dataset, overrides: Overrides) -> RunState:
    state = read_state(last)
    settings = resumed_settings(state.settings, str(dataset.config.file), overrides)
    if state.checkpoint.labels.names != dataset.labels.names:
        raise DataError(f"The classes of {settings.data} are not those that the run of {last} began with.")
    if msgspec.structs.replace(settings, data=state.settings.data) != state.settings:
        state.progress.finished = False
    return state._replace(settings=settings)
