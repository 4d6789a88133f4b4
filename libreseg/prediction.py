"""predict: a stream of results, with their outputs saved alongside."""

import itertools
import sys
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from pathlib import Path

from libreseg.errors import UsageError
from libreseg.files import partial_file, writing
from libreseg.formats.movie import Movie
from libreseg.inference.segmenter import OnError, Prediction, Segmenter
from libreseg.parallel import THREADS, ordered_map
from libreseg.progress import bar, note
from libreseg.results.result import Result
from libreseg.runs.predictions import Encoded, PredictionRun, encode
from libreseg.runs.writers import Writer
from libreseg.sources.frames import Frame, frames_of
from libreseg.sources.source import Source
from libreseg.tasks import Task

LIST_BYTES = 2**27
"""A list of results that would take more than this is made light."""
_VIEW_REMARKS: dict[bool | None, str] = {
    True: "seems to show another area than the training images, so it is tiled at their scale. tile=False fits it.",
    False: "seems to show the training images' view at another size, so it is fitted whole. tile=True tiles it.",
}


def segment_and_encode(
    segmenter: Segmenter, task: Task, source: Source, writers: Mapping[str, Writer], on_error: OnError | None
) -> Generator[Encoded, None, None]:
    """Reading and encoding overlap the model, except for one image, and for live sources, where that is only lag."""
    work_ahead = not source.single and not source.is_live
    with closing(frames_of(source)) as frames, closing(segmenter.segment(frames, on_error, work_ahead)) as predictions:
        yield from ordered_map(
            lambda prediction: encode(writers, prediction.frame, prediction.result),
            _tracked(predictions, task),
            ahead=THREADS if writers and work_ahead else 0,
            bytes_of=lambda prediction: prediction.nbytes,
        )


def saved(
    stream: Generator[Encoded, None, None], source: Source, run: PredictionRun | None, verbose: bool
) -> Generator[Prediction, None, None]:
    """Yields each prediction once its files are in place. Closing it closes the run, even before its first item."""
    predictions = _saved(stream, source, run, verbose)
    next(predictions)
    return predictions  # type: ignore[return-value]


def _saved(
    stream: Generator[Encoded, None, None], source: Source, run: PredictionRun | None, verbose: bool
) -> Generator[Prediction | None, None, None]:
    with ExitStack() as stack:
        if run:
            stack.callback(run.close)
        stack.callback(stream.close)
        yield None
        total = len(source.items) if isinstance(source.items, list) else None
        progress = stack.enter_context(bar("predict", total, verbose and not source.single))
        for encoded in stream:
            if run:
                run.add(encoded)
            progress.total = _total_with_video(progress.total, encoded.frame)
            progress.update()
            yield Prediction(encoded.frame, encoded.result)
    if run:
        note(f"Saved to {run.folder}", verbose)


def saved_as(predictions: Generator[Prediction, None, None], path: Path) -> Generator[Prediction, None, None]:
    """For `output_path`: the overlay of one image, or the movie of one video, in a file that the user named."""
    with closing(predictions):
        for first in predictions:
            if first.frame.clip:
                yield from _saved_as_movie(first, predictions, path)
            else:
                first.result.saved_path = first.result.save(path)
                yield first


def _saved_as_movie(first: Prediction, rest: Iterator[Prediction], path: Path) -> Iterator[Prediction]:
    """After an interruption too, which is how a camera ends, the movie holds what there was."""
    clip, source = first.frame.clip, first.result.path
    assert clip
    if path.suffix.lower() != ".mp4" or (source and path.resolve() == Path(source).resolve()):
        raise UsageError(f"output_path={str(path)!r}: for a video, pass a name that ends in .mp4 and is not its own.")
    with partial_file(path) as partial, writing(path):
        movie, last_index = Movie(partial, clip, first.result.orig_shape[::-1]), None
        try:
            for frame, result in itertools.chain([first], rest):
                movie.add(result.plot(pil=True), frame.time)
                result.saved_path, last_index = path, frame.index
                yield Prediction(frame, result)
        finally:
            if not isinstance(sys.exception(), OSError):  # which has closed the movie
                movie.close(whole=last_index == clip.last_index)
                partial.replace(path)


def results_of(predictions: Generator[Prediction, None, None]) -> Generator[Result, None, None]:
    with closing(predictions):
        for prediction in predictions:
            yield prediction.result


def result_list(predictions: Generator[Prediction, None, None]) -> list[Result]:
    """Once they pass LIST_BYTES, all keep their maps packed, and read their pictures again when asked."""
    results: list[Result] = []
    heavy: list[Prediction] = []
    nbytes = 0
    with closing(predictions):
        for prediction in predictions:
            results.append(prediction.result)
            heavy.append(prediction)
            nbytes += prediction.result.nbytes
            while nbytes > LIST_BYTES and len(results) > 1 and heavy:
                frame, result = heavy.pop()
                result.lighten(frame.reload)
    return results


def announcing_views(predictions: Generator[Prediction, None, None]) -> Generator[Prediction, None, None]:
    """Says, once for each way, how an image of an unusual size was taken."""
    unsaid = dict(_VIEW_REMARKS)
    with closing(predictions):
        for prediction in predictions:
            if remark := unsaid.pop(prediction.result.tiled, None):
                note(f"{prediction.frame.item.name} {remark}")
            yield prediction


def _tracked(predictions: Iterable[Prediction], task: Task) -> Iterator[Prediction]:
    tracker = None
    for prediction in predictions:
        if prediction.frame.clip and task.make_tracker:
            if tracker is None or prediction.frame.index == 0:
                tracker = task.make_tracker()
            tracker.update(prediction.result.map)
        yield prediction


def _total_with_video(total: float | None, frame: Frame) -> float | None:
    """A video counted as one item until its first frame told its length."""
    if not frame.clip or frame.index != 0:
        return total
    return total + frame.clip.count - 1 if total and frame.clip.count else None
