"""What every family's network provides."""

from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import msgspec
import torch
from torch import Tensor, nn

Weights = dict[str, Tensor]
MaskStep = Callable[[Tensor], Tensor]
"""From any rectangle of features (F, h, w) to its mask logits (Q, h, w)."""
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


class Hints(NamedTuple):
    """What lets a network skip work. It may ignore any of them."""

    content_hw: tuple[int, int] | None = None
    """The unpadded height and width. Masks may be cut off beyond them."""
    least_score: float | None = None
    """Queries with no class likelier than this may be left out."""
    pool_padding: bool = False
    """The padding may be seen more coarsely. Unlike the other hints, this changes the answer a little."""
    save_memory: bool = False
    """More and smaller steps are welcome, as on a CPU. A network with a `last_step` leaves that step out."""


NO_HINTS = Hints()


class Network(nn.Module):
    """Predicts "queries": masks with a class distribution each."""

    config: Any
    stride: int
    """Input pixels per mask cell."""

    def forward(self, pixels: Tensor, hints: Hints = NO_HINTS) -> tuple[Tensor, Tensor]:
        """Map uint8 RGB (B, S, S, 3) to class logits (B, Q, C + 1) and mask logits (B, Q, S / stride, S / stride).

        The last class is "no object".
        """
        raise NotImplementedError

    def last_step(self) -> MaskStep | None:
        """For a network whose masks are larger than the features that they follow from. Under `save_memory` it gives
        those in their place, and a decoder takes this step a tile at a time."""
        return None

    def pass_bytes(self, side: int, element_bytes: int, hints: Hints = NO_HINTS) -> int:
        """About the most memory that a forward pass needs for each input of that side."""
        raise NotImplementedError

    def fold_norms(self) -> None:
        """For inference only: merge each normalisation that has fixed statistics into the layer before it."""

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
