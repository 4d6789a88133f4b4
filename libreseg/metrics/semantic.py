"""Pixel accuracy, IoU and Dice, from one confusion matrix."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from libreseg.arrays import run_lengths, total_lengths
from libreseg.errors import DataError, UsageError, preview
from libreseg.labels import Names
from libreseg.metrics.common import class_keys, integer_maps, mean, ratio


class ConfusionMatrix:
    """Takes maps of any shape, any number at a time. It stores only the pairs of classes that occur."""

    def __init__(self, classes: int | Names, ignore_index: int | None = 255) -> None:
        """
        Args:
            classes: Their count, or their names.
            ignore_index: The value for no class. Such true pixels are left out; such predicted ones are wrong.
        """
        self._keys = class_keys(classes)
        self.ignore_index = ignore_index
        self._no_class = len(self._keys)
        self._pixels = Counter[tuple[int, int]]()  # by true and predicted class

    @property
    def matrix(self) -> np.ndarray:
        """Pixels by true class (rows) and predicted class. The last column is those predicted as `ignore_index`."""
        return self.matrix_of(range(len(self._keys)))

    @property
    def occurring(self) -> list[int]:
        """The classes that are true or predicted somewhere."""
        return sorted({index for pair in self._pixels for index in pair} - {self._no_class})

    def matrix_of(self, classes: Sequence[int]) -> np.ndarray:
        """The rows and columns of `matrix` for `classes`, which must hold all that occur."""
        position = {index: at for at, index in enumerate([*classes, self._no_class])}
        matrix = np.zeros((len(classes), len(classes) + 1), np.int64)
        for (true, predicted), pixels in self._pixels.items():
            matrix[position[true], position[predicted]] = pixels
        return matrix

    def update(self, prediction: Any, truth: Any) -> None:
        """Add pixels.

        Args:
            prediction: Class indices, as an array or a tensor.
            truth: Class indices, of the same shape.
        """
        runs = run_lengths(*integer_maps(prediction, truth))
        predicted, true = (values.astype(np.int64) for values in runs.values)
        scored = true != self.ignore_index
        predicted, true = predicted[scored], true[scored]
        abstained = (predicted == self.ignore_index) & ~self._is_class(predicted)
        self._require_classes(predicted[~abstained], "prediction")
        self._require_classes(true, "truth")
        columns = self._no_class + 1
        pairs = true * columns + np.where(abstained, self._no_class, predicted)
        for pair, pixels in total_lengths(pairs, runs.lengths[scored]).items():
            self._pixels[divmod(pair, columns)] += pixels

    def merge(self, other: "ConfusionMatrix") -> "ConfusionMatrix":
        """Add the pixels of `other` to this one, and return it."""
        if self._keys != other._keys:
            raise UsageError("Cannot merge scores over different classes.")
        self._pixels.update(other._pixels)
        return self

    def compute(self) -> dict[str, Any]:
        """A class that is neither true nor predicted anywhere scores NaN and stays out of the means."""
        true_pixels, predicted_pixels = Counter[int](), Counter[int]()
        for (true, predicted), pixels in self._pixels.items():
            true_pixels[true] += pixels
            predicted_pixels[predicted] += pixels
        per_class = {}
        for index, key in enumerate(self._keys):
            hits, both = self._pixels[index, index], true_pixels[index] + predicted_pixels[index]
            per_class[key] = {
                "IoU": ratio(hits, both - hits),
                "Dice": ratio(2 * hits, both),
                "pixels": true_pixels[index],
            }
        all_hits = sum(self._pixels[index, index] for index in true_pixels)
        miou = mean(row["IoU"] for row in per_class.values())
        return {
            "metrics/mIoU": miou,
            "metrics/pixel_accuracy": ratio(all_hits, true_pixels.total()),
            "metrics/mDice": mean(row["Dice"] for row in per_class.values()),
            "fitness": miou,
            "per_class": per_class,
        }

    def _is_class(self, values: np.ndarray) -> np.ndarray:
        return (values >= 0) & (values < len(self._keys))

    def _require_classes(self, values: np.ndarray, side: str) -> None:
        if strays := np.unique(values[~self._is_class(values)]).tolist():
            raise DataError(
                f"The {side} holds {preview(strays)}: neither a class (0 to {len(self._keys) - 1}) "
                f"nor ignore_index ({self.ignore_index})."
            )


def semantic_scores(prediction: Any, truth: Any, num_classes: int, ignore_index: int | None = 255) -> dict[str, Any]:
    """Semantic val's scores for one pair of class maps, with `per_class` keyed by index.

    Args:
        prediction: Class indices of any shape, as an array or a tensor.
        truth: Class indices, of the same shape.
        num_classes: How many there are.
        ignore_index: True pixels with this value are left out.
    """
    matrix = ConfusionMatrix(num_classes, ignore_index)
    matrix.update(prediction, truth)
    return matrix.compute()
