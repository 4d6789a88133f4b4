"""What the tasks share in scoring saved predictions."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from libreseg.arrays import reuse_freed_memory
from libreseg.errors import DataError
from libreseg.metrics.common import Scores
from libreseg.parallel import THREADS, batched, ordered_map
from libreseg.progress import bar

P = TypeVar("P")
T = TypeVar("T")
_CHUNK = 8


class SavedScorer(NamedTuple):
    form: str
    """What its predictions are, for messages."""
    reads: Callable[[Path], bool]
    options: tuple[str, ...]
    """The arguments of `score` that it takes."""
    score: Callable[..., dict[str, Any]]
    """Takes the truth's path or None, the predictions' path, `verbose`, and those arguments."""


def score_pairs(
    pairs: Sequence[tuple[P, T]],
    empty_scores: Callable[[], Scores],
    read: Callable[[P, T], Sequence[Any]],
    verbose: bool,
) -> dict[str, Any]:
    """`read` turns a prediction and its truth into the arguments of the accumulator's `update`."""

    def score_chunk(chunk: list[tuple[P, T]]) -> Scores:
        scores = empty_scores()
        for predicted, true in chunk:
            arguments = read(predicted, true)
            try:
                scores.update(*arguments)
            except DataError as error:
                raise DataError(f"{true}, predicted in {predicted}: {error}") from error
        return scores

    reuse_freed_memory()
    total = empty_scores()
    with bar("score", len(pairs), verbose) as progress:
        for scores in ordered_map(score_chunk, batched(pairs, _CHUNK), 2 * THREADS):
            total.merge(scores)
            progress.update(min(_CHUNK, len(pairs) - progress.n))
    return total.compute()
