"""The CPU runtime: the quickest products that the processor has, and no work on padding or unsure queries."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from libreseg.networks.layers import Attention, Dense, Residual
from libreseg.runtimes.base import Product, Queries, TorchRuntime, Window, stacked, unbatched

_TYPICAL_ROWS = 1600
_ATTENTION_ROWS = 512


def has_bf16() -> bool:
    """Whether bf16 products run in hardware; emulated, they are slower than fp32."""
    return bool(torch.cpu.get_capabilities().get("avx512_bf16")) and _onednn_runs(torch.bfloat16)


def _onednn_runs(dtype: torch.dtype) -> bool:
    if not torch.backends.mkldnn.is_available() or not torch.cpu.get_capabilities().get("avx2"):
        return False
    return dtype == torch.float32 or (dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported())


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, gelu: bool = False) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "gelu" if gelu else "none", [], "none" if gelu else "")


class InPlaceProduct(Product):
    """A second buffer as large as the hidden layer would cost more in page faults than GELU does."""

    def multiply(self, x: Tensor) -> Tensor:
        x = F.linear(x, self.weight, self.bias)
        return torch.ops.aten.gelu_(x) if self.gelu else x


class PackedProduct(Product):
    """The weights lie in oneDNN's own layout, and GELU is applied while the output is in cache."""

    def stored(self, weight: Tensor) -> Tensor:
        return torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), _TYPICAL_ROWS)

    def multiply(self, x: Tensor) -> Tensor:
        return _linear(x, self.weight, self.bias, self.gelu)


class TiledAttention(nn.Module):
    """Attention through oneDNN, a head and a few hundred rows at a time, so that the scores stay in cache."""

    def forward(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        batch, heads, rows, width = q.shape
        # Softmax ignores what all keys share; without it the scores are smaller and lose less to bf16's rounding.
        k = (k - k.mean(2, keepdim=True)) * width**-0.5
        out = q.new_empty(batch, rows, heads, width)
        pieces = -(-rows // _ATTENTION_ROWS)
        for image in range(batch):
            for head in range(heads):
                keys, values = k[image, head].contiguous(), v[image, head].T.contiguous()
                for tile, into in zip(q[image, head].chunk(pieces), out[image, :, head].chunk(pieces), strict=True):
                    into.copy_(_linear(_linear(tile.contiguous(), keys).softmax(-1), values))
        return out.flatten(2)


class FusedAttention(Attention):
    """torch's kernel reads each head's keys and values many times, and is quicker when they lie together."""

    def forward(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return super().forward(q, k.contiguous(), v.contiguous())


def _fused_attention_is_slow() -> bool:
    """torch's fused kernel multiplies through MKL, which leaves AVX-512 unused on AMD processors."""
    cpu = torch.cpu.get_capabilities()
    return bool(cpu.get("avx512_f")) and "AMD" in str(cpu.get("cpu_name"))


class CpuRuntime(TorchRuntime):
    def replacement(self, layer: nn.Module) -> nn.Module:
        onednn = _onednn_runs(self.dtype)
        if isinstance(layer, Dense | Residual):
            packed = onednn and torch.cpu.get_capabilities().get("avx512_f")  # with only AVX2, MKL is a fifth quicker
            return (PackedProduct if packed else InPlaceProduct)(layer, self.device, self.dtype)
        if isinstance(layer, Attention):
            return TiledAttention() if onednn and _fused_attention_is_slow() else FusedAttention()
        return layer

    @torch.no_grad()
    def __call__(self, windows: Sequence[Window], conf: float | None) -> list[Queries]:
        """A window at a time: one fills the cores, and several only spill the cache."""
        answers = []
        for window in windows:
            pixels = stacked([window])[..., :3]
            class_logits, masks = self.network(pixels, window.content, conf)
            answers += unbatched(class_logits.softmax(-1), masks, self.network.stride)
        return answers
