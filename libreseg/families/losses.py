"""Losses per pixel, and over sets of masks."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from libreseg.data.instance import BACKGROUND_CODE, IGNORED_CODE
from libreseg.errors import require_extra

# The EoMT authors' weights.
_CLASS_WEIGHT = 2.0
_MASK_WEIGHT = 5.0
_DICE_WEIGHT = 5.0
_NO_OBJECT_WEIGHT = 0.1


class LossWeights(NamedTuple):
    cross_entropy: float
    dice: float
    classes: Tensor
    """(C,)"""


class ObjectTargets(NamedTuple):
    """The T objects of each crop. Empty masks are padding."""

    masks: Tensor
    """(B, T, h, w): each one's share of each cell."""
    classes: Tensor
    """(B, T)"""
    labelled: Tensor
    """(B, 1, h, w): the share that is an object or the background."""

    @classmethod
    def of_classes(cls, truth: Tensor) -> "ObjectTargets":
        """Each class of `soft_targets` as one object."""
        classes = torch.arange(truth.shape[1], device=truth.device).expand(len(truth), -1)
        return cls(truth, classes, truth.sum(1, keepdim=True))

    @classmethod
    def of_codes(cls, codes: Tensor, class_count: int, stride: int) -> "ObjectTargets":
        """From crops (B, S, S) of an InstanceDataset's targets."""
        codes_by_crop = [F.pad(crop[crop > BACKGROUND_CODE].unique(), (1, 0), value=BACKGROUND_CODE) for crop in codes]
        count = max(2, *map(len, codes_by_crop))
        positions = torch.stack(list(map(torch.searchsorted, codes_by_crop, codes)))
        shares = soft_targets(positions.masked_fill(codes == IGNORED_CODE, count), count, stride)
        classes = torch.stack([F.pad((own[1:] - 1) % class_count, (0, count - len(own))) for own in codes_by_crop])
        return cls(shares[:, 1:], classes.long(), shares.sum(1, keepdim=True))


class _Matches(NamedTuple):
    """For each true mask in a batch: its image, the query that it is matched to, and its own index."""

    image: Tensor
    query: Tensor
    target: Tensor


def soft_targets(target: Tensor, classes: int, stride: int) -> Tensor:
    """The share of each class in each mask cell, (B, C, H / stride, W / stride). Ignored pixels add to none."""
    pixels_of_cell = F.pixel_unshuffle(target[:, None].clamp(max=classes).long(), stride)
    shares = torch.zeros(len(target), classes + 1, *pixels_of_cell.shape[2:], device=target.device)
    pixel_share = shares.new_full((), stride**-2).expand_as(pixels_of_cell)
    return shares.scatter_add_(1, pixels_of_cell, pixel_share)[:, :-1]


def pixel_loss(log_probs: Tensor, truth: Tensor, weights: LossWeights) -> Tensor:
    """Cross-entropy plus Dice of the classes in the batch, for log probabilities and `soft_targets` (B, C, h, w)."""
    per_class = (0, 2, 3)
    true_areas = truth.sum(per_class)
    weighted_area = (true_areas * weights.classes).sum().clamp(min=1e-6)
    cross_entropy = -((log_probs * truth).sum(per_class) * weights.classes).sum() / weighted_area

    probs = log_probs.exp() * truth.sum(1, keepdim=True)
    dice = (2 * (probs * truth).sum(per_class) + 1) / (probs.sum(per_class) + true_areas + 1)
    dice_loss = weighted_mean(1 - dice, (true_areas > 0) * weights.classes)
    return weights.cross_entropy * cross_entropy + weights.dice * dice_loss


def set_loss(class_logits: Tensor, masks: Tensor, targets: ObjectTargets, weights: LossWeights) -> Tensor:
    """Mask classification: each true mask is matched to the query that costs least, and the rest learn "no object".

    Takes logits (B, Q, C + 1) and (B, Q, h, w).
    """
    masks, truth, labelled = masks.flatten(2), targets.masks.flatten(2), targets.labelled.flatten(2)
    true_classes = targets.classes
    log_probs = class_logits.log_softmax(-1)
    mask_costs = _mask_costs(masks, truth, labelled, weights)
    likelihood = log_probs.exp().gather(2, true_classes[:, None].expand_as(mask_costs))
    matches = _hungarian((mask_costs - _CLASS_WEIGHT * likelihood).detach(), truth.any(2))
    matched_classes = true_classes[matches.image, matches.target]

    no_object = class_logits.shape[2] - 1
    wanted = true_classes.new_full(class_logits.shape[:2], no_object)
    wanted[matches.image, matches.query] = matched_classes
    importance = F.pad(weights.classes, (0, 1), value=_NO_OBJECT_WEIGHT)[wanted] * labelled.any(2)
    class_loss = weighted_mean(-log_probs.gather(2, wanted[..., None])[..., 0], importance)
    return _CLASS_WEIGHT * class_loss + weighted_mean(mask_costs[matches], weights.classes[matched_classes])


def _mask_costs(masks: Tensor, truth: Tensor, labelled: Tensor, weights: LossWeights) -> Tensor:
    """Binary cross-entropy plus Dice of every query against every true mask, (B, Q, T), over the labelled cells."""
    summed_entropy = (F.softplus(masks) * labelled).sum(2, keepdim=True) - masks @ truth.mT
    cross_entropy = summed_entropy / labelled.sum(2, keepdim=True).clamp(min=1)
    probs = masks.sigmoid() * labelled
    dice = (2 * probs @ truth.mT + 1) / (probs.sum(2, keepdim=True) + truth.sum(2)[:, None] + 1)
    return _MASK_WEIGHT * weights.cross_entropy * cross_entropy + _DICE_WEIGHT * weights.dice * (1 - dice)


def _hungarian(costs: Tensor, is_real: Tensor) -> _Matches:
    """The cheapest assignment in each image, for costs (B, Q, T) and the targets that are not padding (B, T)."""
    assign = require_extra("scipy.optimize", "train").linear_sum_assignment
    rows = []
    for image, (cost, real) in enumerate(zip(costs.nan_to_num().cpu().numpy(), is_real.cpu().numpy(), strict=True)):
        (targets,) = real.nonzero()
        queries, chosen = assign(cost[:, targets])
        rows += [(image, query, target) for query, target in zip(queries, targets[chosen], strict=True)]
    return _Matches(*torch.tensor(rows, dtype=torch.int64).view(-1, 3).T.to(costs.device))


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / weights.sum().clamp(min=1e-6)
