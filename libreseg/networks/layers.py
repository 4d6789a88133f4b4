"""The layers that a runtime may swap for faster equivalents, and what all networks share."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


class Network(nn.Module):
    """What every family provides. Both predict masks with a class distribution each: "queries"."""

    config: Any
    stride: int
    """Input pixels per mask cell."""

    def forward(
        self, pixels: Tensor, content: tuple[int, int] | None = None, conf: float | None = None
    ) -> tuple[Tensor, Tensor]:
        """Map uint8 RGB (B, S, S, 3) to class logits (B, Q, C + 1) and mask logits (B, Q, S / stride, S / stride).

        The last class is "no object". Two hints let a network skip work. With `content`, the unpadded height and
        width, masks may be cut off beyond it. With `conf`, queries whose classes are all less likely may be left out.
        """
        raise NotImplementedError


def normalised(pixels: Tensor) -> Tensor:
    """uint8 RGB (..., 3) as float32 with ImageNet's mean and deviation. Scalars keep this free of transfers."""
    statistics = zip(pixels.unbind(-1), IMAGENET_MEAN, IMAGENET_STD, strict=True)
    return torch.stack([(channel - 255 * mean) / (255 * std) for channel, mean, std in statistics], -1)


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
    """Unmasked attention: queries (B, heads, M, D), keys and values (B, heads, N, D) to (B, M, heads * D)."""

    def forward(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
