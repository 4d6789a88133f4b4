"""What a training run is asked for, and the values that it runs with."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from numbers import Real
from typing import Any

import torch

from libreseg.errors import UsageError, require_count
from libreseg.files import PathLike
from libreseg.hub.catalogue import Card
from libreseg.hub.checkpoint import Checkpoint
from libreseg.inference.options import check_imgsz

EPOCHS = 30


@dataclass(frozen=True)
class Start:
    """The model to train."""

    name: str
    checkpoint: Checkpoint
    card: Card | None
    device: torch.device
    precision: str


@dataclass(frozen=True)
class Place:
    project: PathLike
    name: str
    exist_ok: bool
    resume: bool


@dataclass(frozen=True)
class Asked:
    """The user's arguments; None leaves one to the defaults."""

    epochs: int | None
    time: float | None
    batch: int | None
    imgsz: int | None
    lr0: float | None
    seed: int | None
    patience: int | None
    freeze: int | None
    ce: float | None
    dice: float | None
    class_weights: Sequence[float] | None
    flip: bool | None

    def given(self) -> dict[str, Any]:
        """Those that were passed, checked, as plain JSON values."""
        given = {key: value for key, value in asdict(self).items() if value is not None}
        for key, least in (("epochs", 1), ("batch", 1), ("imgsz", 64), ("seed", 0), ("patience", 0), ("freeze", 0)):
            if key in given:
                require_count(key, given[key], least)
                given[key] = int(given[key])
        if "imgsz" in given:
            check_imgsz(given["imgsz"])
        for key in given.keys() & {"time", "lr0", "ce", "dice"}:
            given[key] = _number(key, given[key], zero=key in ("ce", "dice"))
        if self.ce == self.dice == 0:
            raise UsageError("ce=0 and dice=0 leave no loss to learn from. Raise one of them.")
        if self.class_weights is not None:
            given["class_weights"] = [_number("class_weights", weight, zero=True) for weight in self.class_weights]
        return given


@dataclass(frozen=True)
class Settings:
    """Stored in the last checkpoint, so that a resumed run goes on as it began."""

    model: str
    data: str
    batch: int
    imgsz: int
    crop: int
    lr0: float
    freeze: int
    epochs: int | None = None
    time: float | None = None
    seed: int = 0
    patience: int = 20
    ce: float = 1.0
    dice: float = 1.0
    class_weights: list[float] | None = None
    flip: bool = True


def _number(key: str, value: Any, zero: bool) -> float:
    if not isinstance(value, Real) or not math.isfinite(value) or value < 0 or not (zero or value):
        raise UsageError(f"{key}={value!r}: pass a number {'of 0 or more' if zero else 'above 0'}.")
    return float(value)
