"""The checked arguments that shape a prediction."""

from dataclasses import dataclass
from numbers import Real

from libreseg.errors import UsageError, require_count
from libreseg.hub.checkpoint import Checkpoint
from libreseg.labels import Classes

MAX_IMGSZ = 4096


@dataclass(frozen=True)
class Options:
    imgsz: int
    batch: int | None = None
    conf: float | None = None
    classes: tuple[int, ...] | None = None
    confidence: bool = False

    @classmethod
    def checked(
        cls,
        checkpoint: Checkpoint,
        imgsz: int | None = None,
        batch: int | None = None,
        conf: float | None = None,
        classes: Classes | None = None,
        confidence: bool = False,
    ) -> "Options":
        if imgsz is not None:
            check_imgsz(imgsz)
            if checkpoint.graph and imgsz != checkpoint.imgsz:
                raise UsageError(f"imgsz={imgsz}: this file was exported at {checkpoint.imgsz}. Export it again.")
        if batch is not None:
            require_count("batch", batch)
        if conf is not None and not (isinstance(conf, Real) and 0 <= conf <= 1):
            raise UsageError(f"conf={conf!r}: pass a number from 0 to 1.")
        if confidence and checkpoint.task != "semantic":
            raise UsageError("confidence=True is for semantic models; panoptic segments carry a score each.")
        indices = None if classes is None else checkpoint.labels.indices(classes, "classes")
        return cls(int(imgsz or checkpoint.imgsz), batch, None if conf is None else float(conf), indices, confidence)


def check_imgsz(imgsz: int) -> None:
    require_count("imgsz", imgsz, 16)
    if imgsz % 16 or imgsz > MAX_IMGSZ:
        nearest = min(MAX_IMGSZ, round(imgsz / 16) * 16)
        raise UsageError(f"imgsz={imgsz}: pass a multiple of 16 up to {MAX_IMGSZ}, such as {nearest}.")
