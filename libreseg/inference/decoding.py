"""The pipeline's third part: handing each image's queries to the task's decoder."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple, Protocol

from libreseg.inference.batching import Answer
from libreseg.inference.geometry import Geometry
from libreseg.inference.read_ahead import PreparedImage
from libreseg.results.maps import Map
from libreseg.runtimes.base import Queries


class ImageQueries(NamedTuple):
    geometry: Geometry
    windows: Iterator[Queries]
    """In the order of the geometry's origins. Taking one may run a pass, so a decoder need not hold them all."""


class Decoder(Protocol):
    """A task's recipe."""

    @property
    def least_score(self) -> float | None:
        """Queries with no class likelier than this make no difference to it."""

    def __call__(self, images: Sequence[ImageQueries]) -> Sequence[Map]:
        """A map for each image. It gets several so that a GPU can take them in one step."""


class DecodedImage(NamedTuple):
    image: PreparedImage
    map: Map
    inference_seconds: float
    decoding_seconds: float


def decoded_images(
    passes: Iterator[list[Answer]], decoder: Decoder, context: Callable[[], AbstractContextManager[None]] = nullcontext
) -> Iterator[DecodedImage]:
    """In order. The images that a pass completes are decoded together, inside `context`."""
    queue = _AnswerQueue(passes)
    while queue.refill():
        yield from _decode_together(queue.take_images(), queue, decoder, context)


def _decode_together(
    images: list["_ImageAnswers"],
    queue: "_AnswerQueue",
    decoder: Decoder,
    context: Callable[[], AbstractContextManager[None]],
) -> list[DecodedImage]:
    start, waited_before = time.perf_counter(), queue.seconds_waited
    with context():
        maps = decoder([ImageQueries(answers.image.geometry, answers) for answers in images])
    for answers in images:
        deque(answers, maxlen=0)  # when the map is much smaller than the input, the last window may touch no pixel
    seconds = (time.perf_counter() - start - (queue.seconds_waited - waited_before)) / len(images)
    return [
        DecodedImage(answers.image, map, answers.seconds, seconds) for answers, map in zip(images, maps, strict=True)
    ]


class _AnswerQueue:
    """The passes' answers, one at a time."""

    def __init__(self, passes: Iterator[list[Answer]]) -> None:
        self._passes = passes
        self._ready: deque[Answer] = deque()
        self.seconds_waited = 0.0

    def refill(self) -> bool:
        """Run a pass if no answer is ready. False at the end."""
        if not self._ready:
            start = time.perf_counter()
            self._ready.extend(next(self._passes, ()))
            self.seconds_waited += time.perf_counter() - start
        return bool(self._ready)

    def take_images(self) -> list["_ImageAnswers"]:
        """The images whose windows are all ready. If there is none, the next image, which draws on further passes."""
        images = []
        while self._ready and len(self._ready) >= len((image := self._ready[0].image).windows):
            images.append(_ImageAnswers(image, iter([self._ready.popleft() for _ in image.windows])))
        if images:
            return images
        return [_ImageAnswers(image, (self._take() for _ in image.windows))]

    def _take(self) -> Answer:
        self.refill()
        return self._ready.popleft()


class _ImageAnswers(Iterator[Queries]):
    """One image's queries, which adds up their time as they are taken."""

    def __init__(self, image: PreparedImage, answers: Iterator[Answer]) -> None:
        self.image = image
        self.seconds = 0.0
        self._answers = answers

    def __next__(self) -> Queries:
        answer = next(self._answers)
        self.seconds += answer.seconds
        return answer.queries
