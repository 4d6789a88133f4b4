"""Training's options: their limits, their defaults, and which of them a resumed run may change."""

import math
from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from libreseg.errors import UsageError
from libreseg.inference.options import check_imgsz

SMALLEST_SIDE = 64
_CHANGEABLE_ON_RESUME = ("epochs", "time", "patience")

_Count = Annotated[int, Meta(ge=1)]
_Index = Annotated[int, Meta(ge=0)]
_Positive = Annotated[float, Meta(gt=0)]
_Weight = Annotated[float, Meta(ge=0)]

Overrides = dict[str, Any]
"""The settings that the user passed."""


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Stored in the last checkpoint, so that a resumed run goes on as it began. `LibreYOLO.train` describes them."""

    model: str
    data: str
    batch: _Count
    imgsz: Annotated[int, Meta(ge=SMALLEST_SIDE)]
    crop: _Count
    lr0: _Positive
    freeze: _Index
    epochs: _Count | None = None
    time: _Positive | None = None
    seed: _Index = 0
    patience: _Index = 20
    ce: _Weight = 1.0
    dice: _Weight = 1.0
    class_weights: list[_Weight] | None = None
    flip: bool = True


def overrides_among(arguments: Mapping[str, Any], patch_size: int) -> Overrides:
    """Those of `train`'s arguments that are settings and were passed, checked, as plain JSON values."""
    overrides = {}
    for field in msgspec.structs.fields(Settings):
        value = arguments.get(field.name)
        if value is None or field.name in ("model", "data"):
            continue
        plain = _plain(value)
        try:
            overrides[field.name] = msgspec.convert(plain, field.type)
        except msgspec.ValidationError as error:
            raise UsageError(f"{field.name}={value!r} is not valid: {error}.") from error
        if not all(map(math.isfinite, plain if isinstance(plain, list) else [plain])):
            raise UsageError(f"{field.name}={value!r}: pass finite numbers.")
    if "imgsz" in overrides:
        check_imgsz(overrides["imgsz"], patch_size)
    if overrides.get("ce") == overrides.get("dice") == 0:
        raise UsageError("ce=0 and dice=0 leave no loss to learn from. Raise one of them.")
    return overrides


def resumed_settings(stored: Settings, data: str | None, overrides: Overrides) -> Settings:
    """Only the run's length, its patience and where its data lies may change."""
    for key, value in overrides.items():
        if key not in _CHANGEABLE_ON_RESUME and value != getattr(stored, key):
            raise UsageError(
                f"{key}={value!r}, but the run began with {getattr(stored, key)!r}. Leave it out to resume."
            )
    return msgspec.structs.replace(stored, **overrides, data=data or stored.data)


def _plain(value: Any) -> Any:
    """NumPy's and torch's numbers and arrays as Python's."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return [_plain(entry) for entry in value] if isinstance(value, list | tuple) else value
