"""Settling a new run from the model, the data and the user's arguments, and making its first network."""

import itertools
import math
import statistics
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

import msgspec
import torch
from PIL import Image

from libreseg.data import SemanticDataset
from libreseg.data.base import LabelScan
from libreseg.errors import UsageError
from libreseg.families.network import Network
from libreseg.hub.checkpoint import Checkpoint
from libreseg.inference.geometry import Geometry
from libreseg.runtimes import DTYPES, make_runtime
from libreseg.runtimes.base import Window
from libreseg.runtimes.memory import require_host_memory
from libreseg.tasks import Task
from libreseg.training.batches import Batch, Batches
from libreseg.training.initial import InitialModel, initial_network, needs_new_head
from libreseg.training.scale import measure_view, surviving_side
from libreseg.training.settings import SMALLEST_SIDE, Overrides, Settings
from libreseg.training.state import Progress, RunState

_DEFAULT_EPOCHS = 30
_LARGEST_DEFAULT_SIDE = 512
_TIMED_SIDE = 256
_VALIDATION_SHARE = 0.27
"""Of a `time` budget, the most that one validation should take."""
_PASSES_PER_STEP = 2.5
"""A crop's cost in a training step, in forward passes."""
_HEAD_CROPS = 48
_HEAD_SHARE = 0.08
_FIRST_HEAD_BATCH = 10**6


class Sizes(NamedTuple):
    window: int
    short_side: int
    reason: str


def choose_sizes(
    model: InitialModel, dataset: SemanticDataset, scan: LabelScan, val_scan: LabelScan, overrides: Overrides
) -> Sizes:
    """A trained model keeps its own input size; a new one follows the data's usual short side, within limits."""
    if "imgsz" in overrides:
        return Sizes(overrides["imgsz"], overrides["imgsz"], "as imgsz says")
    checkpoint, patch = model.checkpoint, model.checkpoint.family.patch_size
    natural = round(checkpoint.family.recipe_type.zoom * statistics.median(map(min, scan.sizes_hw)) / patch) * patch
    window = checkpoint.imgsz or min(max(natural, SMALLEST_SIDE), _LARGEST_DEFAULT_SIDE)
    network = initial_network(model, dataset.labels, _TIMED_SIDE)
    short_side = surviving_side(dataset, scan, window, natural, network.stride)
    if short_side > window:
        return Sizes(window, short_side, "since finer labels would be lost at less")
    if "time" in overrides and not checkpoint.is_trained:
        affordable = _affordable_side(model, network, val_scan, _VALIDATION_SHARE * 3600 * overrides["time"])
        if affordable < window:
            side = max(SMALLEST_SIDE, round(max(affordable, window / 2) / patch) * patch)
            return Sizes(side, side, "to leave most of the time for learning")
    return Sizes(window, window, "at which the labels survive")


def choose_config(model: InitialModel, dataset: SemanticDataset, sizes: Sizes, overrides: Overrides) -> dict[str, Any]:
    """The network's, for a run of this length. A trained model keeps its own."""
    checkpoint = model.checkpoint
    if checkpoint.is_trained:
        return checkpoint.config
    expected_steps = partial(_expected_steps, model, dataset, sizes, overrides)
    return checkpoint.family.recipe_type.config_for_length(checkpoint.config, expected_steps)


def new_state(
    model: InitialModel, task: Task, dataset: SemanticDataset, sizes: Sizes, overrides: Overrides
) -> RunState:
    family, labels = model.checkpoint.family, dataset.labels
    settings = _settings(model, dataset, sizes.window, overrides)
    view = measure_view(dataset, sizes.window, sizes.short_side)
    torch.default_generator.manual_seed(settings.seed)
    network = initial_network(model, labels, settings.imgsz)
    if model.device.type == "cpu":
        require_host_memory(settings.batch * network.pass_bytes(settings.crop, DTYPES[model.precision].itemsize))
    recipe = family.recipe_type(network, settings.freeze)
    if needs_new_head(model, labels):
        with closing(Batches(dataset, settings, sizes.short_side)) as batches:
            recipe.to(model.device).start_head(
                _head_batches(batches, settings, model.device), model.checkpoint.is_trained
            )
    weights = {key: tensor.cpu() for key, tensor in network.state_dict().items()}
    config = msgspec.structs.asdict(network.config)
    checkpoint = Checkpoint(
        family, config, settings.imgsz, task.name, task.fit, labels, weights, rule=dataset.rule, view=view
    )
    return RunState(checkpoint, {}, settings, Progress())


def _settings(model: InitialModel, dataset: SemanticDataset, imgsz: int, overrides: Overrides) -> Settings:
    checkpoint, class_weights = model.checkpoint, overrides.get("class_weights")
    if class_weights is not None and (len(class_weights) != len(dataset.labels) or not any(class_weights)):
        raise UsageError(f"class_weights needs {len(dataset.labels)} numbers, one per class, and not all 0.")
    recipe = checkpoint.family.recipe_type
    defaults = recipe.defaults(checkpoint.config, imgsz, model.device.type == "cpu", checkpoint.is_trained)._asdict()
    defaults |= {"imgsz": imgsz, "epochs": None if "time" in overrides else _DEFAULT_EPOCHS}
    return Settings(model.name, str(dataset.config.file), **defaults | overrides)


def _expected_steps(model: InitialModel, dataset: SemanticDataset, sizes: Sizes, overrides: Overrides) -> float:
    """Rough, where `time` decides it."""
    settings = _settings(model, dataset, sizes.window, overrides)
    crops = (settings.epochs or math.inf) * len(dataset) * (sizes.short_side / sizes.window) ** 2
    if settings.time:
        pass_seconds = _pass_seconds(model, initial_network(model, dataset.labels, _TIMED_SIDE))
        crop_seconds = _PASSES_PER_STEP * pass_seconds * (settings.crop / _TIMED_SIDE) ** 2
        crops = min(crops, 3600 * settings.time / crop_seconds)
    return crops / settings.batch


def _affordable_side(model: InitialModel, network: Network, val_scan: LabelScan, seconds: float) -> float:
    """The input side at which validation takes that long. A window's time grows a little faster than its area."""
    window_count = sum(len(Geometry.fitted(hw, _TIMED_SIDE, "windows").origins) for hw in val_scan.sizes_hw)
    return _TIMED_SIDE * (seconds / (_pass_seconds(model, network) * window_count)) ** (1 / 2.2)


def _pass_seconds(model: InitialModel, network: Network) -> float:
    runtime = make_runtime(network.eval(), model.device, model.precision)
    windows = [Window(Image.new("RGB", (_TIMED_SIDE, _TIMED_SIDE)), 0, 0, _TIMED_SIDE)]
    times = []
    for _ in range(4):
        start = time.perf_counter()
        runtime(windows, None)
        times.append(time.perf_counter() - start)
    return min(times)


def _head_batches(batches: Batches, settings: Settings, device: torch.device) -> Iterator[Batch]:
    """Others than the run will see. Under a `time` budget they stop early, but there is always one."""
    deadline = time.monotonic() + _HEAD_SHARE * 3600 * (settings.time or math.inf)
    for number in itertools.islice(itertools.count(_FIRST_HEAD_BATCH), math.ceil(_HEAD_CROPS / settings.batch)):
        yield Batch(*(tensor.to(device) for tensor in batches(number)))
        if time.monotonic() > deadline:
            return
