"""The pipeline's second part: gathering windows into batches, and running the network on them."""

import time
from collections.abc import Generator, Iterable, Iterator
from typing import NamedTuple

from libreseg.inference.read_ahead import PreparedImage
from libreseg.parallel import AHEAD_BYTES, batched, ordered_map
from libreseg.runtimes.base import Queries, Runtime, Window
from libreseg.runtimes.memory import is_out_of_memory


class Answer(NamedTuple):
    """The network's queries for one of an image's windows."""

    image: PreparedImage
    queries: Queries
    seconds: float
    """This window's share of its pass."""


class _Batch(NamedTuple):
    images: list[PreparedImage]
    """Each window's."""
    windows: list[Window]

    @property
    def nbytes(self) -> int:
        return sum(image.frame.nbytes for image in set(self.images))


class Batcher:
    """Serves one stream of images. Its batches shrink for good when the device runs out of memory."""

    def __init__(self, runtime: Runtime, size: int, least_score: float | None) -> None:
        self._runtime = runtime
        self._size = size
        self._least_score = least_score

    def passes(self, images: Iterable[PreparedImage], ahead: int) -> Generator[list[Answer], None, None]:
        """Each pass's answers, with up to `ahead` more passes under way. An image's windows may span several."""
        return ordered_map(self._answer, self._batches(images), ahead, bytes_of=lambda batch: batch.nbytes)

    def _batches(self, images: Iterable[PreparedImage]) -> Iterator[_Batch]:
        """Large photos go fewer to a batch, since each is held until its result is."""
        batch, nbytes = _Batch([], []), 0
        for image in images:
            nbytes += image.frame.nbytes
            for window in image.windows:
                batch.images.append(image)
                batch.windows.append(window)
                if len(batch.windows) >= self._size:
                    yield batch
                    batch = _Batch([], [])
                    nbytes = 0 if window is image.windows[-1] else image.frame.nbytes
            if nbytes >= AHEAD_BYTES:
                yield batch
                batch, nbytes = _Batch([], []), 0
        if batch.windows:
            yield batch

    def _answer(self, batch: _Batch) -> list[Answer]:
        start = time.perf_counter()
        answers = self._forward(batch.windows)
        seconds = (time.perf_counter() - start) / len(answers)
        return [Answer(image, queries, seconds) for image, queries in zip(batch.images, answers, strict=True)]

    def _forward(self, windows: list[Window]) -> list[Queries]:
        if len(windows) <= self._size:
            try:
                return self._runtime(windows, self._least_score)
            except Exception as error:
                if len(windows) == 1 or not is_out_of_memory(error):
                    raise
            # Only here has the error let go of the failed pass's tensors.
            self._size = min(self._size, len(windows) // 2)
            self._runtime.release_memory()
        return [queries for part in batched(windows, self._size) for queries in self._forward(part)]
