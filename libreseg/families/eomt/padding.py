"""Spending fewer tokens on the padding of an input, which is a quarter to nearly half of a photo's patches.

To drop them would change the answer, since the content attends to them. But they are all much alike. So one token
stands for each 2 x 2 of them, and its key counts for as many in the attention.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

_GROUP_SIDE = 2


class PatchGroups(NamedTuple):
    """The token that stands for each patch. Those of the padding come first, then the content's, row by row."""

    token_of_patch: Tensor
    sizes: Tensor
    """Each token's count of patches."""

    @classmethod
    def of(cls, grid: int, content_hw: tuple[int, int], pool: bool, device: torch.device) -> "PatchGroups":
        """`content_hw` is in patches. Without `pool`, each patch of the padding keeps a token of its own."""
        rows, columns = content_hw
        lines, side = torch.arange(grid, device=device), _GROUP_SIDE if pool else 1
        group_rows, group_columns = (lines - rows) // side, (lines - columns) // side  # no group spans the edge
        groups = group_rows[:, None] * grid + group_columns
        groups[:rows, :columns] = groups.max() + 1 + torch.arange(rows * columns, device=device).view(rows, columns)
        return cls(*groups.flatten().unique(return_inverse=True, return_counts=True)[1:])

    def means(self, by_patch: Tensor) -> Tensor:
        """From (..., patches, width) to (..., tokens, width), in float32."""
        sums = torch.zeros(*by_patch.shape[:-2], len(self.sizes), by_patch.shape[-1], device=by_patch.device)
        return sums.index_add_(-2, self.token_of_patch, by_patch.float()) / self.sizes[:, None]

    def key_bias(self, other_tokens: int) -> Tensor | None:
        """What each token adds to its attention logits, after that many which are no patches. None if all add 0."""
        if len(self.sizes) == len(self.token_of_patch):
            return None
        return F.pad(self.sizes.log(), (other_tokens, 0))
