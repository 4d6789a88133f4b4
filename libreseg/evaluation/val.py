"""val: gathering a validation's scores, and saving its files and charts."""

import time
from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from libreseg.drawing import charts
from libreseg.errors import OutputError
from libreseg.evaluation.validation import PartialScores, Validation
from libreseg.formats.images import encode_image, format_for
from libreseg.inference.segmenter import Segmenter
from libreseg.progress import bar
from libreseg.runs.run import Run
from libreseg.tasks import Task

_PREDICTIONS, _PLOTS = "val predictions", "val plots"


@dataclass
class ValOutputs:
    """What val writes in its run's folder."""

    run: Run
    validation: Validation
    save_json: bool
    plots: bool

    def begin(self, settings: Any) -> None:
        """Refuse to touch the dataset's own files, and remove what an earlier val left that would be stale."""
        dataset, run = self.validation.dataset, self.run
        if own := run.first_output_among([*dataset.label_files(), *dataset.images]):
            raise OutputError(
                f"{own} is part of the dataset and an earlier output in {run.folder}. Pass another name=."
            )
        if self.save_json:
            run.require_free(_PREDICTIONS, [self._index_name])
        facts = {"settings": repr(settings)}
        for group, is_wanted in ((_PREDICTIONS, self.save_json), (_PLOTS, self.plots)):
            if is_wanted or run.facts(group) != facts:
                run.discard(group)
            if is_wanted:
                run.record_facts(group, facts)
        self._entries: list[Any] = []

    def save_predictions(self, part: PartialScores) -> None:
        """And let go of them."""
        for file in part.files:
            if file.name:
                self.run.write(_PREDICTIONS, file.name, file.content)
            self._entries.append(file.entry)
        part.files.clear()

    def finish(self, total: PartialScores, task: Task, segmenter: Segmenter) -> None:
        evaluator = self.validation.evaluator
        if self.save_json:
            self.run.write(_PREDICTIONS, self._index_name, evaluator.encode_index(self._entries))
        if not self.plots:
            return
        headline = task.report.class_columns[0]
        per_class = {name: row[headline] for name, row in total.scores.compute()["per_class"].items()}
        pictures = {"per_class.png": charts.class_bars(f"{headline} per class", per_class, evaluator.labels.names)}
        pictures |= evaluator.charts(total.scores)
        if total.worst:
            pictures["worst.jpg"] = self.validation.comparison(segmenter, [image.position for image in total.worst])
        for name, picture in pictures.items():
            self.run.write(_PLOTS, name, encode_image(picture, format_for(Path(name).suffix) or "PNG"))

    @property
    def _index_name(self) -> str:
        return self.validation.evaluator.index_name or ""


def gather(
    validation: Validation, parts: Generator[PartialScores, None, None], outputs: ValOutputs | None, verbose: bool
) -> PartialScores:
    start = time.perf_counter()
    with closing(parts):
        total = validation.total(_shown_and_saved(parts, len(validation), outputs, verbose))
    total.milliseconds.update({"total": 1000 * (time.perf_counter() - start)})
    return total


def metrics_of(total: PartialScores) -> dict[str, Any]:
    """What val returns."""
    scores = total.scores.compute()
    per_class = scores.pop("per_class")
    speed = {f"speed/{stage}_ms": spent / total.image_count for stage, spent in total.milliseconds.items()}
    return scores | speed | {"per_class": per_class}


def _shown_and_saved(
    parts: Iterable[PartialScores], image_count: int, outputs: ValOutputs | None, verbose: bool
) -> Iterable[PartialScores]:
    with bar("val", image_count, verbose) as progress:
        for part in parts:
            if outputs:
                outputs.save_predictions(part)
            progress.update(part.image_count)
            yield part
