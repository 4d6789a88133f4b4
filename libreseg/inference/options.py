"""The arguments that shape a prediction."""

from dataclasses import dataclass
from typing import Literal

from libreseg.errors import UsageError, require_count, require_fraction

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
    iou: float | None = None
    device: str | None = None

    def __post_init__(self) -> None:
        if self.batch is not None:
            require_count("batch", self.batch)
        if self.max_det is not None:
            require_count("max_det", self.max_det)
        for name, value in (("conf", self.conf), ("iou", self.iou)):
            if value is not None:
                require_fraction(name, value)


def check_imgsz(imgsz: int, patch_size: int) -> None:
    require_count("imgsz", imgsz, patch_size)
    if imgsz % patch_size or imgsz > MAX_IMGSZ:
        nearest = min(MAX_IMGSZ, round(imgsz / patch_size) * patch_size)
        raise UsageError(f"imgsz={imgsz}: pass a multiple of {patch_size} up to {MAX_IMGSZ}, such as {nearest}.")
