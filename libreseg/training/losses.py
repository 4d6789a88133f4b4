"""Losses per pixel, and over sets of masks."""

import torch
import torch.nn.functional as F
from torch import Tensor

from libreseg.errors import require_extra

_CLASS, _MASK, _DICE, _NO_OBJECT = 2.0, 5.0, 5.0, 0.1  # the EoMT authors' weights


def shares(target: Tensor, classes: int, stride: int) -> Tensor:
    """The share of each class in each mask cell, (B, C, H / stride, W / stride). Ignored pixels add to none."""
    cells = F.pixel_unshuffle(target[:, None].clamp(max=classes).long(), stride)
    counts = torch.zeros(len(cells), classes + 1, *cells.shape[2:], device=target.device)
    return counts.scatter_add_(1, cells, counts.new_full((), stride**-2).expand_as(cells))[:, :-1]


def pixel_loss(log_probs: Tensor, truth: Tensor, ce: float, dice: float, weights: Tensor) -> Tensor:
    """Cross-entropy plus Dice of the classes in the batch, for log probabilities and `shares` (B, C, h, w)."""
    amounts = truth.sum((0, 2, 3))
    entropy = -((log_probs * truth).sum((0, 2, 3)) * weights).sum() / (amounts * weights).sum().clamp(min=1e-6)
    probs = log_probs.exp() * truth.sum(1, keepdim=True)
    overlap = (2 * (probs * truth).sum((0, 2, 3)) + 1) / (probs.sum((0, 2, 3)) + amounts + 1)
    counted = (amounts > 0) * weights
    return ce * entropy + dice * ((1 - overlap) * counted).sum() / counted.sum().clamp(min=1e-6)


def set_loss(
    class_logits: Tensor, masks: Tensor, truth: Tensor, labels: Tensor, ce: float, dice: float, weights: Tensor
) -> Tensor:
    """Mask classification: each true mask is matched to the query that costs least, and the rest learn "no object".

    Takes logits (B, Q, C + 1) and (B, Q, h, w), T true masks as `shares` (B, T, h, w), and their classes (B, T).
    Empty true masks are padding.
    """
    masks, truth = masks.flatten(2), truth.flatten(2)
    known = truth.sum(1, keepdim=True)
    log_probs, probs = class_logits.log_softmax(-1), masks.sigmoid() * known
    entropy = ((F.softplus(masks) * known).sum(2, keepdim=True) - masks @ truth.mT) / known.sum(2, keepdim=True).clamp(
        min=1
    )
    overlap = (2 * probs @ truth.mT + 1) / (probs.sum(2, keepdim=True) + truth.sum(2)[:, None] + 1)
    mask_costs = _MASK * ce * entropy + _DICE * dice * (1 - overlap)  # (B, Q, T)
    likelihood = log_probs.exp().gather(2, labels[:, None].expand_as(mask_costs))
    image, query, target = _matched((mask_costs - _CLASS * likelihood).detach(), truth.any(2))

    wanted = labels.new_full(class_logits.shape[:2], class_logits.shape[2] - 1)
    wanted[image, query] = labels[image, target]
    importance = F.pad(weights, (0, 1), value=_NO_OBJECT)[wanted] * known.any(2)
    class_loss = -(log_probs.gather(2, wanted[..., None])[..., 0] * importance).sum() / importance.sum().clamp(min=1e-6)
    matched = weights[labels[image, target]]
    return _CLASS * class_loss + (mask_costs[image, query, target] * matched).sum() / matched.sum().clamp(min=1e-6)


def _matched(costs: Tensor, real: Tensor) -> Tensor:
    """The Hungarian assignment in each image, as rows of image, query and target indices."""
    assign = require_extra("scipy.optimize", "train").linear_sum_assignment
    triples = []
    for image, (cost, present) in enumerate(zip(costs.nan_to_num().cpu().numpy(), real.cpu().numpy(), strict=True)):
        (targets,) = present.nonzero()
        queries, chosen = assign(cost[:, targets])
        triples += [(image, *pair) for pair in zip(queries.tolist(), targets[chosen].tolist(), strict=True)]
    return torch.tensor(triples, dtype=torch.int64).view(-1, 3).T.to(costs.device)
