"""Comparing a model's maps with a dataset's truth."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from PIL import Image

from libreseg.data.base import LabelScan
from libreseg.labels import Labels
from libreseg.metrics.common import Scores
from libreseg.results.maps import Map


class PredictionFile(NamedTuple):
    """What val saves of one image."""

    entry: Any
    """What the index says about it."""
    name: str = ""
    """Of its own file, if it has one."""
    content: bytes = b""


class Evaluator(ABC):
    """Holds nothing about predictions, so any thread or machine can use it."""

    index_name: str | None = None
    """The file that lists the saved predictions, for a task whose val has `save_json`."""

    def __init__(self, dataset: Any, model_labels: Labels) -> None:
        self.dataset = dataset
        self.labels: Labels = dataset.labels
        self.scan = LabelScan()
        """Of the dataset's labels, once they have been read."""
        model_classes = dataset.model_classes(model_labels)
        self.dataset_class_of: dict[int, int] = {}
        """For each of the model's classes that the dataset has."""
        if None in model_classes:
            self.dataset_class_of = dict.fromkeys(range(len(model_labels)), model_classes.index(None))
        self.dataset_class_of |= {theirs: ours for ours, theirs in enumerate(model_classes) if theirs is not None}

    @abstractmethod
    def empty_scores(self) -> Scores: ...

    @abstractmethod
    def translate(self, map: Any) -> Map:
        """A predicted map in the dataset's classes. Classes that it lacks become void."""

    @abstractmethod
    def score(self, index: int, map: Any) -> Scores:
        """Of one translated map."""

    @abstractmethod
    def truth(self, index: int) -> Map:
        """For drawing."""

    def for_drawing(self, map: Any) -> Map:
        """A translated map without what is there only to be ranked."""
        return map

    def charts(self, scores: Any) -> dict[str, Image.Image]:
        """By file name: those that only this task has."""
        return {}

    def encode_prediction(self, index: int, map: Any) -> PredictionFile:
        raise NotImplementedError

    def encode_index(self, entries: list[Any]) -> bytes:
        raise NotImplementedError
