"""A new run's state before its first step."""

import math
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

import msgspec
import torch

from libreseg.data.base import TrainingDataset
from libreseg.hub.checkpoint import Checkpoint
from libreseg.runtimes.memory import require_host_memory
from libreseg.training.batches import Batch, Batches
from libreseg.training.initial import InitialModel, initial_network, needs_new_head
from libreseg.training.plan import Plan, new_settings
from libreseg.training.scale import measure_view
from libreseg.training.settings import Overrides, Settings
from libreseg.training.state import Progress, RunState

_CROPS_TO_FIT_THE_HEAD = 48
_BUDGET_SHARE_TO_FIT_THE_HEAD = 0.08
_BATCH_NUMBER_PAST_ANY_RUN = 10**6


def new_state(model: InitialModel, dataset: TrainingDataset, plan: Plan, overrides: Overrides) -> RunState:
    model = replace(model, checkpoint=replace(model.checkpoint, config=plan.config))
    sizes, labels, task = plan.sizes, dataset.labels, model.task
    settings = new_settings(model, dataset, sizes.window, overrides)
    view = measure_view(dataset, sizes.window, sizes.short_side)

    torch.default_generator.manual_seed(settings.seed)
    network = initial_network(model, labels, settings.imgsz)
    if model.device.type == "cpu":
        require_host_memory(settings.batch * network.pass_bytes(settings.crop, model.precision.dtype.itemsize))
    recipe = model.recipe_type(network, settings.freeze).to(model.device)
    if needs_new_head(model, labels):
        with closing(Batches(dataset, settings, sizes.short_side)) as batches:
            recipe.start_head(_head_batches(batches, settings, model.device), model.checkpoint.is_trained)

    weights = {key: tensor.cpu() for key, tensor in network.state_dict().items()}
    config, family = msgspec.structs.asdict(network.config), model.checkpoint.family
    checkpoint = Checkpoint(
        family, config, settings.imgsz, task.name, task.fit, labels, weights, rule=dataset.rule, view=view
    )
    return RunState(checkpoint, {}, settings, Progress())


def _head_batches(batches: Batches, settings: Settings, device: torch.device) -> Iterator[Batch]:
    """Others than the run will see. Under a `time` budget they stop early, but there is always one."""
    deadline = time.monotonic() + _BUDGET_SHARE_TO_FIT_THE_HEAD * 3600 * (settings.time or math.inf)
    for number in range(math.ceil(_CROPS_TO_FIT_THE_HEAD / settings.batch)):
        yield Batch(*(tensor.to(device) for tensor in batches(_BATCH_NUMBER_PAST_ANY_RUN + number)))
        if time.monotonic() > deadline:
            return
