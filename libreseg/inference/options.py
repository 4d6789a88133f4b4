"""The arguments that shape a prediction."""

from dataclasses import dataclass
from numbers import Real
from typing import Literal

from libreseg.errors import UsageError, require_count

MAX_IMGSZ = 4096

Fit = Literal["pad", "windows"]
"""How an image meets the square input: "pad" fits its long side into one window, "windows" fits its short side."""


@dataclass(frozen=True)
class Options:
    """None leaves a value to the model. `Predictor.predict` says what each means."""

    imgsz: int | None = None
    batch: int | None = None
    conf: float | None = None
    classes: tuple[int, ...] | None = None
    confidence: bool = False
    tile: bool | None = None
    max_det: int | None = None
    augment: bool = False

    def __post_init__(self) -> None:
        if self.batch is not None:
            require_count("batch", self.batch)
        if self.max_det is not None:
            require_count("max_det", self.max_det)
        if self.conf is not None and not (isinstance(self.conf, Real) and 0 <= self.conf <= 1):
            raise UsageError(f"conf={self.conf!r}: pass a number from 0 to 1.")


def check_imgsz(imgsz: int, patch_size: int) -> None:
    require_count("imgsz", imgsz, patch_size)
    if imgsz % patch_size or imgsz > MAX_IMGSZ:
        nearest = min(MAX_IMGSZ, round(imgsz / patch_size) * patch_size)
        raise UsageError(f"imgsz={imgsz}: pass a multiple of {patch_size} up to {MAX_IMGSZ}, such as {nearest}.")
