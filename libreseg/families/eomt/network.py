"""The EoMT network, in plain torch."""

import math
from collections.abc import Iterator
from typing import Annotated, Literal, NamedTuple

import msgspec
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from libreseg.families.eomt.padding import PatchGroups
from libreseg.families.eomt.positions import Rotation, resampled_positions, rotary_angles
from libreseg.families.layers import Attention, Dense, Residual
from libreseg.families.network import NO_HINTS, Hints, Network, NetworkConfig, NetworkState, normalised

PATCH = 16
NORM_EPS = 1e-6
_BAND_ROWS = 12
"""Of the last Upscale's input, under `save_memory`: few enough that its buffers stay in a CPU's cache."""

_Size = Annotated[int, msgspec.Meta(ge=1, le=2**14)]


class EomtConfig(NetworkConfig, frozen=True):
    width: _Size
    depth: Annotated[int, msgspec.Meta(ge=1, le=256)]
    heads: _Size
    query_blocks: Annotated[int, msgspec.Meta(ge=0, le=256)]
    """How many of the last blocks carry the queries. With 0, patches serve as queries: see `patch_queries.py`."""
    queries: _Size
    grid: _Size
    """Patches along a side of the input that it was trained on, and of the position table."""
    registers: Annotated[int, msgspec.Meta(ge=0, le=256)] = 4
    mlp_ratio: _Size = 4
    query_per_class: bool = False
    """Whether query c always stands for class c. Only training makes use of it."""
    detail_width: Annotated[int, msgspec.Meta(ge=0, le=1024)] = 0
    """Of the features that masks also take straight from the pixels. The published models have none."""
    rotary_base: Annotated[float, msgspec.Meta(gt=0, le=1e9)] | None = None
    """For rotary positions in place of the table."""
    mlp_gate: Literal["silu", "gelu"] | None = None
    """The activation of a gated MLP. With "silu" it is a SwiGLU."""
    silu_heads: bool = False
    """SiLU in place of GELU in the upscaling and the mask head."""
    mlp_width: _Size | None = None
    """Where it is not `mlp_ratio` times the width."""
    norm_eps: Annotated[float, msgspec.Meta(gt=0, lt=1)] = NORM_EPS

    def __post_init__(self) -> None:
        if self.width % self.heads:
            raise ValueError(f"{self.heads} heads do not divide a width of {self.width}")
        if self.rotary_base and self.width // self.heads % 4:
            raise ValueError("rotary positions need a head's width to be a multiple of 4")
        if self.query_blocks > self.depth:
            raise ValueError(f"{self.query_blocks} query blocks are more than all {self.depth}")


class AttentionTerms(NamedTuple):
    """What attention must know of the N tokens besides their values. Fewer tokens are the last ones."""

    rotation: Rotation | None
    key_bias: Tensor | None
    """(N,)"""


class Block(nn.Module):
    def __init__(self, config: EomtConfig) -> None:
        super().__init__()
        width, hidden = config.width, config.mlp_width or config.width * config.mlp_ratio
        self.heads, self.gate = config.heads, config.mlp_gate
        self.norm1 = nn.LayerNorm(width, config.norm_eps)
        self.qkv = Dense(width, 3 * width)
        self.attention = Attention()
        self.proj = Residual(width, width)
        self.norm2 = nn.LayerNorm(width, config.norm_eps)
        self.fc1 = Dense(width, 2 * hidden) if self.gate else Dense(width, hidden, gelu=True)
        self.fc2 = Residual(hidden, width)

    def forward(self, tokens: Tensor, terms: AttentionTerms, wanted: Tensor | None = None) -> Tensor:
        """Update tokens (B, N, width). All are attended to; only those at `wanted` come back."""
        by_head = self.qkv(self.norm1(tokens)).unflatten(-1, (3, self.heads, -1))
        q, k, v = by_head.permute(2, 0, 3, 1, 4).unbind()
        if terms.rotation:
            q, k = terms.rotation(q), terms.rotation(k)
        key_bias = None if terms.key_bias is None else terms.key_bias[-tokens.shape[1] :]
        if wanted is not None:
            tokens, q = tokens[:, wanted], q[:, :, wanted]
        tokens = self.proj(self.attention(q, k, v, key_bias), tokens)
        hidden = self.fc1(self.norm2(tokens))
        if self.gate:
            gates, values = hidden.chunk(2, -1)
            hidden = (F.silu(gates) if self.gate == "silu" else F.gelu(gates)) * values
        return self.fc2(hidden, tokens)


