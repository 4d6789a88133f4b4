"""The CPU runtime: the quickest products that the processor has, and no work on padding or unsure queries."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from libreseg.arrays import reuse_freed_memory
from libreseg.families.layers import Attention, Dense, Residual
from libreseg.families.network import Hints, Network
from libreseg.runtimes import onednn
from libreseg.runtimes.base import Queries, Window, class_probabilities, split_batch, stack_windows
from libreseg.runtimes.memory import require_host_memory
from libreseg.runtimes.portable import FusedLinear, TorchRuntime

_ATTENTION_ROWS = 512


def has_bf16() -> bool:
    """Whether bf16 products run in hardware; emulated, they are slower than fp32."""
    return bool(torch.cpu.get_capabilities().get("avx512_bf16")) and onednn.runs(torch.bfloat16)


class InPlaceLinear(FusedLinear):
    """A second buffer as large as the hidden layer would cost more in page faults than GELU does."""

    def multiply(self, x: Tensor) -> Tensor:
        x = F.linear(x, self.weight, self.bias)
        return torch.ops.aten.gelu_(x) if self.gelu else x


class PackedLinear(FusedLinear):
    """The weights lie in oneDNN's own layout, and GELU is applied while the output is in cache."""

    def laid_out(self, weight: Tensor) -> Tensor:
        return onednn.packed(weight)

    def multiply(self, x: Tensor) -> Tensor:
        return onednn.linear(x, self.weight, self.bias, self.gelu)


class TiledAttention(nn.Module):
    """Attention through oneDNN, a head and a few hundred rows at a time, so that the scores stay in cache."""

    def forward(self, q: Tensor, k: Tensor, v: Tensor, key_bias: Tensor | None = None) -> Tensor:
        batch, heads, rows, width = q.shape
        # Softmax ignores what all keys share; without it the scores are smaller and lose less to bf16's rounding.
        k = (k - k.mean(2, keepdim=True)) * width**-0.5
        output = q.new_empty(batch, rows, heads, width)
        key_bias = None if key_bias is None else key_bias.to(q.dtype)
        tiles = math.ceil(rows / _ATTENTION_ROWS)
        for image in range(batch):
            for head in range(heads):
                keys, values = k[image, head].contiguous(), v[image, head].T.contiguous()
                for tile, into in zip(q[image, head].chunk(tiles), output[image, :, head].chunk(tiles), strict=True):
                    attention = onednn.linear(tile.contiguous(), keys, key_bias).softmax(-1)
                    into.copy_(onednn.linear(attention, values))
        return output.flatten(2)


class ContiguousAttention(Attention):
    """torch's kernel reads each head's keys and values many times, and is quicker when they lie together."""

    def forward(self, q: Tensor, k: Tensor, v: Tensor, key_bias: Tensor | None = None) -> Tensor:
        return super().forward(q, k.contiguous(), v.contiguous(), key_bias)


class CpuRuntime(TorchRuntime):
    def __init__(self, network: Network, device: torch.device, dtype: torch.dtype, pool_padding: bool = False) -> None:
        reuse_freed_memory()
        network.fold_norms()
        super().__init__(network, device, dtype)
        self._hints = Hints(pool_padding=pool_padding, save_memory=True)
        self._last_step = network.last_step()

    def replacement(self, layer: nn.Module) -> nn.Module:
        cpu = torch.cpu.get_capabilities()
        use_onednn = cpu.get("avx512_f") and onednn.runs(self.dtype)  # with only AVX2, MKL is a fifth quicker
        if isinstance(layer, Dense | Residual):
            return (PackedLinear if use_onednn else InPlaceLinear)(layer, self.device, self.dtype)
        if isinstance(layer, Attention):
            # torch's fused kernel multiplies through MKL, which leaves AVX-512 unused on AMD processors.
            return TiledAttention() if use_onednn and "AMD" in str(cpu.get("cpu_name")) else ContiguousAttention()
        return layer

    @torch.no_grad()
    def __call__(self, windows: Sequence[Window], least_score: float | None) -> list[Queries]:
        """A window at a time: one fills the cores, and several only spill the cache."""
        require_host_memory(self.network.pass_bytes(windows[0].side, self.dtype.itemsize, self._hints))
        answers = []
        for window in windows:
            hints = self._hints._replace(content_hw=window.content_hw, least_score=least_score)
            class_logits, masks = self.network(stack_windows([window])[..., :3], hints)
            answers += split_batch(
                class_probabilities(class_logits, masks), masks, self.network.stride, self._last_step
            )
        return answers
