"""Settling a new run from the model, the data and the user's arguments: its sizes, its config and its settings."""

import math
import statistics
import time
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from PIL import Image

from libreseg.data.base import LabelScan, TrainingDataset
from libreseg.errors import UsageError
from libreseg.families.network import Network
from libreseg.inference.geometry import Geometry
from libreseg.runtimes import make_runtime
from libreseg.runtimes.base import Window
from libreseg.training.initial import InitialModel, initial_network
from libreseg.training.scale import crops_per_image, side_for_classes, side_for_objects
from libreseg.training.settings import SMALLEST_SIDE, Overrides, Settings

_DEFAULT_EPOCHS = 30
_LARGEST_DEFAULT_SIDE = 512
_TIMED_SIDE = 256
_BUDGET_SHARE_OF_ONE_VALIDATION = 0.27
_PASS_TIME_EXPONENT = 2.2
"""A window's time grows with its side to this power: a little faster than its area."""
_PASSES_PER_STEP = 2.5
"""A crop's cost in a training step, in forward passes."""


class Sizes(NamedTuple):
    window: int
    short_side: int
    reason: str


class Plan(NamedTuple):
    sizes: Sizes
    config: dict[str, Any]
    """The network's."""


@dataclass(frozen=True)
class Planner:
    model: InitialModel
    dataset: TrainingDataset
    scan: LabelScan
    val_scan: LabelScan
    overrides: Overrides

    def plan(self) -> Plan:
        """A trained model keeps its own config. A new one's may depend on the length of the run."""
        sizes, config = self._sizes(), self.model.checkpoint.config
        if not self.model.checkpoint.is_trained:
            config = self.model.recipe_type.config_for_length(config, lambda: self._expected_steps(sizes))
        return Plan(sizes, config)

    def _sizes(self) -> Sizes:
        """A trained model keeps its own input size; a new one follows the data's usual size, within limits."""
        if "imgsz" in self.overrides:
            return self._fitted(self.overrides["imgsz"], "as imgsz says")
        checkpoint = self.model.checkpoint
        fitted_side = statistics.median(map(max if self.model.task.fit == "pad" else min, self.scan.sizes_hw))
        natural = self._in_patches(self.model.recipe_type.zoom * fitted_side)
        window = checkpoint.imgsz or min(natural, _LARGEST_DEFAULT_SIDE)

        if self.dataset.has_objects:
            needed = side_for_objects(self.dataset, self.scan, window)
        else:
            needed = side_for_classes(self.dataset, self.scan, window, natural, self._network.stride)
        if needed > window:
            return Sizes(window, needed, "since finer labels would be lost at less")
        if "time" in self.overrides and not checkpoint.is_trained and (affordable := self._affordable_side()) < window:
            return self._fitted(self._in_patches(max(affordable, window / 2)), "to leave most of the time for learning")
        return self._fitted(window, "at which the labels survive")

    def _fitted(self, window: int, reason: str) -> Sizes:
        """Where the task fits the long side, the usual short one is less than the window."""
        aspect = statistics.median(min(hw) / max(hw) for hw in self.scan.sizes_hw)
        return Sizes(window, max(1, round(window * aspect)) if self.model.task.fit == "pad" else window, reason)

    def _in_patches(self, side: float) -> int:
        patch = self.model.checkpoint.family.patch_size
        return max(SMALLEST_SIDE, round(side / patch) * patch)

    def _affordable_side(self) -> float:
        """The input side at which one validation takes its share of the `time`."""
        seconds = _BUDGET_SHARE_OF_ONE_VALIDATION * 3600 * self.overrides["time"]
        geometries = (Geometry.fitted(hw, _TIMED_SIDE, self.model.task.fit) for hw in self.val_scan.sizes_hw)
        window_count = sum(len(geometry.origins) for geometry in geometries)
        return _TIMED_SIDE * (seconds / (self._pass_seconds * window_count)) ** (1 / _PASS_TIME_EXPONENT)

    def _expected_steps(self, sizes: Sizes) -> float:
        """Rough, where `time` decides it."""
        settings = new_settings(self.model, self.dataset, sizes.window, self.overrides)
        crops = (settings.epochs or math.inf) * len(self.dataset) * crops_per_image(sizes.short_side, sizes.window)
        if settings.time:
            crop_seconds = _PASSES_PER_STEP * self._pass_seconds * (settings.crop / _TIMED_SIDE) ** 2
            crops = min(crops, 3600 * settings.time / crop_seconds)
        return crops / settings.batch

    @cached_property
    def _network(self) -> Network:
        return initial_network(self.model, self.dataset.labels, _TIMED_SIDE)

    @cached_property
    def _pass_seconds(self) -> float:
        runtime = make_runtime(self._network.eval(), self.model.device, self.model.precision)
        windows = [Window(Image.new("RGB", (_TIMED_SIDE, _TIMED_SIDE)), 0, 0, _TIMED_SIDE)]
        times = []
        for _ in range(4):
            start = time.perf_counter()
            runtime(windows, None)
            times.append(time.perf_counter() - start)
        return min(times)


def new_settings(model: InitialModel, dataset: TrainingDataset, imgsz: int, overrides: Overrides) -> Settings:
    checkpoint, class_weights = model.checkpoint, overrides.get("class_weights")
    if class_weights is not None and (len(class_weights) != len(dataset.labels) or not any(class_weights)):
        raise UsageError(f"class_weights needs {len(dataset.labels)} numbers, one per class, and not all 0.")
    on_cpu = model.device.type == "cpu"
    defaults = model.recipe_type.defaults(checkpoint.config, imgsz, on_cpu, checkpoint.is_trained)._asdict()
    defaults |= {"imgsz": imgsz, "epochs": None if "time" in overrides else _DEFAULT_EPOCHS}
    return Settings(model.name, str(dataset.config.file), **defaults | overrides)
