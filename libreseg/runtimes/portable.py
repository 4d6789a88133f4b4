"""The plain torch runtime, which serves any device and which the others build on."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from libreseg.families.layers import Dense, Residual
from libreseg.families.network import Network
from libreseg.runtimes.base import Queries, Runtime, Window, class_probabilities, split_batch, stack_windows


class FusedLinear(nn.Module):
    """A Dense or Residual layer for inference: its scale folded in, computed in `dtype`."""

    def __init__(self, layer: Dense | Residual, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__()
        weight, bias = layer.weight.detach().to(device), layer.bias.detach().to(device)
        if isinstance(layer, Residual):
            scale = layer.scale.detach().to(device, torch.float32)
            weight, bias = weight * scale[:, None], bias * scale
        self.unit = _unit(weight, bias) if isinstance(layer, Residual) and dtype == torch.float16 else None
        if self.unit is not None:
            weight, bias = weight / self.unit[:, None], bias / self.unit
        self.gelu = isinstance(layer, Dense) and layer.gelu
        self.dtype = dtype
        self.weight = self.laid_out(weight.to(dtype))
        self.bias = bias.to(dtype)

    def laid_out(self, weight: Tensor) -> Tensor:
        """The weights as `multiply` wants them."""
        return weight

    def multiply(self, x: Tensor) -> Tensor:
        x = F.linear(x, self.weight, self.bias)
        return F.gelu(x) if self.gelu else x

    def forward(self, x: Tensor, stream: Tensor | None = None) -> Tensor:
        x = self.multiply(x.to(self.dtype))
        if stream is None:
            return x
        return stream.add_(x) if self.unit is None else stream.addcmul_(x, self.unit)


def _unit(weight: Tensor, bias: Tensor) -> Tensor:
    """A power of two for each output, in which it cannot pass the largest input. So it stays within fp16's range,
    though the residual stream of a large DINOv3 does not."""
    return (weight.abs().sum(1) + bias.abs()).clamp(min=1e-12).log2().ceil().exp2()


class TorchRuntime(Runtime):
    """Matrix products run in `dtype`; the residual stream, its norms and the heads stay float32."""

    def __init__(self, network: Network, device: torch.device, dtype: torch.dtype) -> None:
        """Takes `network` over. The tensors that it was assembled from stay as they are."""
        self.network, self.device, self.dtype = network, device, dtype
        for parent in list(network.modules()):
            for name, child in parent.named_children():
                setattr(parent, name, self.replacement(child))
        network.to(device, torch.float32)
        for part in network.low_precision_parts():
            part.to(dtype)
        for module in network.modules():
            if isinstance(module, nn.Conv2d):
                module.weight.data = module.weight.data.contiguous(memory_format=torch.channels_last)

    def replacement(self, layer: nn.Module) -> nn.Module:
        """A faster equivalent of a layer, or the layer itself."""
        return FusedLinear(layer, self.device, self.dtype) if isinstance(layer, Dense | Residual) else layer

    @torch.no_grad()
    def __call__(self, windows: Sequence[Window], least_score: float | None) -> list[Queries]:
        class_logits, masks = self.network(stack_windows(windows).to(self.device)[..., :3])
        return split_batch(class_probabilities(class_logits, masks), masks, self.network.stride)
