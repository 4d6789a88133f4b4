"""What the accumulators share."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import Any, Protocol, Self

import numpy as np

from libreseg.arrays import as_numpy
from libreseg.errors import DataError, UsageError, require_count
from libreseg.labels import Names, ordered_names


class Scores(Protocol):
    """An accumulator. Those of any two sets of images merge into that of both."""

    def update(self, *arguments: Any, **options: Any) -> None: ...

    def merge(self, other: Self) -> Self: ...

    def compute(self) -> dict[str, Any]:
        """`metrics/...` keys, `fitness` and `per_class`."""


def class_keys(classes: int | Names) -> list[Any]:
    """The keys of `per_class`: indices for a count, else names, with the index added where a name repeats."""
    if not isinstance(classes, Iterable):
        require_count("num_classes", classes)
        return list(range(classes))
    try:
        names = ordered_names(classes)
    except ValueError as error:
        raise UsageError(f"classes: {error}.") from error
    uses = Counter(names)
    return [name if uses[name] == 1 else f"{name} ({index})" for index, name in enumerate(names)]


def integer_maps(prediction: Any, truth: Any) -> tuple[np.ndarray, np.ndarray]:
    maps = as_numpy(prediction), as_numpy(truth)
    if maps[0].shape != maps[1].shape:
        raise DataError(f"The prediction has shape {maps[0].shape} but the truth has {maps[1].shape}.")
    for name, values in zip(("prediction", "truth"), maps, strict=True):
        if values.dtype.kind not in "biu" and not (np.isfinite(values) & (values == np.floor(values))).all():
            raise DataError(f"The {name} holds fractions. Pass ids: take the argmax or a threshold first.")
    return maps


def mean(values: Iterable[float]) -> float:
    """Of the values that are defined; NaN if none is."""
    defined = [value for value in values if not math.isnan(value)]
    return math.fsum(defined) / len(defined) if defined else math.nan


def ratio(part: float, whole: float) -> float:
    return part / whole if whole else math.nan
