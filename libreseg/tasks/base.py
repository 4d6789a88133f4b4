"""The Task seam: all that differs between panoptic, semantic and any other kind of segmentation.

A task's module imports torch only inside `make_decoder`, so that `score` and `check` can do without it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from libreseg.data.base import Dataset
from libreseg.inference.options import Fit, Options
from libreseg.labels import Labels
from libreseg.runs.common_writers import COMMON_WRITERS
from libreseg.runs.writers import Writer
from libreseg.tasks.evaluator import Evaluator
from libreseg.tasks.saved import SavedScorer

if TYPE_CHECKING:
    from libreseg.inference.decoding import Decoder


class Tracker(Protocol):
    """Serves one video."""

    def update(self, map: Any) -> None:
        """Number the objects of the next frame's map, in place."""


class Report(NamedTuple):
    """The tables that val prints. The first key and the first column are the headline score."""

    keys: tuple[str, ...]
    """Of the scores, after `metrics/`."""
    class_columns: tuple[str, ...]
    """Of each row of `per_class`."""
    groups: Mapping[str, str] = {"all": ""}
    """The summary's rows, and the suffix of each one's keys."""


@dataclass(frozen=True)
class Task:
    name: str
    suffixes: tuple[str, ...]
    """What may follow a hyphen in a model's name to say that it has this task. `task=` takes them too."""
    fit: Fit
    """For a checkpoint that does not say."""
    make_decoder: Callable[[Labels, Options], "Decoder"]
    dataset_type: type[Dataset]
    evaluator_type: type[Evaluator]
    report: Report
    loose_suffixes: tuple[str, ...] = ()
    """Those that people use for any segmentation, so that they count only where nothing else gives a task."""
    default_conf: float | None = None
    val_conf: float | None = None
    """In place of `default_conf`, for a score that ranks unsure objects too."""
    writer_types: Mapping[str, type[Writer]] = field(default_factory=lambda: COMMON_WRITERS)
    """By the argument of predict that asks for each."""
    make_tracker: Callable[[], Tracker] | None = None
    saved_scorer: SavedScorer | None = None
    also_runs_on: tuple[str, ...] = ()
    """The other tasks whose checkpoints it can decode."""
    trains_from: tuple[str, ...] = ()
    """The other tasks whose checkpoints it can decode only once they have been trained for it."""
    needs_things: bool = False
    """Whether a model must say which of its classes are countable."""
    has_only_things: bool = False
    """Whether all the classes of its own checkpoints are countable, unless one says otherwise."""
    finds_objects: bool = False
    """Whether a query stands for one object to it, rather than adding to the scores of classes."""
    ranks_objects: bool = False
    """Whether it takes `max_det` and `iou`."""
    tiles: bool = False
    """Whether its decoder takes an image in several windows."""
    has_confidence: bool = False
    """Whether its maps can carry each pixel's confidence."""
    trains: bool = False
    export_outputs: tuple[str, ...] = ("queries",)
    """What an exported graph may end in."""
    exports_by_default: bool = True
    """If not, `outputs` must be given."""
