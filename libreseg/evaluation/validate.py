"""Running predict's own pipeline over a dataset and scoring it."""

import math
import time
from collections import Counter
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from libreseg import charts
from libreseg.evaluation.judges import Judge, PanopticJudge
from libreseg.inference.pipeline import Pipeline
from libreseg.parallel import THREADS, ordered_map
from libreseg.progress import bar
from libreseg.results.overlay import draw
from libreseg.results.result import Result, save_picture
from libreseg.sources.images import read_image
from libreseg.sources.listing import Frame, Item

_WORST = 6


@dataclass
class Tally:
    """What some of a dataset's images add up to. Tallies merge, whichever process made them."""

    scores: Any
    images: int = 0
    speed: Counter[str] = field(default_factory=Counter)
    worst: list[tuple[float, int]] = field(default_factory=list)
    annotations: list[dict[str, Any]] = field(default_factory=list)

    def merge(self, other: "Tally") -> "Tally":
        self.scores.merge(other.scores)
        self.images += other.images
        self.speed.update(other.speed)
        self.worst = sorted(self.worst + other.worst)[:_WORST]
        self.annotations += other.annotations
        return self


def predictions(pipeline: Pipeline, judge: Judge, indices: Iterable[int]) -> Generator[tuple[int, Result], None, None]:
    """Each at its truth's resolution. An unreadable image raises: a score over fewer images would be wrong."""

    def frame(index: int) -> Frame:
        path = judge.dataset.images[index]
        return Frame(Item(path, "", index), partial(read_image, path, str(path)), size=judge.sizes[index])

    with closing(pipeline.run(map(frame, indices))) as results:
        yield from ((done.item.index or 0, result) for done, result in results)


def tallies(judge: Judge, json_folder: Path | None, pipeline: Pipeline, indices: Iterable[int]) -> Iterable[Tally]:
    """One per image, scored in threads beside the model."""

    def tally(pair: tuple[int, Result]) -> Tally:
        index, result = pair
        found = judge.translated(result.map)
        scores = judge.score(index, found)
        fitness = scores.compute()["fitness"]
        one = Tally(scores, 1, Counter(result.speed), [] if math.isnan(fitness) else [(fitness, index)])
        if json_folder and isinstance(judge, PanopticJudge):
            one.annotations.append(judge.write_png(json_folder, index, found))
        return one

    return ordered_map(tally, predictions(pipeline, judge, indices), THREADS)


def total(judge: Judge, parts: Iterable[Tally], verbose: bool = False) -> Tally:
    whole, start = Tally(judge.accumulator()), time.perf_counter()
    with bar("val", len(judge.dataset), verbose) as progress:
        for part in parts:
            whole.merge(part)
            progress.update(part.images)
    whole.speed["total"] = (time.perf_counter() - start) * 1000  # type: ignore[assignment]
    return whole


def metrics(whole: Tally) -> dict[str, Any]:
    scores = whole.scores.compute()
    speed = {f"speed/{stage}_ms": spent / whole.images for stage, spent in whole.speed.items()}
    return {key: scores[key] for key in scores if key != "per_class"} | speed | {"per_class": scores["per_class"]}


def write_plots(folder: Path, pipeline: Pipeline, judge: Judge, whole: Tally) -> None:
    key = "PQ" if isinstance(judge, PanopticJudge) else "IoU"
    per_class = {name: row[key] for name, row in whole.scores.compute()["per_class"].items()}
    save_picture(charts.bars(f"{key} per class", per_class, judge.labels.names), folder / "per_class.png")
    if hasattr(whole.scores, "matrix"):
        save_picture(charts.confusion(whole.scores.matrix, judge.labels.names), folder / "confusion_matrix.png")
    write_comparison(folder / "worst.jpg", pipeline, judge, [index for _, index in whole.worst])


def write_comparison(path: Path, pipeline: Pipeline, judge: Judge, indices: Sequence[int]) -> None:
    """Predictions beside their truth. Predicting these few again is what keeps validation's memory flat."""
    rows = []
    for index, result in predictions(pipeline, judge, indices):
        found, image = judge.translated(result.map), result.image
        fitness = judge.score(index, found).compute()["fitness"]
        pair = [draw(*charts.fitted(image, one), judge.dataset.names, True) for one in (found, judge.truth(index))]
        rows.append([(f"{judge.dataset.images[index].name}: {fitness:.3f}", pair[0]), ("truth", pair[1])])
    if rows:
        save_picture(charts.sheet(rows), path)
