"""EoMT (Kerssies et al., 2025): a ViT whose last blocks also carry one query per segment."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from libreseg.networks.layers import Attention, Dense, Network, Residual, normalised

PATCH = 16
NORM_EPS = 1e-6


@dataclass(frozen=True)
class EomtConfig:
    classes: int
    width: int
    depth: int
    heads: int
    query_blocks: int
    queries: int
    grid: int
    """Patches along a side of the position table."""
    registers: int = 4
    mlp_ratio: int = 4


class Block(nn.Module):
    def __init__(self, config: EomtConfig) -> None:
        super().__init__()
        width, hidden = config.width, config.width * config.mlp_ratio
        self.heads = config.heads
        self.norm1 = nn.LayerNorm(width, NORM_EPS)
        self.qkv = Dense(width, 3 * width)
        self.attention = Attention()
        self.proj = Residual(width, width)
        self.norm2 = nn.LayerNorm(width, NORM_EPS)
        self.fc1 = Dense(width, hidden, gelu=True)
        self.fc2 = Residual(hidden, width)

    def forward(self, x: Tensor, wanted: Tensor | None = None) -> Tensor:
        """Update tokens (B, N, width). All are attended to; only those at `wanted` come back."""
        q, k, v = self.qkv(self.norm1(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4).unbind()
        if wanted is not None:
            x, q = x[:, wanted], q[:, :, wanted]
        x = self.proj(self.attention(q, k, v), x)
        return self.fc2(self.fc1(self.norm2(x)), x)


class Upscale(nn.Module):
    """Doubles a (B, H, W, width) grid. A 2x2 transposed convolution of stride 2 is a matrix product."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.expand = Dense(width, 4 * width, gelu=True)
        self.smooth = nn.Conv2d(width, width, 3, padding=1, groups=width, bias=False)
        self.norm = nn.LayerNorm(width, NORM_EPS)

    def forward(self, x: Tensor) -> Tensor:
        _, rows, columns, width = x.shape
        x = self.expand(x).unflatten(-1, (2, 2 * width)).transpose(2, 3).reshape(-1, 2 * rows, 2 * columns, width)
        return self.norm(self.smooth(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1))


class Eomt(Network):
    stride = 4

    def __init__(self, config: EomtConfig) -> None:
        super().__init__()
        self.config = config
        width = config.width
        self.patches = Dense(PATCH * PATCH * 3, width)
        self.positions = _embedding(config.grid**2, width)
        self.class_token = _embedding(1, width)
        self.registers = _embedding(config.registers, width)
        self.queries = _embedding(config.queries, width)
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.depth))
        self.norm = nn.LayerNorm(width, NORM_EPS)
        self.class_head = nn.Linear(width, config.classes + 1)
        self.mask_head = nn.Sequential(
            nn.Linear(width, width), nn.GELU(), nn.Linear(width, width), nn.GELU(), nn.Linear(width, width)
        )
        self.upscale: nn.Module = nn.Sequential(Upscale(width), Upscale(width))

    def forward(
        self, pixels: Tensor, content: tuple[int, int] | None = None, conf: float | None = None
    ) -> tuple[Tensor, Tensor]:
        grid, queries = pixels.shape[1] // PATCH, self.config.queries
        x = self._embed(pixels, grid)
        *body, last = self.blocks
        for index, block in enumerate(body):
            x = block(self._with_queries(x, index))
        x = self._with_queries(x, len(body))

        rows, columns, wanted = grid, grid, None
        if content:  # the convolutions and the enlargement of masks reach one patch past the content
            rows, columns = (min(grid, math.ceil(side / PATCH) + 1) for side in content)
            token = torch.arange(x.shape[1], device=x.device)
            wanted = torch.cat([token[:queries], token[-grid * grid :].view(grid, grid)[:rows, :columns].flatten()])
        x = self.norm(last(x, wanted))

        tokens, class_logits = x[:, :queries], self.class_head(x[:, :queries])
        if conf is not None:
            confident = ~(class_logits.softmax(-1)[..., :-1] <= conf).all(2).all(0)  # NaN stays, to be reported
            tokens, class_logits = tokens[:, confident], class_logits[:, confident]
        features = self.upscale(x[:, -rows * columns :].unflatten(1, (rows, columns)))
        cells = features.flatten(1, 2).mT
        if content and len(cells) == 1:  # a CPU's batched bf16 product would first copy them all
            cells = cells[0]
        masks = self.mask_head(tokens).to(features.dtype) @ cells
        return class_logits, masks.unflatten(2, features.shape[1:3])

    def _embed(self, pixels: Tensor, grid: int) -> Tensor:
        """The class token, the registers, then the patches in reading order."""
        patches = pixels.unflatten(1, (grid, PATCH)).unflatten(3, (grid, PATCH)).transpose(2, 3)
        x = self.patches(normalised(patches).flatten(3).flatten(1, 2)) + resampled_positions(self.positions, grid)
        return torch.cat([torch.cat([self.class_token, self.registers]).expand(x.shape[0], -1, -1), x], 1)

    def _with_queries(self, x: Tensor, block: int) -> Tensor:
        if block != self.config.depth - self.config.query_blocks:
            return x
        return torch.cat([self.queries.expand(x.shape[0], -1, -1), x], 1)


def resampled_positions(table: Tensor, grid: int) -> Tensor:
    """A square position table (N, width) for `grid` patches a side."""
    side = math.isqrt(table.shape[0])
    if side == grid:
        return table
    image = table.T.reshape(1, -1, side, side)
    return F.interpolate(image, (grid, grid), mode="bicubic", antialias=True)[0].flatten(1).T.contiguous()


def _embedding(count: int, width: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(count, width).uniform_(-0.035, 0.035))
