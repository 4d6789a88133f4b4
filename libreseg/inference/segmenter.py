"""The Segmenter seam: all that predict, val and Ray know of a model."""

from collections.abc import Callable, Generator, Iterable
from typing import NamedTuple, Protocol

from libreseg.errors import DataError
from libreseg.labels import Labels
from libreseg.results.result import Result
from libreseg.sources.frames import Frame

OnError = Callable[[DataError], None]


class Prediction(NamedTuple):
    frame: Frame
    result: Result

    @property
    def nbytes(self) -> int:
        return self.frame.nbytes


class Segmenter(Protocol):
    @property
    def labels(self) -> Labels:
        """The classes that its maps count in."""

    def segment(
        self, frames: Iterable[Frame], on_error: OnError | None = None, work_ahead: bool = True
    ) -> Generator[Prediction, None, None]:
        """A prediction for each frame, in order, with a map of the frame's `map_hw` if it has one.

        A frame that cannot be loaded raises, or goes to `on_error` and is left out. Without `work_ahead`, a frame is
        not taken before the last one's prediction has been.
        """


class RemoteSegmenter(NamedTuple):
    """What another process needs to make the same segmenter."""

    open: Callable[[str], Segmenter]
    """Takes the device."""
    can_use_gpu: bool
