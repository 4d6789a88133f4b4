"""train: from the user's arguments to a new or a resumed run."""

import time
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import torch

from libreseg.data.base import Dataset, LabelScan
from libreseg.data.config import DatasetConfig
from libreseg.errors import DataError, UsageError, require_count
from libreseg.evaluation.validation import Validation
from libreseg.files import PathLike
from libreseg.hub.checkpoint import Checkpoint
from libreseg.progress import note
from libreseg.runs.location import RunLocation
from libreseg.runtimes import DTYPES
from libreseg.runtimes.memory import explaining_out_of_memory, require_host_memory
from libreseg.tasks import TASKS, Task
from libreseg.training.folder import TrainingFolder, WeightNames, find_run
from libreseg.training.initial import InitialModel, initial_network
from libreseg.training.loop import Trainer, Workplace
from libreseg.training.process_group import ProcessGroup
from libreseg.training.settings import Overrides, new_settings, resumed_settings
from libreseg.training.state import Progress, RunState, read_settings, read_state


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
        raise UsageError("train needs data=: a dataset's YAML, or 'shapes'.")
    with ExitStack() as stack:
        group = stack.enter_context(closing(ProcessGroup(request.model.device)))
        stack.enter_context(torch.random.fork_rng([]))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(explaining_out_of_memory("Lower batch or imgsz, or train on fewer classes."))
        return _train(request, group, stack, began)


def _train(request: TrainRequest, group: ProcessGroup, stack: ExitStack, began: float) -> dict[str, Any]:
    model, verbose = request.model, request.verbose and group.is_main
    task = TASKS[model.checkpoint.task]
    names = WeightNames.of(task)
    data = None if request.data is None else str(DatasetConfig(request.data).file)
    resumed = group.on_main(lambda: find_run(model.name, data, request.location, task)) if request.resume else None
    if resumed:
        data = data or read_settings(resumed / names.last).data
    assert data

    dataset = task.dataset_type(data, "train")
    scan = dataset.scan_labels(verbose)
    validation = Validation(task, data, "val", dataset.labels, verbose)
    if not scan.amounts:
        raise DataError(f"Every pixel of the train split of {data} is ignored. Check its masks.")

    if resumed:
        path, folder = resumed, _claim(resumed, task, True, group, stack)  # first, so that no other run moves it on
        state = _resumed_state(resumed / names.last, dataset, request.overrides)
        note(f"Resuming {resumed} at step {state.progress.step}", verbose)
    else:
        note("Found no run to resume, so starting a new one.", verbose and request.resume)
        state = _new_state(model, task, dataset, scan, request.overrides)
        path = group.on_main(request.location.create)
        folder = _claim(path, task, False, group, stack)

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


def _new_state(model: InitialModel, task: Task, dataset: Dataset, scan: LabelScan, overrides: Overrides) -> RunState:
    settings = new_settings(model, str(dataset.config.file), dataset.labels, scan, overrides)
    torch.default_generator.manual_seed(settings.seed)
    network = initial_network(model, dataset.labels, settings.imgsz)
    family = model.checkpoint.family
    family.recipe_type(network, settings.freeze)  # which refuses a bad `freeze` before a folder is made
    if model.device.type == "cpu":
        require_host_memory(settings.batch * network.pass_bytes(settings.crop, DTYPES[model.precision].itemsize))
    config = msgspec.structs.asdict(network.config)
    checkpoint = Checkpoint(family, config, settings.imgsz, task.name, task.fit, dataset.labels, network.state_dict())
    return RunState(checkpoint, {}, settings, Progress())


def _resumed_state(last: Path, dataset: Dataset, overrides: Overrides) -> RunState:
    state = read_state(last)
    settings = resumed_settings(state.settings, str(dataset.config.file), overrides)
    if state.checkpoint.labels.names != dataset.labels.names:
        raise DataError(f"The classes of {settings.data} are not those that the run of {last} began with.")
    if msgspec.structs.replace(settings, data=state.settings.data) != state.settings:
        state.progress.finished = False
    return state._replace(settings=settings)
