"""A stream of predictions with its outputs saved alongside."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from typing import Any

from PIL import Image

from libreseg.inference.pipeline import OnError, Pipeline
from libreseg.parallel import THREADS, ordered_map
from libreseg.progress import bar, note
from libreseg.results.outputs import Outputs
from libreseg.results.result import Result
from libreseg.results.run import Run
from libreseg.results.tracking import Tracker
from libreseg.sources.listing import Frame, Source

Written = tuple[Frame, Result, dict[str, Any] | None, Image.Image | None]


def predict_and_write(
    pipeline: Pipeline, source: Source, outputs: Outputs | None, on_error: OnError | None
) -> Generator[Written, None, None]:
    """Reading and writing overlap the model, except for one image, and for live sources, where that is only lag."""
    overlap = not source.single and not (isinstance(source.items, list) and any(item.is_live for item in source.items))

    def write(pair: tuple[Frame, Result]) -> Written:
        return *pair, *(outputs.write(*pair) if outputs else (None, None))

    with closing(pipeline.run(source.frames(), on_error, overlap)) as results:
        yield from ordered_map(write, _tracked(results), THREADS if outputs and overlap else 0)


def recorded(
    written: Generator[Written, None, None], source: Source, saving: tuple[Run, Outputs] | None, verbose: bool
) -> Generator[Result, None, None]:
    """Yields each result once it is in the run's journal."""
    total = len(source.items) if isinstance(source.items, list) else None
    if saving:
        saving[0].begin()
    try:
        with closing(written), bar("predict", total, verbose and not source.single) as progress:
            for frame, result, entry, picture in written:
                if saving:
                    saving[0].add(frame, entry, picture)
                if frame.clip and frame.index == 0:
                    progress.total = progress.total and frame.clip.count and progress.total + frame.clip.count - 1
                progress.update()
                yield result
    finally:
        if saving:
            saving[0].end(saving[1])
    if saving:
        note(f"Saved to {saving[0].folder}", verbose)


def _tracked(results: Iterable[tuple[Frame, Result]]) -> Iterator[tuple[Frame, Result]]:
    tracker = Tracker()
    for frame, result in results:
        if frame.index == 0:
            tracker = Tracker()
        if frame.clip and result.panoptic:
            tracker.update(result.panoptic)
        yield frame, result
