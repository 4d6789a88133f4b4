"""Settling a new run's settings from the model, the data and the user's arguments."""

import statistics
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from libreseg.errors import UsageError
from libreseg.labels import Labels
from libreseg.training.recipes import RECIPES
from libreseg.training.settings import EPOCHS, Settings, Start

_SIDES = (64, 512)


def new_settings(
    start: Start, data: str, labels: Labels, sizes: Sequence[tuple[int, int]], given: dict[str, Any]
) -> Settings:
    """A trained model keeps its own input size; a new one follows the data's usual short side, within limits."""
    recipe = RECIPES[start.checkpoint.family]
    usual = min(max(round(recipe.zoom * statistics.median(map(min, sizes)) / 16) * 16, _SIDES[0]), _SIDES[1])
    imgsz = given.get("imgsz") or start.checkpoint.imgsz or usual
    weights = given.get("class_weights")
    if weights is not None and (len(weights) != len(labels) or not any(weights)):
        raise UsageError(f"class_weights needs {len(labels)} numbers, one per class, and not all 0.")
    defaults = recipe.defaults(start, imgsz)
    length: dict[str, Any] = {} if "time" in given else {"epochs": EPOCHS}
    return Settings(start.name, data, **{**defaults, **length, **given, "imgsz": imgsz})


def resumed_settings(stored: Settings, data: str | None, given: dict[str, Any]) -> Settings:
    """Only the run's length, its patience and where its data lies may change."""
    for key, value in given.items():
        if key not in ("epochs", "time", "patience") and value != getattr(stored, key):
            raise UsageError(
                f"{key}={value!r}, but the run began with {getattr(stored, key)!r}. Leave it out to resume."
            )
    return replace(stored, **given, data=data or stored.data)
