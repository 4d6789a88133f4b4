"""Running a segmenter over a dataset and scoring it."""

import math
from collections import Counter
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from PIL import Image

from libreseg.drawing import charts
from libreseg.drawing.overlay import Style, draw_overlay
from libreseg.files import PathLike
from libreseg.formats.depth import PixelRule
from libreseg.inference.segmenter import Prediction, Segmenter
from libreseg.labels import Labels
from libreseg.metrics.common import Scores
from libreseg.parallel import THREADS, ordered_map
from libreseg.progress import note
from libreseg.results.maps import Map
from libreseg.sources.frames import Frame, image_frame
from libreseg.sources.source import Item
from libreseg.tasks import Task
from libreseg.tasks.evaluator import PredictionFile

_WORST_SHOWN = 6
_ERROR_COLOR = (255, 30, 30)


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

    def __init__(
        self, task: Task, data: PathLike, split: str, model_labels: Labels, rule: PixelRule, verbose: bool
    ) -> None:
        self.dataset = task.dataset_type(data, split)
        self.dataset.rule = replace(rule, bands=self.dataset.rule.bands or rule.bands)
        self.evaluator = task.evaluator_type(self.dataset, model_labels)
        self.scan = self.evaluator.scan = self.dataset.scan_labels(verbose)
        for remark in self.dataset.notes():
            note(f"Note: {remark}", verbose)

    def __len__(self) -> int:
        return len(self.dataset)

    def score_each(
        self, segmenter: Segmenter, indices: Iterable[int], encode: bool = False, workers: int = THREADS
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
            yield from ordered_map(score, predictions, workers, workers, bytes_of=lambda prediction: prediction.nbytes)

    def total(self, parts: Iterable[PartialScores]) -> PartialScores:
        total = PartialScores(self.evaluator.empty_scores())
        for part in parts:
            total.merge(part)
        return total

    def comparison(self, segmenter: Segmenter, indices: Sequence[int]) -> Image.Image:
        """Photo, truth, prediction and errors. Predicting these few again is what keeps validation's memory flat."""
        rows = []
        for prediction in segmenter.segment(map(self._frame, indices)):
            index, predicted = self._translated(prediction)
            fitness = self.evaluator.score(index, predicted).compute()["fitness"]
            photo = _at_panel_size(prediction.result.image)
            predicted, truth = self.evaluator.for_drawing(predicted), self.evaluator.truth(index)
            rows.append(
                [
                    charts.Panel(self.dataset.images[index].name, photo),
                    self._panel("truth", photo, truth),
                    self._panel(f"prediction: {fitness:.3f}", photo, predicted),
                    self._error_panel(photo, predicted, truth),
                ]
            )
        return charts.sheet(rows)

    def _frame(self, index: int) -> Frame:
        """At its truth's resolution. An unreadable image raises: a score over fewer images would be wrong."""
        path = self.dataset.images[index]
        item = Item(path, path.stem, index, self.dataset.page(index))
        return image_frame(item, path, self.dataset.rule, self.scan.sizes_hw[index])

    def _translated(self, prediction: Prediction) -> tuple[int, Map]:
        assert prediction.frame.index is not None
        return prediction.frame.index, self.evaluator.translate(prediction.result.map)

    def _panel(self, title: str, photo: Image.Image, map: Map) -> charts.Panel:
        values = Image.fromarray(map.data.astype(np.int32)).resize(photo.size, Image.Resampling.NEAREST)
        return charts.Panel(title, draw_overlay(photo, np.asarray(values), map.regions(), self.dataset.names, Style()))

    def _error_panel(self, photo: Image.Image, predicted: Map, truth: Map) -> charts.Panel:
        """The labelled pixels of a wrong class, over a dim grey copy. Thin ones still show when it is shrunk."""
        ignore = self.dataset.labels.ignore_index
        true_classes = truth.class_map(ignore).data
        is_labelled = (true_classes != ignore) | self.dataset.has_objects  # around which all is background
        is_wrong = is_labelled & (predicted.class_map(ignore).data != true_classes)
        shares = Image.fromarray(is_wrong).convert("L").resize(photo.size, Image.Resampling.BOX)
        picture = photo.convert("L").point(lambda grey: grey // 2).convert("RGB")
        picture.paste(_ERROR_COLOR, mask=shares.point(lambda share: min(255, 4 * share)))
        return charts.Panel(f"errors: {is_wrong.sum() / max(1, is_labelled.sum()):.1%} of the pixels", picture)


def _at_panel_size(image: Image.Image) -> Image.Image:
    scale = charts.PANEL_PIXELS / max(image.size)
    size = (max(1, round(image.width * scale)), max(1, round(image.height * scale)))
    return image.resize(size, Image.Resampling.BILINEAR)
