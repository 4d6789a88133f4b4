"""The layers that a runtime may swap for faster equivalents."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Dense(nn.Linear):
    """A linear layer, with or without an exact GELU."""

    def __init__(self, inputs: int, outputs: int, gelu: bool = False) -> None:
        super().__init__(inputs, outputs)
        self.gelu = gelu

    def forward(self, x: Tensor) -> Tensor:
        x = F.linear(x, self.weight, self.bias)
        return F.gelu(x) if self.gelu else x


class Residual(nn.Linear):
    """Adds a linear layer's output, times a learned scale per channel, to the residual stream."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        self.scale = nn.Parameter(torch.ones(outputs))

    def forward(self, x: Tensor, stream: Tensor) -> Tensor:  # type: ignore[override]
        return stream + self.scale * F.linear(x, self.weight, self.bias)


class Attention(nn.Module):
    """Queries (B, heads, M, D), and keys and values (B, heads, N, D), to (B, M, heads * D)."""

    def forward(self, q: Tensor, k: Tensor, v: Tensor, key_bias: Tensor | None = None) -> Tensor:
        """`key_bias` (N,) is added to every query's logits."""
        bias = None if key_bias is None else key_bias.to(q.dtype)[None]
        return F.scaled_dot_product_attention(q, k, v, bias).transpose(1, 2).flatten(2)