class Upscale(nn.Module):
    """Doubles a (B, H, W, width) grid. A 2x2 transposed convolution of stride 2 is a matrix product."""

    def __init__(self, width: int, silu: bool) -> None:
        super().__init__()
        self.expand = Dense(width, 4 * width, gelu=not silu)
        self.activation = nn.SiLU() if silu else nn.Identity()
        self.smooth = nn.Conv2d(width, width, 3, padding=1, groups=width, bias=False)
        self.norm = nn.LayerNorm(width, NORM_EPS)

    def forward(self, grid: Tensor) -> Tensor:
        _, rows, columns, width = grid.shape
        grid = self.activation(self.expand(grid))
        grid = grid.unflatten(-1, (2, 2 * width))  # each cell's upper and lower pair of new cells
        grid = grid.transpose(2, 3).reshape(-1, 2 * rows, 2 * columns, width)
        return self.norm(self.smooth(grid.permute(0, 3, 1, 2)).permute(0, 2, 3, 1))


class Detail(nn.Module):
    """Adds to the masks what is finer than the encoder's patches, such as a crack or a membrane."""

    def __init__(self, config: EomtConfig) -> None:
        super().__init__()
        width, cell = config.detail_width, Eomt.stride
        self.convolutions = nn.Sequential(
            nn.Conv2d(3, width, 2 * cell, cell, cell // 2), nn.GELU(), nn.Conv2d(width, width, 3, padding=1)
        )
        self.head = nn.Linear(config.width, width)

    def features(self, pixels: Tensor) -> Tensor:
        """(B, h, w, detail width)"""
        return self.convolutions(normalised(pixels).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)

    def forward(self, queries: Tensor, pixels: Tensor) -> Tensor:
        return _mask_logits(self.head(queries), self.features(pixels))


class Tokens(NamedTuple):
    """After the final norm."""

    queries: Tensor
    """(B, Q, width)"""
    patches: Tensor
    """(B, rows, columns, width)"""
    pixels: Tensor
    """Those of the patches."""


class Eomt(Network):
    """The tokens are in the order: queries (once they have joined), class token, registers, patches."""

    stride = 4

    def __init__(self, config: EomtConfig) -> None:
        super().__init__()
        self.config = config
        width = config.width
        self.patches = Dense(PATCH * PATCH * 3, width)
        if not config.rotary_base:
            self.positions = _embedding(config.grid**2, width)
        self.class_token = _embedding(1, width)
        self.registers = _embedding(config.registers, width)
        if config.query_blocks:
            self.queries = _embedding(config.queries, width)
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.depth))
        self.norm = nn.LayerNorm(width, config.norm_eps)
        self.class_head = nn.Linear(width, config.classes + 1)
        activation = nn.SiLU if config.silu_heads else nn.GELU
        self.mask_head = nn.Sequential(
            nn.Linear(width, width), activation(), nn.Linear(width, width), activation(), nn.Linear(width, width)
        )
        self.upscale = nn.Sequential(Upscale(width, config.silu_heads), Upscale(width, config.silu_heads))
        self.detail = Detail(config) if config.detail_width else None

    def forward(self, pixels: Tensor, hints: Hints = NO_HINTS) -> tuple[Tensor, Tensor]:
        return self.answer(self.encode(pixels, hints), hints)

    def encode(self, pixels: Tensor, hints: Hints = NO_HINTS, crop_origin: tuple[int, int] | None = None) -> Tokens:
        """With `crop_origin`, a patch's row and column, the pixels are a part of an input of the config's size."""
        config, grid = self.config, pixels.shape[1] // PATCH
        rows, columns, groups = grid, grid, None
        if hints.content_hw:
            rows, columns = (_patches_needed(length, grid) for length in hints.content_hw)
            groups = PatchGroups.of(grid, (rows, columns), hints.pool_padding, pixels.device)
        tokens, terms = self._first_tokens(pixels, groups, crop_origin)

        for index, block in enumerate(self.blocks):
            if index == config.depth - config.query_blocks:
                tokens = torch.cat([self.queries.expand(tokens.shape[0], -1, -1), tokens], 1)
            if groups and index == config.depth - 1:
                indices = torch.arange(tokens.shape[1], device=tokens.device)
                queries_and_content = torch.cat([indices[: self._query_tokens], indices[-rows * columns :]])
                tokens = block(tokens, terms, queries_and_content)
            else:
                tokens = block(tokens, terms)
        tokens = self.norm(tokens)
        patches = tokens[:, -rows * columns :].unflatten(1, (rows, columns))
        return Tokens(tokens[:, : self._query_tokens], patches, pixels[:, : rows * PATCH, : columns * PATCH])

    def answer(self, tokens: Tokens, hints: Hints = NO_HINTS) -> tuple[Tensor, Tensor]:
        queries, class_logits = tokens.queries, self.class_head(tokens.queries)
        if hints.least_score is not None:
            wanted = may_pass(class_logits, hints.least_score)
            queries, class_logits = queries[:, wanted], class_logits[:, wanted]
        return class_logits, self.mask_logits(queries, tokens, hints)

    def mask_logits(self, queries: Tensor, tokens: Tokens, hints: Hints = NO_HINTS) -> Tensor:
        first, second = self.upscale
        embeddings, halfway = self.mask_head(queries), first(tokens.patches)
        if hints.save_memory:
            masks = torch.cat([_mask_logits(embeddings, band) for band in _in_bands(second, halfway)], 2)
        else:
            masks = _mask_logits(embeddings, second(halfway))
        return masks + self.detail(queries, tokens.pixels) if self.detail else masks

    def pass_bytes(self, side: int, element_bytes: int, hints: Hints = NO_HINTS) -> int:
        cells = (side // self.stride) ** 2
        return cells * (4 * self.config.width + self.config.queries) * element_bytes  # the last Upscale's buffers

    def low_precision_parts(self) -> list[nn.Module]:
        return [self.upscale]

    def compilable_parts(self) -> list[nn.Module]:
        return [*self.blocks, *self.upscale]

    @property
    def _query_tokens(self) -> int:
        return self.config.queries if self.config.query_blocks else 0

    def _first_tokens(
        self, pixels: Tensor, groups: PatchGroups | None, crop_origin: tuple[int, int] | None
    ) -> tuple[Tensor, AttentionTerms]:
        """What the first block takes. The terms have room for the queries."""
        grid, other_tokens = pixels.shape[1] // PATCH, self._query_tokens + 1 + self.config.registers
        squares = pixels.unflatten(1, (grid, PATCH)).unflatten(3, (grid, PATCH)).transpose(2, 3)
        patches = self.patches(normalised(squares).flatten(3).flatten(1, 2))
        by_token = groups.means if groups else lambda by_patch: by_patch

        positions, rotation = self._positions(grid, crop_origin), None
        if self.config.rotary_base:
            rotation = Rotation.of(by_token(positions.cos()), by_token(positions.sin()), other_tokens)
        else:
            patches = patches + positions
        prefix = torch.cat([self.class_token, self.registers]).expand(patches.shape[0], -1, -1)
        terms = AttentionTerms(rotation, groups.key_bias(other_tokens) if groups else None)
        return torch.cat([prefix, by_token(patches)], 1), terms

    def _positions(self, grid: int, crop_origin: tuple[int, int] | None) -> Tensor:
        """A row for each patch: of the table, or of rotary angles."""
        config = self.config
        whole_grid = config.grid if crop_origin else grid
        if config.rotary_base:
            rows = rotary_angles(whole_grid, config.width // config.heads, config.rotary_base, self.class_token.device)
        else:
            rows = resampled_positions(self.positions, whole_grid)
        if not crop_origin:
            return rows
        top, left = crop_origin
        return rows.view(whole_grid, whole_grid, -1)[top : top + grid, left : left + grid].flatten(0, 1)


def _in_bands(upscale: nn.Module, grid: Tensor) -> Iterator[Tensor]:
    """Its output, some rows at a time. Each band is given a row more above and below, for the convolution."""
    for top in range(0, grid.shape[1], _BAND_ROWS):
        above = min(top, 1)
        yield upscale(grid[:, top - above : top + _BAND_ROWS + 1])[:, 2 * above : 2 * (above + _BAND_ROWS)]


def _mask_logits(embeddings: Tensor, features: Tensor) -> Tensor:
    """(B, Q, h, w), from (B, Q, width) and (B, h, w, width)."""
    cells = features.flatten(1, 2).mT
    if cells.is_cpu and not torch.compiler.is_compiling() and len(cells) == 1:
        cells = cells[0]  # a CPU's batched bf16 product would first copy them all
    return (embeddings.to(features.dtype) @ cells).unflatten(2, features.shape[1:3])


def may_pass(class_logits: Tensor, least_score: float) -> Tensor:
    """Boolean (Q,): the queries with a class likelier than that in any image. NaN stays, to be reported."""
    return ~(class_logits.softmax(-1)[..., :-1] <= least_score).all(2).all(0)


def at_size(state: NetworkState, imgsz: int) -> NetworkState:
    """With its position table resampled once, which an ONNX graph could not do."""
    grid, weights = imgsz // PATCH, dict(state.weights)
    if "positions" in weights:
        weights["positions"] = resampled_positions(weights["positions"].float(), grid)
    return NetworkState(state.config | {"grid": grid}, weights)


def _patches_needed(content: int, grid: int) -> int:
    """The convolutions and the enlargement of masks reach one patch past the content."""
    return min(grid, math.ceil(content / PATCH) + 1)


def _embedding(count: int, width: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(count, width).uniform_(-0.035, 0.035))
