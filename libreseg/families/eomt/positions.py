"""How a token knows its place: DINOv2 adds a table to the patches, and DINOv3 turns their queries and keys."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor


class Rotation(NamedTuple):
    """(N, head width / 2) for the N tokens. Angle j turns a head's channels j and j + half of its width."""

    cos: Tensor
    sin: Tensor

    @classmethod
    def of(cls, cos: Tensor, sin: Tensor, other_tokens: int) -> "Rotation":
        """For the patches, after that many tokens which are not turned."""
        before = (0, 0, other_tokens, 0)
        return cls(F.pad(cos, before, value=1), F.pad(sin, before))

    def __call__(self, heads: Tensor) -> Tensor:
        """Turn (..., N, head width) in float32. Fewer tokens are the last ones."""
        cos, sin = self.cos[-heads.shape[-2] :], self.sin[-heads.shape[-2] :]
        first, second = heads.chunk(2, -1)
        return torch.cat([first * cos - second * sin, second * cos + first * sin], -1).to(heads.dtype)


def rotary_angles(grid: int, head_width: int, base: float, device: torch.device) -> Tensor:
    """(grid * grid, head width / 2): those of each patch's y and then of its x, which run from -1 to 1."""
    centres = 2 * (torch.arange(grid, device=device) + 0.5) / grid - 1
    frequencies = base ** (-4 * torch.arange(head_width // 4, device=device) / head_width)
    angles = 2 * math.pi * centres[:, None] * frequencies
    return torch.cat([angles[:, None].expand(-1, grid, -1), angles.expand(grid, -1, -1)], 2).flatten(0, 1)


def resampled_positions(table: Tensor, grid: int) -> Tensor:
    """A square position table (N, width) for `grid` patches a side."""
    side = math.isqrt(table.shape[0])
    if side == grid:
        return table
    image = table.T.reshape(1, -1, side, side)
    return F.interpolate(image, (grid, grid), mode="bicubic", antialias=True)[0].flatten(1).T.contiguous()
