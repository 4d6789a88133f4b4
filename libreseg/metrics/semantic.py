"""Pixel accuracy, IoU and Dice, from one confusion matrix."""

from typing import Any

import numpy as np

from libreseg.arrays import runs
from libreseg.errors import DataError, UsageError, some
from libreseg.labels import Names
from libreseg.metrics.common import class_keys, integer_maps, mean, ratio


class ConfusionMatrix:
    """Takes maps of any shape, any number at a time. `classes` is a count or the names."""

    def __init__(self, classes: int | Names, ignore_index: int | None = 255) -> None:
        self._keys, self.ignore_index = class_keys(classes), ignore_index
        self.matrix = np.zeros((len(self._keys), len(self._keys) + 1), np.int64)
        """Pixels by true class (rows) and predicted class. The last column is those predicted as `ignore_index`."""

    def update(self, prediction: Any, truth: Any) -> None:
        """Pixels whose truth is `ignore_index` are left out."""
        count = len(self._keys)
        lengths, sides = runs(*integer_maps(prediction, truth))
        scored = sides[1].astype(np.int64) != self.ignore_index
        predicted, true = (side[scored].astype(np.int64) for side in sides)
        abstained = (predicted == self.ignore_index) & ((predicted < 0) | (predicted >= count))
        for name, values in (("prediction", predicted[~abstained]), ("truth", true)):
            if len(stray := np.unique(values[(values < 0) | (values >= count)])):
                raise DataError(
                    f"The {name} holds {some(stray.tolist())}: neither a class (0 to {count - 1}) "
                    f"nor ignore_index ({self.ignore_index})."
                )
        np.add.at(self.matrix, (true, np.where(abstained, count, predicted)), lengths[scored])

    def merge(self, other: "ConfusionMatrix") -> "ConfusionMatrix":
        """Add another's pixels to this one, and return it."""
        if self._keys != other._keys:
            raise UsageError("Cannot merge scores over different classes.")
        self.matrix += other.matrix
        return self

    def compute(self) -> dict[str, Any]:
        """A class that is neither true nor predicted anywhere scores NaN and stays out of the means."""
        hits, true, predicted = (
            a.tolist() for a in (self.matrix.diagonal(), self.matrix.sum(1), self.matrix.sum(0)[:-1])
        )
        per_class = {
            key: {"IoU": ratio(hit, real + said - hit), "Dice": ratio(2 * hit, real + said), "pixels": real}
            for key, hit, real, said in zip(self._keys, hits, true, predicted, strict=True)
        }
        miou = mean(row["IoU"] for row in per_class.values())
        return {
            "metrics/mIoU": miou,
            "metrics/pixel_accuracy": ratio(sum(hits), sum(true)),
            "metrics/mDice": mean(row["Dice"] for row in per_class.values()),
            "fitness": miou,
            "per_class": per_class,
        }


def semantic_scores(prediction: Any, truth: Any, num_classes: int, ignore_index: int | None = 255) -> dict[str, Any]:
    """Semantic val's scores for one pair of class maps, with `per_class` keyed by index."""
    matrix = ConfusionMatrix(num_classes, ignore_index)
    matrix.update(prediction, truth)
    return matrix.compute()
