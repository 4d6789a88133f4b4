"""What every family's network provides."""

from typing import Annotated, Any, NamedTuple

import msgspec
import torch
from torch import Tensor, nn

Weights = dict[str, Tensor]
ClassCount = Annotated[int, msgspec.Meta(ge=1, le=65535)]

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


class NetworkConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A network's sizes. Each field's type states the values that a file may give it."""

    classes: ClassCount


class NetworkState(NamedTuple):
    """A network as plain values."""

    config: dict[str, Any]
    weights: Weights


class Network(nn.Module):
    """Predicts "queries": masks with a class distribution each."""

    config: Any
    stride: int
    """Input pixels per mask cell."""

    def forward(
        self, pixels: Tensor, content_hw: tuple[int, int] | None = None, least_score: float | None = None
    ) -> tuple[Tensor, Tensor]:
        """Map uint8 RGB (B, S, S, 3) to class logits (B, Q, C + 1) and mask logits (B, Q, S / stride, S / stride).

        The last class is "no object". Two hints let a network skip work. Masks may be cut off beyond `content_hw`,
        the unpadded height and width. Queries with no class likelier than `least_score` may be left out.
        """
        raise NotImplementedError

    def pass_bytes(self, side: int, element_bytes: int) -> int:
        """About the most memory that a forward pass needs for each input of that side."""
        raise NotImplementedError

    def low_precision_parts(self) -> list[nn.Module]:
        """What runs wholly in a runtime's precision, besides the layers of `layers.py`."""
        return [module for module in self.modules() if isinstance(module, nn.Conv2d)]

    def compilable_parts(self) -> list[nn.Module]:
        """The repeated parts that gain from torch.compile."""
        return []


def normalised(pixels: Tensor) -> Tensor:
    """uint8 RGB (..., 3) as float32 with ImageNet's mean and deviation. Scalars keep this free of transfers."""
    statistics = zip(pixels.unbind(-1), IMAGENET_MEAN, IMAGENET_STD, strict=True)
    return torch.stack([(channel - 255 * mean) / (255 * std) for channel, mean, std in statistics], -1)
