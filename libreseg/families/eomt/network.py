"""The EoMT network, in plain torch."""

import math
from typing import Annotated

import msgspec
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from libreseg.families.layers import Attention, Dense, Residual
from libreseg.families.network import Network, NetworkConfig, NetworkState, normalised

PATCH = 16
NORM_EPS = 1e-6

_Size = Annotated[int, msgspec.Meta(ge=1, le=2**14)]


class EomtConfig(NetworkConfig, frozen=True):
    width: _Size
    depth: Annotated[int, msgspec.Meta(ge=1, le=256)]
    heads: _Size
    query_blocks: _Size
    """How many of the last blocks carry the queries."""
    queries: _Size
    grid: _Size
    """Patches along a side of the position table."""
    registers: Annotated[int, msgspec.Meta(ge=0, le=256)] = 4
    mlp_ratio: _Size = 4
    query_per_class: bool = False
    """Whether query c always stands for class c. Only training makes use of it."""

    def __post_init__(self) -> None:
        if self.width % self.heads:
            raise ValueError(f"{self.heads} heads do not divide a width of {self.width}")
        if self.query_blocks > self.depth:
            raise ValueError(f"{self.query_blocks} query blocks are more than all {self.depth}")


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

    def forward(self, tokens: Tensor, wanted: Tensor | None = None) -> Tensor:
        """Update tokens (B, N, width). All are attended to; only those at `wanted` come back."""
        by_head = self.qkv(self.norm1(tokens)).unflatten(-1, (3, self.heads, -1))
        q, k, v = by_head.permute(2, 0, 3, 1, 4).unbind()
        if wanted is not None:
            tokens, q = tokens[:, wanted], q[:, :, wanted]
        tokens = self.proj(self.attention(q, k, v), tokens)
        return self.fc2(self.fc1(self.norm2(tokens)), tokens)


class Upscale(nn.Module):
    """Doubles a (B, H, W, width) grid. A 2x2 transposed convolution of stride 2 is a matrix product."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.expand = Dense(width, 4 * width, gelu=True)
        self.smooth = nn.Conv2d(width, width, 3, padding=1, groups=width, bias=False)
        self.norm = nn.LayerNorm(width, NORM_EPS)

    def forward(self, grid: Tensor) -> Tensor:
        _, rows, columns, width = grid.shape
        grid = self.expand(grid).unflatten(-1, (2, 2 * width))  # each cell's upper and lower pair of new cells
        grid = grid.transpose(2, 3).reshape(-1, 2 * rows, 2 * columns, width)
        return self.norm(self.smooth(grid.permute(0, 3, 1, 2)).permute(0, 2, 3, 1))


class Eomt(Network):
    """The tokens are in the order: queries (once they have joined), class token, registers, patches."""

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
        self.upscale = nn.Sequential(Upscale(width), Upscale(width))

    def forward(
        self, pixels: Tensor, content_hw: tuple[int, int] | None = None, least_score: float | None = None
    ) -> tuple[Tensor, Tensor]:
        grid = pixels.shape[1] // PATCH
        rows, columns = (_patches_needed(length, grid) for length in content_hw) if content_hw else (grid, grid)

        tokens = self._embed(pixels, grid)
        for index, block in enumerate(self.blocks):
            if index == self.config.depth - self.config.query_blocks:
                tokens = torch.cat([self.queries.expand(tokens.shape[0], -1, -1), tokens], 1)
            if content_hw and index == self.config.depth - 1:
                tokens = block(tokens, self._queries_and_patches(tokens, grid, rows, columns))
            else:
                tokens = block(tokens)
        tokens = self.norm(tokens)

        queries = tokens[:, : self.config.queries]
        class_logits = self.class_head(queries)
        if least_score is not None:
            unsure = (class_logits.softmax(-1)[..., :-1] <= least_score).all(2).all(0)  # NaN stays, to be reported
            queries, class_logits = queries[:, ~unsure], class_logits[:, ~unsure]

        features = self.upscale(tokens[:, -rows * columns :].unflatten(1, (rows, columns)))
        cells = features.flatten(1, 2).mT
        if content_hw and len(cells) == 1:  # a CPU's batched bf16 product would first copy them all
            cells = cells[0]
        masks = self.mask_head(queries).to(features.dtype) @ cells
        return class_logits, masks.unflatten(2, features.shape[1:3])

    def pass_bytes(self, side: int, element_bytes: int) -> int:
        cells = (side // self.stride) ** 2
        return cells * (4 * self.config.width + self.config.queries) * element_bytes  # the last Upscale's buffers

    def low_precision_parts(self) -> list[nn.Module]:
        return [self.upscale]

    def compilable_parts(self) -> list[nn.Module]:
        return [*self.blocks, *self.upscale]

    def _embed(self, pixels: Tensor, grid: int) -> Tensor:
        squares = pixels.unflatten(1, (grid, PATCH)).unflatten(3, (grid, PATCH)).transpose(2, 3)
        patches = self.patches(normalised(squares).flatten(3).flatten(1, 2))
        patches = patches + resampled_positions(self.positions, grid)
        prefix = torch.cat([self.class_token, self.registers]).expand(patches.shape[0], -1, -1)
        return torch.cat([prefix, patches], 1)

    def _queries_and_patches(self, tokens: Tensor, grid: int, rows: int, columns: int) -> Tensor:
        """The indices of the queries, and of the patches in the grid's first rows and columns."""
        indices = torch.arange(tokens.shape[1], device=tokens.device)
        patches = indices[-grid * grid :].view(grid, grid)
        return torch.cat([indices[: self.config.queries], patches[:rows, :columns].flatten()])


def at_size(state: NetworkState, imgsz: int) -> NetworkState:
    """With its position table resampled once, which an ONNX graph could not do."""
    grid = imgsz // PATCH
    positions = resampled_positions(state.weights["positions"].float(), grid)
    return NetworkState(state.config | {"grid": grid}, state.weights | {"positions": positions})


def resampled_positions(table: Tensor, grid: int) -> Tensor:
    """A square position table (N, width) for `grid` patches a side."""
    side = math.isqrt(table.shape[0])
    if side == grid:
        return table
    image = table.T.reshape(1, -1, side, side)
    return F.interpolate(image, (grid, grid), mode="bicubic", antialias=True)[0].flatten(1).T.contiguous()


def _patches_needed(content: int, grid: int) -> int:
    """The convolutions and the enlargement of masks reach one patch past the content."""
    return min(grid, math.ceil(content / PATCH) + 1)


def _embedding(count: int, width: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(count, width).uniform_(-0.035, 0.035))
