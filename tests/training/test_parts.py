import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from libreseg import LibreYOLO
from libreseg.families.eomt.class_recipe import ClassRecipe
from libreseg.families.eomt.recipe import resized_kernel
from libreseg.families.losses import LossWeights, ObjectTargets, pixel_loss, set_loss, soft_targets
from libreseg.labels import Labels
from libreseg.runtimes import EXACT
from libreseg.training.batches import augmented
from libreseg.training.initial import InitialModel, initial_network
from libreseg.training.samples import Sample
from libreseg.training.settings import Settings

SETTINGS = Settings("", "", batch=1, imgsz=96, crop=96, lr0=1, freeze=0)


@pytest.mark.parametrize("seed", range(20))
def test_augmentation_keeps_labels_on_their_pixels_and_invents_none(seed):
    chance = np.random.default_rng(seed)
    mask = (10 * chance.integers(0, 2, (4, 6))).astype(np.uint8).repeat(20, 0).repeat(20, 1)
    pixels, target = augmented(Sample.of(np.dstack([mask * 25] * 3), mask, 255), SETTINGS, 96, 255, chance)
    known = target != 255
    assert set(np.unique(target)) <= {0, 10, 255} and not pixels[~known].any()
    middle = (int(pixels[known, 1].min()) + int(pixels[known, 1].max())) / 2
    assert ((pixels[..., 1] > middle) == (target == 10))[known].mean() > 0.98


def test_pixel_loss_is_cross_entropy_plus_dice():
    logits, target, weights = torch.randn(2, 3, 8, 8), torch.randint(3, (2, 8, 8)), torch.tensor([1.0, 2, 5])
    target[0, :4] = 255
    truth, known = soft_targets(target, 3, 1), target != 255
    expected = F.cross_entropy(logits, target, weights, ignore_index=255)
    torch.testing.assert_close(pixel_loss(logits.log_softmax(1), truth, LossWeights(1, 0, weights)), expected)
    probs = logits.softmax(1)
    dices = [
        (2 * probs[:, c][target == c].sum() + 1) / (probs[:, c][known].sum() + (target == c).sum() + 1)
        for c in range(3)
    ]
    torch.testing.assert_close(
        pixel_loss(logits.log_softmax(1), truth, LossWeights(0, 3, torch.ones(3))), 3 - sum(dices)
    )


@pytest.mark.parametrize("seed", range(4))
def test_set_loss_equals_the_best_of_all_assignments(seed):
    pytest.importorskip("scipy")
    torch.manual_seed(seed)
    classes, masks, target = (
        torch.randn(5, 5),
        torch.randn(5, 6, 6),
        torch.tensor([0, 1, 3, 255])[torch.randint(4, (6, 6))],
    )
    known, present = target != 255, [0, 1, 3]

    def mask_cost(query, label):
        logits, truth = masks[query][known], (target == label)[known].float()
        dice = (2 * (logits.sigmoid() * truth).sum() + 1) / (logits.sigmoid().sum() + truth.sum() + 1)
        return 5 * F.binary_cross_entropy_with_logits(logits, truth) + 5 * (1 - dice)

    def cost(queries):
        return sum(mask_cost(q, c) - 2 * classes[q].softmax(0)[c] for q, c in zip(queries, present, strict=True))

    best, wanted = min(itertools.permutations(range(5), 3), key=cost), torch.full((5,), 4)
    wanted[list(best)] = torch.tensor(present)
    expected = (
        2 * F.cross_entropy(classes, wanted, torch.tensor([1, 1, 1, 1, 0.1])) + sum(map(mask_cost, best, present)) / 3
    )
    found = set_loss(
        classes[None],
        masks[None],
        ObjectTargets.of_classes(soft_targets(target[None], 4, 1)),
        LossWeights(1, 1, torch.ones(4)),
    )
    torch.testing.assert_close(found, expected)


def test_a_rebuilt_head_keeps_the_classes_that_stay():
    checkpoint = LibreYOLO("demo-panoptic", "semantic")._checkpoint
    start = InitialModel("demo", checkpoint, None, torch.device("cpu"), EXACT)
    recipe = ClassRecipe(initial_network(start, Labels(("moon", "Circle")), 96))
    assert torch.equal(recipe.network.class_head.weight[1:], checkpoint.weights["class_head.weight"][[2, 5]].float())
    rates = {parameter: group["share"] for group in recipe.parameter_groups() for parameter in group["params"]}
    by_depth = [rates[block.fc1.weight] for block in recipe.network.blocks] + [rates[recipe.network.queries]]
    assert by_depth == sorted(set(by_depth)) and len(rates) == len(list(recipe.parameters()))


def test_the_resized_patch_kernel_answers_alike():
    kernel, patch = torch.randn(4, 3, 14, 14), torch.randn(2, 3, 14, 14)
    found = F.conv2d(F.interpolate(patch, 16, mode="bicubic"), resized_kernel(kernel))
    torch.testing.assert_close(found, F.conv2d(patch, kernel), atol=2e-3, rtol=0)
