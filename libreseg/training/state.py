"""All that a run needs to go on, as its last checkpoint stores it."""

import json
import math
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from torch import Tensor

from libreseg.hub.checkpoint import TRAINING_METADATA_KEY, TRAINING_PREFIX, Checkpoint, opening
from libreseg.hub.reading import read_checkpoint, read_metadata, read_tensors
from libreseg.training.settings import Settings

Moments = dict[int, dict[str, Tensor]]
"""The optimiser's state, by parameter."""


class Progress(msgspec.Struct):
    step: int = 0
    seconds: float = 0.0
    seconds_to_start: float = 0.0
    """Of those, the ones before the first step."""
    validation_cost: float = 0.0
    """The seconds that the next validation is expected to take."""
    validation_spent: float = 0.0
    history: list[dict[str, int | float]] = msgspec.field(default_factory=list)
    """The rows of results.csv."""
    best: dict[str, Any] = msgspec.field(default_factory=dict)
    """The best validation's metrics, with its `step`."""
    stale: int = 0
    """Validations since the best."""
    finished: bool = False
    scaler: dict[str, Any] = msgspec.field(default_factory=dict)

    @property
    def is_at_best(self) -> bool:
        return self.best.get("step") == self.step

    def is_beaten_by(self, metrics: dict[str, Any]) -> bool:
        return not self.best or metrics["fitness"] > self.best["fitness"] or math.isnan(self.best["fitness"])


class _Stored(msgspec.Struct):
    settings: Settings
    progress: Progress


class RunState(NamedTuple):
    checkpoint: Checkpoint
    moments: Moments
    settings: Settings
    progress: Progress

    def encode(self) -> bytes:
        tensors = {f"{index}/{key}": value for index, state in self.moments.items() for key, value in state.items()}
        return self.checkpoint.encode(tensors, json.dumps(msgspec.to_builtins(_Stored(self.settings, self.progress))))


def read_settings(last: Path) -> Settings:
    return _read_stored(last).settings


def read_state(last: Path) -> RunState:
    stored = _read_stored(last)
    moments: Moments = {}
    with opening(last):
        for key, tensor in read_tensors(last, TRAINING_PREFIX).items():
            index, name = key.split("/")
            moments.setdefault(int(index), {})[name] = tensor
    return RunState(read_checkpoint(last), moments, stored.settings, stored.progress)


def _read_stored(last: Path) -> _Stored:
    metadata = read_metadata(last)
    with opening(last):
        if TRAINING_METADATA_KEY not in metadata:
            raise ValueError("it holds no training state to resume from")
        try:
            return msgspec.convert(json.loads(metadata[TRAINING_METADATA_KEY]), _Stored)
        except ValueError as error:
            raise ValueError(f"its training state is damaged ({error})") from error
