"""The one path from sources to results, which predict, val and exported models share."""

import itertools
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from PIL import Image

from libreseg.errors import DataError, ModelError
from libreseg.hub.checkpoint import Checkpoint
from libreseg.inference.geometry import Geometry
from libreseg.inference.options import Options
from libreseg.inference.panoptic import CONF, decode_panoptic
from libreseg.inference.semantic import decode_semantic
from libreseg.parallel import ordered_map
from libreseg.results.result import Result
from libreseg.runtimes.base import Queries, Runtime, Window
from libreseg.sources.listing import Frame

OnError = Callable[[DataError], None]

_BATCH_PIXELS = 2**26
"""Large photos go fewer to a pass, and are read less far ahead, since each is held until its result is."""

# task: its decoder, and the Result field that it fills
TASKS: dict[str, tuple[Callable[..., list[Any]], str]] = {
    "panoptic": (decode_panoptic, "panoptic"),
    "semantic": (decode_semantic, "semantic_mask"),
}


@dataclass
class _Job:
    frame: Frame
    image: Image.Image
    geometry: Geometry
    windows: list[Window]
    speed: dict[str, float] = field(default_factory=lambda: {"preprocess": 0.0, "inference": 0.0, "postprocess": 0.0})

    @property
    def pixels(self) -> int:
        return self.image.width * self.image.height


def _batches(jobs: Iterable[_Job], size: int) -> Iterator[list[tuple[_Job, Window]]]:
    batch: list[tuple[_Job, Window]] = []
    pixels = 0
    for job in jobs:
        pixels += job.pixels
        for window in job.windows:
            batch.append((job, window))
            if len(batch) == size or (window is job.windows[-1] and pixels >= _BATCH_PIXELS):
                yield batch
                batch, pixels = [], 0
    if batch:
        yield batch


@dataclass(frozen=True)
class Pipeline:
    checkpoint: Checkpoint
    runtime: Runtime
    options: Options

    def run(
        self, frames: Iterable[Frame], on_error: OnError | None = None, read_ahead: bool = True
    ) -> Generator[tuple[Frame, Result], None, None]:
        """Results in order. An unreadable frame raises, or goes to `on_error` and is left out."""
        batch = self.options.batch or (self.runtime.batch if read_ahead else 1)
        depth, stalled, waiting = 2, 0.0, deque[_Job]()
        prepared = ordered_map(self._prepare, frames, (lambda: depth) if read_ahead else 0)

        def readable() -> Iterator[_Job]:
            nonlocal depth
            for job in prepared:
                if isinstance(job, _Job):
                    depth = max(2, min(batch, _BATCH_PIXELS // job.pixels))
                    waiting.append(job)
                    yield job
                elif on_error:
                    on_error(job)
                else:
                    raise job

        passes = ordered_map(self._forward, _batches(readable(), batch), self.runtime.overlap if read_ahead else 0)
        ready: deque[Queries] = deque()

        def refill() -> bool:
            nonlocal stalled
            start = time.perf_counter()
            ready.extend(() if ready else next(passes, ()))
            stalled += time.perf_counter() - start
            return bool(ready)

        def answers(job: _Job) -> Iterator[Queries]:
            return (ready.popleft() for _ in job.geometry.origins if refill())

        decode, slot = TASKS[self.checkpoint.task]
        names = dict(enumerate(self.checkpoint.labels.names))
        try:
            while refill():
                # The images that this pass completes; else the first, whose decoder draws on further passes.
                ends = itertools.accumulate(len(job.geometry.origins) for job in waiting)
                jobs = [waiting.popleft() for _ in range(max(1, sum(end <= len(ready) for end in ends)))]
                start, stalled = time.perf_counter(), 0.0
                with self.runtime.decoding():
                    maps = decode([(job.geometry, answers(job)) for job in jobs], self.checkpoint.labels, self.options)
                each = (time.perf_counter() - start - stalled) * 1000 / len(jobs)
                for job, found in zip(jobs, maps, strict=True):
                    frame, speed = job.frame, job.speed | {"postprocess": each}
                    yield frame, Result(job.image, dict(names), frame.item.path, frame.index, speed, **{slot: found})
        finally:
            passes.close()
            prepared.close()

    def _prepare(self, frame: Frame) -> _Job | DataError:
        start = time.perf_counter()
        try:
            image = frame.load()
        except DataError as error:
            return error
        geometry = Geometry.of((image.height, image.width), self.options.imgsz, self.checkpoint.fit)
        geometry = replace(geometry, original=frame.size or geometry.original)
        job = _Job(frame, image, geometry, geometry.windows(image))
        job.speed["preprocess"] = (time.perf_counter() - start) * 1000
        return job

    def _forward(self, batch: list[tuple[_Job, Window]]) -> list[Queries]:
        start, conf = time.perf_counter(), self.options.conf
        least = None if self.checkpoint.task != "panoptic" else CONF if conf is None else conf
        answers = self.runtime([window for _, window in batch], least)
        if any(np.isnan(answer.probs[:, 0]).any() for answer in answers):
            raise ModelError("The network gave NaN. Try precision='fp32'; if that does too, the weights are damaged.")
        for job, _ in batch:
            job.speed["inference"] += (time.perf_counter() - start) * 1000 / len(batch)
        return answers
