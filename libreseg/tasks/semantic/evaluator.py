"""Semantic val."""

import numpy as np
from PIL import Image

from libreseg.arrays import as_numpy
from libreseg.data import SemanticDataset
from libreseg.drawing import charts
from libreseg.labels import Labels
from libreseg.metrics import ConfusionMatrix
from libreseg.results.maps import SemanticMask
from libreseg.tasks.evaluator import Evaluator


class SemanticEvaluator(Evaluator):
    dataset: SemanticDataset

    def __init__(self, dataset: SemanticDataset, model_labels: Labels) -> None:
        super().__init__(dataset, model_labels)
        # The model's ignore index clips to the table's extra last entry.
        self._table = np.full(len(model_labels) + 1, self.labels.ignore_index, np.int32)
        self._table[list(self.dataset_class_of)] = list(self.dataset_class_of.values())

    def empty_scores(self) -> ConfusionMatrix:
        return ConfusionMatrix(self.labels.names, self.labels.ignore_index)

    def translate(self, map: SemanticMask) -> SemanticMask:
        return SemanticMask(self._table.take(as_numpy(map.data), mode="clip"), ignore_index=self.labels.ignore_index)

    def score(self, index: int, map: SemanticMask) -> ConfusionMatrix:
        matrix = self.empty_scores()
        matrix.update(map.data, self.dataset.truth(index))
        return matrix

    def truth(self, index: int) -> SemanticMask:
        return SemanticMask(self.dataset.truth(index), ignore_index=self.labels.ignore_index)

    def charts(self, scores: ConfusionMatrix) -> dict[str, Image.Image]:
        classes = scores.occurring
        return {"confusion_matrix.png": charts.confusion_matrix(scores.matrix_of(classes), classes, self.labels.names)}
