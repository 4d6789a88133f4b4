"""The pipeline's first part: loading frames and cutting them into windows, in threads."""

import time
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import dataclass
from functools import partial

from PIL import Image

from libreseg.errors import DataError
from libreseg.inference.geometry import Geometry
from libreseg.inference.segmenter import OnError
from libreseg.parallel import ordered_map
from libreseg.runtimes.base import Window
from libreseg.sources.frames import Frame

GeometryOf = Callable[[Frame, Image.Image], Geometry]


@dataclass(frozen=True, eq=False)
class PreparedImage:
    frame: Frame
    image: Image.Image
    geometry: Geometry
    windows: list[Window]
    seconds: float
    """Spent on loading and resizing it."""


def prepared_images(
    frames: Iterable[Frame], geometry_of: GeometryOf, ahead: int, on_error: OnError | None
) -> Generator[PreparedImage, None, None]:
    """In order, with up to `ahead` more under way; fewer if they are large. An unreadable frame raises in its turn,
    or goes to `on_error` and is left out."""
    outcomes = ordered_map(partial(_prepare, geometry_of), frames, ahead, bytes_of=lambda frame: frame.nbytes)
    with closing(outcomes):
        for outcome in outcomes:
            if isinstance(outcome, PreparedImage):
                yield outcome
            elif on_error:
                on_error(outcome)
            else:
                raise outcome


def _prepare(geometry_of: GeometryOf, frame: Frame) -> PreparedImage | DataError:
    start = time.perf_counter()
    try:
        image = frame.load()
    except DataError as error:
        return error
    geometry = geometry_of(frame, image)
    windows = geometry.windows(image)
    return PreparedImage(frame, image, geometry, windows, time.perf_counter() - start)
