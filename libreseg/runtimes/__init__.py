"""Ways to run the forward pass, and the choice between them."""

import torch

from libreseg.errors import UsageError
from libreseg.hub.checkpoint import Checkpoint
from libreseg.runtimes.base import Runtime, TorchRuntime
from libreseg.runtimes.cpu import CpuRuntime, has_bf16
from libreseg.runtimes.cuda import CudaRuntime
from libreseg.runtimes.onnx import OnnxRuntime

Device = str | int | torch.device

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_RUNTIMES = {"cpu": CpuRuntime, "cuda": CudaRuntime, "mps": TorchRuntime}


def choose_device(device: Device) -> torch.device:
    """ "auto" is CUDA, then MPS, then the CPU. A bare number is a CUDA device."""
    name = str(device).lower()
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    kind, _, index = (f"cuda:{name}" if name.isdecimal() else name).partition(":")
    if kind not in _RUNTIMES or (index and not index.isdecimal()):
        raise UsageError(f"device={device!r}: pass 'auto', 'cpu', 'mps', 'cuda' or one GPU's number.")
    if int(index or 0) >= getattr(torch, kind).device_count():
        raise UsageError(f"device={device!r} is not available to torch here. Pass device='auto' or device='cpu'.")
    if kind == "cuda":
        return torch.device(kind, int(index or torch.cuda.current_device()))
    return torch.device(kind)


def choose_precision(precision: str, device: torch.device) -> str:
    if precision == "auto":
        return "fp16" if device.type == "cuda" else "bf16" if device.type == "cpu" and has_bf16() else "fp32"
    if precision not in DTYPES:
        raise UsageError(f"precision={precision!r}: pass 'auto', 'fp32', 'bf16' or 'fp16'.")
    return precision


def make_runtime(checkpoint: Checkpoint, device: torch.device, precision: str) -> Runtime:
    if checkpoint.graph:
        return OnnxRuntime(checkpoint.graph)
    return _RUNTIMES[device.type](checkpoint.network(), device, DTYPES[precision])
