"""What a runtime is, and the plain torch one that the others build on."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from libreseg.networks import Network
from libreseg.networks.eomt import Upscale
from libreseg.networks.layers import Dense, Residual
from libreseg.sources.images import paste_into


@dataclass(frozen=True)
class Window:
    """One network input: a square of an RGB image, black where it passes the image's right or lower edge."""

    image: Image.Image
    origin: tuple[int, int]
    side: int

    @property
    def content(self) -> tuple[int, int]:
        """The height and width that are not padding."""
        return min(self.side, self.image.height), min(self.side, self.image.width)


def stacked(windows: Sequence[Window], pinned: bool = False) -> Tensor:
    """uint8 (B, S, S, 4): RGB and a spare byte, as Pillow lays pixels out."""
    side = windows[0].side
    batch = torch.empty(len(windows), side, side, 4, dtype=torch.uint8, pin_memory=pinned)
    arrays = batch.numpy()
    arrays[:] = 0
    for window, array in zip(windows, arrays, strict=True):
        paste_into(array, window.image, *window.origin)
    return batch


@dataclass(frozen=True)
class Queries:
    """The network's answer for one window."""

    probs: np.ndarray
    """float32 (Q, C): class probabilities, without "no object"."""
    masks: Tensor
    """(Q, h, w) logits on the device, covering at least the window's content."""
    stride: int


class Runtime:
    """Runs the forward pass and nothing else. One instance serves any number of threads."""

    device = torch.device("cpu")
    batch = 1
    """The default number of windows in a pass."""
    overlap = 0
    """How many more passes are worth having under way while one is decoded."""

    def __call__(self, windows: Sequence[Window], conf: float | None) -> list[Queries]:
        """Queries with no class above `conf` may be left out."""
        raise NotImplementedError

    def decoding(self) -> AbstractContextManager[None]:
        """The context in which to work on the answers."""
        return nullcontext()


def unbatched(probs: Tensor, masks: Tensor, stride: int) -> list[Queries]:
    """Split a batch, given the softmax of its class logits."""
    return [Queries(p[:, :-1], m, stride) for p, m in zip(probs.cpu().numpy(), masks, strict=True)]


class Product(nn.Module):
    """A Dense or Residual layer for inference: its scale folded in, computed in `dtype`."""

    def __init__(self, layer: Dense | Residual, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__()
        weight, bias = layer.weight.detach().to(device), layer.bias.detach().to(device)
        if isinstance(layer, Residual):
            scale = layer.scale.detach().to(device, torch.float32)
            weight, bias = weight * scale[:, None], bias * scale
        self.gelu = isinstance(layer, Dense) and layer.gelu
        self.weight, self.bias, self.dtype = self.stored(weight.to(dtype)), bias.to(dtype, copy=True), dtype

    def stored(self, weight: Tensor) -> Tensor:
        return weight.clone()

    def multiply(self, x: Tensor) -> Tensor:
        x = F.linear(x, self.weight, self.bias)
        return F.gelu(x) if self.gelu else x

    def forward(self, x: Tensor, stream: Tensor | None = None) -> Tensor:
        x = self.multiply(x.to(self.dtype))
        return x if stream is None else stream.add_(x)


class TorchRuntime(Runtime):
    """Portable torch. Matrix products run in `dtype`; the residual stream, its norms and the heads stay float32."""

    def __init__(self, network: Network, device: torch.device, dtype: torch.dtype) -> None:
        """Takes `network` over, and leaves it sharing no memory with its checkpoint."""
        self.device, self.dtype, self.network = device, dtype, network
        for parent in list(network.modules()):
            for name, child in parent.named_children():
                setattr(parent, name, self.replacement(child))
        network._apply(
            lambda tensor: tensor.to(device, torch.float32 if tensor.is_floating_point() else None, copy=True)
        )
        for module in network.modules():
            if isinstance(module, Upscale | nn.Conv2d):
                module.to(dtype)
            if isinstance(module, nn.Conv2d):
                module.weight.data = module.weight.data.contiguous(memory_format=torch.channels_last)

    def replacement(self, layer: nn.Module) -> nn.Module:
        return Product(layer, self.device, self.dtype) if isinstance(layer, Dense | Residual) else layer

    @torch.no_grad()
    def __call__(self, windows: Sequence[Window], conf: float | None) -> list[Queries]:
        pixels = stacked(windows).to(self.device)
        class_logits, masks = self.network(pixels[..., :3])
        return unbatched(class_logits.softmax(-1), masks, self.network.stride)
