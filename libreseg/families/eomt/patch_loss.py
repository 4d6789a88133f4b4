"""The loss of an EoMT whose queries are patches. Nothing is matched: a patch learns the object that it lies on."""

import torch
import torch.nn.functional as F
from torch import Tensor

from libreseg.families.eomt.network import Tokens
from libreseg.families.eomt.patch_queries import CELLS_PER_PATCH, Extents, PatchQueryEomt, line_centres
from libreseg.families.losses import LossWeights, ObjectTargets, weighted_mean

_MASKS_PER_CROP = 32
_FEWEST_PER_OBJECT, _MOST_PER_OBJECT = 2, 12
_FULL_CENTREDNESS = 0.7
"""From here up, a patch is as good a centre as its object's best."""
_SPECK_CELLS = 8
"""An object smaller than this, such as a sliver at the crop's edge, counts for less."""
_MASK_WEIGHT = 2.0
_EXTENT_WEIGHT = 0.5


def patch_query_loss(network: PatchQueryEomt, tokens: Tokens, targets: ObjectTargets, weights: LossWeights) -> Tensor:
    """The most central patches of each object learn its mask and extent, and every patch learns its class."""
    with torch.autocast(tokens.patches.device.type, enabled=False):
        true_extents = _extents(targets.masks)
        centredness = _centredness(targets.masks, true_extents)
    object_count = centredness.shape[1]
    per_object = min(max(_MASKS_PER_CROP // object_count, _FEWEST_PER_OBJECT), _MOST_PER_OBJECT)
    shares, chosen = centredness.topk(per_object)
    shares = shares / shares.sum(2, keepdim=True).clamp(min=1e-6)

    class_logits = network.class_head(tokens.patches).flatten(1, 2)
    masks, extents = network.masks_of(tokens, chosen.flatten(1))
    with torch.autocast(tokens.patches.device.type, enabled=False):
        masks = masks.float().flatten(2).unflatten(1, chosen.shape[1:])
        mask_losses, ious = _mask_losses(masks, targets, weights)
        extent_losses = _extent_losses(extents, true_extents)
        sizes = (targets.masks.sum((2, 3)) / _SPECK_CELLS).clamp(max=1)
        importance = shares * (sizes * weights.classes[targets.classes])[..., None]
        of_objects = weighted_mean(_MASK_WEIGHT * mask_losses + _EXTENT_WEIGHT * extent_losses, importance)
        return of_objects + _class_loss(class_logits.float(), centredness, (ious * shares).sum(2), targets, weights)


def _extents(masks: Tensor) -> Extents:
    """(B, T, 2), of true masks (B, T, h, w)."""
    centres, log_spreads = [], []
    for profile in (masks.sum(3), masks.sum(2)):
        profile = profile / profile.sum(2, keepdim=True).clamp(min=1e-6)
        places = line_centres(profile.shape[2], CELLS_PER_PATCH, masks.device)
        centres.append(profile @ places)
        variance = (profile * (places - centres[-1][..., None]).square()).sum(2)
        log_spreads.append((variance + CELLS_PER_PATCH**-2).log() / 2)
    return Extents(torch.stack(centres, 2), torch.stack(log_spreads, 2))


def _centredness(masks: Tensor, extents: Extents) -> Tensor:
    """(B, T, patches): 1 for each object's best patch, and 0 off it. A patch belongs to one object."""
    cover = F.avg_pool2d(masks, CELLS_PER_PATCH)
    rows, columns = extents.squared_distances((cover.shape[2], cover.shape[3]), 1)
    centredness = (cover * (-(rows + columns) / 2).exp()).flatten(2)
    centredness = centredness / centredness.amax(2, keepdim=True).clamp(min=1e-12)
    return centredness * (centredness == centredness.amax(1, keepdim=True))


def _mask_losses(masks: Tensor, targets: ObjectTargets, weights: LossWeights) -> tuple[Tensor, Tensor]:
    """The losses and the IoUs (B, T, N) of N masks (B, T, N, cells) for each object. Both are relative to its size."""
    truth, labelled = targets.masks.flatten(2)[:, :, None], targets.labelled.flatten(2)[:, :, None]
    true_areas = truth.sum(3)
    summed_entropy = (F.softplus(masks) * labelled - masks * truth).sum(3)
    cross_entropy = summed_entropy / (2 * true_areas + 4 * _SPECK_CELLS)
    probs = masks.sigmoid() * labelled
    dice = (2 * (probs * truth).sum(3) + 1) / (probs.sum(3) + true_areas + 1)

    is_set = (masks > 0) * labelled
    shared = (is_set * truth).sum(3)
    ious = shared / (is_set.sum(3) + true_areas - shared).clamp(min=1e-6)
    return weights.cross_entropy * cross_entropy + weights.dice * (1 - dice), ious


def _extent_losses(extents: Extents, truth: Extents) -> Tensor:
    """(B, T, N), for N extents of each object. A centre's error is in the object's own spreads."""
    centre, log_spread = (values.unflatten(1, (truth.centre.shape[1], -1)) for values in extents)
    true_centre, true_log_spread = truth.centre[:, :, None], truth.log_spread[:, :, None]
    return ((centre - true_centre).abs() / true_log_spread.exp() + (log_spread - true_log_spread).abs()).sum(3)


def _class_loss(
    class_logits: Tensor, centredness: Tensor, ious: Tensor, targets: ObjectTargets, weights: LossWeights
) -> Tensor:
    """A central patch should give its class the probability of its mask's IoU, so that better masks rank higher."""
    own_centredness, owner = centredness.max(1)
    strength = (own_centredness / _FULL_CENTREDNESS).clamp(max=1)
    wanted, classes = strength * ious.gather(1, owner), targets.classes.gather(1, owner)

    log_probs = class_logits.log_softmax(-1)
    of_class = wanted * weights.classes[classes] * log_probs.gather(2, classes[..., None])[..., 0]
    labelled = F.avg_pool2d(targets.labelled, CELLS_PER_PATCH).flatten(1)
    return -((of_class + (1 - wanted) * log_probs[..., -1]) * labelled).sum() / (strength.sum() + 1)
