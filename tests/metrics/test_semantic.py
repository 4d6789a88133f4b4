import math

import numpy as np
import pytest
import torch

from libreseg import DataError, UsageError
from libreseg.metrics import ConfusionMatrix, dice_coe, dice_hard_coe, iou_coe, semantic_scores


def approx(value):
    return pytest.approx(value, abs=5e-5, nan_ok=True)


def column(metrics, key):
    return [row[key] for row in metrics["per_class"].values()]


def test_the_digits_example():
    digits = pytest.importorskip("sklearn.datasets").load_digits().images[:8]
    blurred = np.lib.stride_tricks.sliding_window_view(np.pad(digits, [(0, 0), (1, 1), (1, 1)], "edge"), (3, 3), (1, 2))
    metrics = semantic_scores(blurred.mean((3, 4)) > 4, digits > 0, 2)
    assert metrics["metrics/pixel_accuracy"] == 470 / 512 and column(metrics, "IoU") == approx([0.8456, 0.8511])
    assert (metrics["metrics/mIoU"], column(metrics, "Dice")[1]) == approx((0.8483, 0.9195))


def test_absent_and_only_predicted_classes():
    metrics = semantic_scores(torch.tensor([0, 1, 1, 1, 0]), [0, 0, 1, 1, 255], 3)
    assert column(metrics, "IoU") == approx([0.5, 0.6667, math.nan])
    assert (metrics["metrics/mIoU"], metrics["metrics/mDice"]) == approx((0.5833, 0.7333))
    assert semantic_scores([0, 2, 1, 1], [0, 0, 1, 1], 3)["fitness"] == 0.5
    assert math.isnan(semantic_scores([0], [255], 3)["fitness"])
    assert semantic_scores([255, 0], [0, 0], 2)["fitness"] == 0.5


def test_batching_changes_nothing():
    predictions, truths, parts = (
        [[1, 1, 1, 1], [0, 0, 0, 0]],
        [[1, 1, 1, 1], [1, 0, 0, 0]],
        [ConfusionMatrix(2) for _ in range(2)],
    )
    for part, prediction, truth in zip(parts, predictions, truths, strict=True):
        part.update(prediction, truth)
    assert (
        parts[0].merge(parts[1]).compute()["fitness"]
        == semantic_scores(predictions, truths, 2)["fitness"]
        == approx(0.775)
    )


def test_no_overflow():
    mask, matrix = np.full((5000, 5000), 18, np.uint8), ConfusionMatrix(19)
    matrix.update(mask, mask)
    assert matrix.matrix[18, 18] == matrix.matrix.sum() == 25_000_000


@pytest.mark.parametrize("seed", range(5))
def test_random_maps_agree_with_scikit_learn(seed):
    sklearn = pytest.importorskip("sklearn.metrics")
    prediction, truth = np.random.default_rng(seed).integers(0, [[19], [20]], (2, 3000)).astype(np.uint8)
    metrics, kept = semantic_scores(prediction, truth, 19, ignore_index=19), truth != 19
    assert column(metrics, "IoU") == pytest.approx(sklearn.jaccard_score(truth[kept], prediction[kept], average=None))
    assert metrics["metrics/mDice"] == pytest.approx(sklearn.f1_score(truth[kept], prediction[kept], average="macro"))


@pytest.mark.parametrize(("prediction", "truth"), [([0], [7]), ([-1], [0]), ([0.4], [0]), ([0, 0], [0])])
def test_what_is_no_class_map_is_refused(prediction, truth):
    with pytest.raises(DataError):
        semantic_scores(prediction, truth, 2)


@pytest.mark.parametrize("kind", [np.array, torch.tensor])
def test_coefficients_by_hand(kind):
    output, target = (
        kind(rows).reshape(2, 2, 2, 1) for rows in ([[0.9, 0.6, 0.5, 0.0], [0.0] * 4], [[1, 0, 1, 0], [0] * 4])
    )
    assert float(iou_coe(output, target)) == approx((1 / 3 + 1) / 2)
    assert float(iou_coe(output, target, 0.4, (0, 1, 2, 3), smooth=1)) == approx(3 / 4)
    assert float(dice_hard_coe(output, target)) == approx((2 / 4 + 1) / 2)
    assert float(dice_coe(output, target)) == approx((2.8 / 3.42 + 1) / 2)
    assert float(dice_coe(output, target, "sorensen")) == approx((2.8 / 4 + 1) / 2)
    with pytest.raises(UsageError, match="axis"):
        iou_coe(output[0], target[0])


def test_dice_is_differentiable_and_does_not_overflow():
    output, target = torch.rand(2, 3, 3, 1, dtype=torch.double, requires_grad=True), np.ones((2, 3, 3, 1))
    assert torch.autograd.gradcheck(lambda values: dice_coe(values, target), [output])
    assert float(dice_coe(*[torch.ones(1, 400, 400, 1, dtype=torch.half)] * 2)) == 1
