"""Running a segmenter over a dataset and scoring it."""

import math
from collections import Counter
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from PIL import Image

from libreseg.drawing import charts
from libreseg.drawing.overlay import draw_overlay
from libreseg.files import PathLike
from libreseg.inference.segmenter import Prediction, Segmenter
from libreseg.labels import Labels
from libreseg.metrics.common import Scores
from libreseg.parallel import THREADS, ordered_map
from libreseg.results.maps import Map
from libreseg.sources.frames import Frame, image_frame
from libreseg.sources.source import Item
from libreseg.tasks import Task
from libreseg.tasks.evaluator import PredictionFile

_WORST_SHOWN = 6


class ImageScore(NamedTuple):
    fitness: float
    position: int
    """In the dataset."""


@dataclass
class PartialScores:
    """What some of a dataset's images add up to. They merge, whichever process made them."""

    scores: Scores
    image_count: int = 0
    milliseconds: Counter[str] = field(default_factory=Counter)
    """By stage."""
    worst: list[ImageScore] = field(default_factory=list)
    files: list[PredictionFile] = field(default_factory=list)
    """Encoded, and not yet saved."""

    def merge(self, other: "PartialScores") -> None:
        self.scores.merge(other.scores)
        self.image_count += other.image_count
        self.milliseconds.update(other.milliseconds)
        self.worst = sorted(self.worst + other.worst)[:_WORST_SHOWN]
        self.files += other.files


class Validation:
    """A split whose labels have been checked against a model's classes. It can be sent to another process."""

    def __init__(self, task: Task, data: PathLike, split: str, model_labels: Labels, verbose: bool) -> None:
        self.dataset = task.dataset_type(data, split)
        self.evaluator = task.evaluator_type(self.dataset, model_labels)
        self._sizes_hw = self.dataset.scan_labels(verbose).sizes_hw

    def __len__(self) -> int:
        return len(self.dataset)

    def score_each(
        self, segmenter: Segmenter, indices: Iterable[int], encode: bool = False
    ) -> Generator[PartialScores, None, None]:
        """One for each image, scored in threads beside the model. `encode` adds the predictions' files."""

        def score(prediction: Prediction) -> PartialScores:
            index, map = self._translated(prediction)
            scores = self.evaluator.score(index, map)
            fitness = scores.compute()["fitness"]
            return PartialScores(
                scores,
                image_count=1,
                milliseconds=Counter(prediction.result.speed),
                worst=[] if math.isnan(fitness) else [ImageScore(fitness, index)],
                files=[self.evaluator.encode_prediction(index, map)] if encode else [],
            )

        with closing(segmenter.segment(map(self._frame, indices))) as predictions:
            yield from ordered_map(score, predictions, THREADS, bytes_of=lambda prediction: prediction.nbytes)

    def total(self, parts: Iterable[PartialScores]) -> PartialScores:
        total = PartialScores(self.evaluator.empty_scores())
        for part in parts:
            total.merge(part)
        return total

    def comparison(self, segmenter: Segmenter, indices: Sequence[int]) -> Image.Image:
        """Predictions beside their truth. Predicting these few again is what keeps validation's memory flat."""
        rows = []
        for prediction in segmenter.segment(map(self._frame, indices)):
            index, predicted = self._translated(prediction)
            fitness = self.evaluator.score(index, predicted).compute()["fitness"]
            photo = _at_panel_size(prediction.result.image)
            title = f"{self.dataset.images[index].name}: {fitness:.3f}"
            rows.append(
                [self._panel(title, photo, predicted), self._panel("truth", photo, self.evaluator.truth(index))]
            )
        return charts.sheet(rows)

    def _frame(self, index: int) -> Frame:
        """At its truth's resolution. An unreadable image raises: a score over fewer images would be wrong."""
        path = self.dataset.images[index]
        return image_frame(Item(path, path.stem, index), path, self._sizes_hw[index])

    def _translated(self, prediction: Prediction) -> tuple[int, Map]:
        assert prediction.frame.index is not None
        return prediction.frame.index, self.evaluator.translate(prediction.result.map)

    def _panel(self, title: str, photo: Image.Image, map: Map) -> charts.Panel:
        values = Image.fromarray(map.data.astype(np.int32)).resize(photo.size, Image.Resampling.NEAREST)
        return charts.Panel(title, draw_overlay(photo, np.asarray(values), map.regions(), self.dataset.names))


def _at_panel_size(image: Image.Image) -> Image.Image:
    scale = charts.PANEL_PIXELS / max(image.size)
    size = (max(1, round(image.width * scale)), max(1, round(image.height * scale)))
    return image.resize(size, Image.Resampling.BILINEAR)
