"""An EoMT whose queries are the image's own patches, which is what an instance model from DINOv2 gets.

Learnt queries need many thousands of steps to share out an image among themselves. A patch already lies on its object
and describes it. So each patch says how likely it is to be an object's centre, and the likeliest are the queries.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from libreseg.families.eomt.network import PATCH, Eomt, EomtConfig, Tokens, may_pass
from libreseg.families.network import NO_HINTS, Hints

CELLS_PER_PATCH = PATCH // Eomt.stride

_FIRST_NO_OBJECT_LOGIT = 4.0
_FIRST_SPREAD = 2.0
_LARGEST_LOG_SPREAD = 5.0
_LARGEST_FALL = 30.0
_PEAK_BONUS = 3.0
"""What a patch's log probability gains in the choice of queries if no neighbour is likelier."""
_MOST_COVERED = 0.6
"""The share of a mask that a likelier one may cover before it counts as a second answer for the same object."""
_NEVER_LOGIT = 200.0


class Extents(NamedTuple):
    """Where objects lie, in patches. Each is (..., 2): y and x."""

    centre: Tensor
    log_spread: Tensor
    """Of the standard deviation of their pixels."""

    def squared_distances(self, lengths: tuple[int, int], steps_per_patch: int) -> tuple[Tensor, Tensor]:
        """Of a grid's rows (..., h, 1) and columns (..., 1, w) from the centre, in standard deviations."""
        rows, columns = (
            ((line_centres(length, steps_per_patch, self.centre.device) - centre) / log_spread.exp()).square()
            for length, centre, log_spread in zip(
                lengths, self.centre.split(1, -1), self.log_spread.split(1, -1), strict=True
            )
        )
        return rows[..., None], columns[..., None, :]


class PatchQueryEomt(Eomt):
    """A mask's logits fall away from its object's centre, which tells apart neighbours that look alike."""

    def __init__(self, config: EomtConfig) -> None:
        super().__init__(config)
        self.extent_head = nn.Linear(config.width, 4)
        with torch.no_grad():
            self.extent_head.weight.zero_()
            self.extent_head.bias[:2] = 0
            self.extent_head.bias[2:] = math.log(_FIRST_SPREAD)
            self.class_head.weight.mul_(0.1)
            self.class_head.bias[-1] = _FIRST_NO_OBJECT_LOGIT

    def answer(self, tokens: Tokens, hints: Hints = NO_HINTS) -> tuple[Tensor, Tensor]:
        class_logits = self.class_head(tokens.patches)
        chosen = _likeliest_patches(class_logits, self.config.queries)
        class_logits = _at(class_logits, chosen)
        if hints.least_score is not None:
            wanted = may_pass(class_logits, hints.least_score)
            chosen, class_logits = chosen[:, wanted], class_logits[:, wanted]
        masks, _ = self.masks_of(tokens, chosen, hints)
        return _without_duplicates(class_logits, masks), masks

    def masks_of(self, tokens: Tokens, chosen: Tensor, hints: Hints = NO_HINTS) -> tuple[Tensor, Extents]:
        """For the patches at the flat indices (B, Q): mask logits (B, Q, h, w), and their objects' extents."""
        queries, columns = _at(tokens.patches, chosen), tokens.patches.shape[2]
        offsets, log_spread = self.extent_head(queries).float().chunk(2, -1)
        places = torch.stack([chosen // columns, chosen % columns], -1) + 0.5
        extents = Extents(places + offsets, log_spread.clamp(-_LARGEST_LOG_SPREAD, _LARGEST_LOG_SPREAD))

        masks = self.mask_logits(queries, tokens, hints)
        for distances in extents.squared_distances((masks.shape[2], masks.shape[3]), CELLS_PER_PATCH):
            masks = masks - (distances / 2).clamp(max=_LARGEST_FALL).to(masks.dtype)
        return masks, extents


def line_centres(length: int, steps_per_patch: int, device: torch.device) -> Tensor:
    """Of a grid's rows or columns, in patches."""
    return (torch.arange(length, device=device) + 0.5) / steps_per_patch


def _at(grid: Tensor, chosen: Tensor) -> Tensor:
    """The entries of (B, rows, columns, N) at the flat indices (B, Q)."""
    return grid.flatten(1, 2).gather(1, chosen[..., None].expand(-1, -1, grid.shape[3]))


def _likeliest_patches(class_logits: Tensor, count: int) -> Tensor:
    """Peaks go first, so that a large object's many patches leave room for the small ones."""
    log_probs = class_logits.log_softmax(-1)[..., :-1].amax(-1)
    is_peak = log_probs >= F.max_pool2d(log_probs[:, None], 3, 1, 1)[:, 0]
    merits = (log_probs + _PEAK_BONUS * is_peak).flatten(1)
    return merits.topk(min(count, merits.shape[1])).indices


def _without_duplicates(class_logits: Tensor, masks: Tensor) -> Tensor:
    """A query whose mask lies mostly in a likelier one's becomes "no object"."""
    cells = (masks[..., ::2, ::2] > 0).flatten(2).float()
    covered = cells @ cells.mT / cells.sum(2, keepdim=True).clamp(min=1)
    scores = class_logits.softmax(-1)[..., :-1].amax(-1)
    is_duplicate = ((covered > _MOST_COVERED) & (scores[:, :, None] < scores[:, None])).any(2, keepdim=True)
    return torch.cat([class_logits[..., :-1], class_logits[..., -1:] + _NEVER_LOGIT * is_duplicate], -1)
