"""Ways to run the forward pass, and the choice between them."""

import os
from typing import NamedTuple

import torch

from libreseg.errors import UsageError
from libreseg.families.network import Network
from libreseg.runtimes.base import Runtime
from libreseg.runtimes.cpu import CpuRuntime, has_bf16
from libreseg.runtimes.cuda import CudaRuntime
from libreseg.runtimes.portable import TorchRuntime

Device = str | int | torch.device

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


class Precision(NamedTuple):
    """How far a runtime may go from the authors' arithmetic."""

    name: str
    """Of the type in which it multiplies."""
    pools_padding: bool = False

    @property
    def dtype(self) -> torch.dtype:
        return _DTYPES[self.name]


EXACT = Precision("fp32")


def choose_device(device: Device) -> torch.device:
    """Take CUDA, then MPS, then the CPU for "auto". A bare number is a CUDA device."""
    name = str(device).lower()
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    if name.isdecimal():
        name = f"cuda:{name}"
    kind, _, index = name.partition(":")
    if kind not in ("cpu", "cuda", "mps") or (index and not index.isdecimal()):
        raise UsageError(f"device={device!r}: pass 'auto', 'cpu', 'mps', 'cuda' or one GPU's number.")
    if kind == "cuda" and not index:
        index = os.environ.get("LOCAL_RANK", "")  # under torchrun, each process has a GPU of its own
    if int(index or 0) >= getattr(torch, kind).device_count():
        raise UsageError(f"device={device!r} is not available to torch here. Pass device='auto' or device='cpu'.")
    if kind == "cuda":
        return torch.device(kind, int(index or torch.cuda.current_device()))
    return torch.device(kind)


def choose_precision(precision: str, device: torch.device) -> Precision:
    """Only "auto" pools the padding, and only on a CPU: a GPU's batches and graphs need one shape for all inputs."""
    if precision == "auto" and device.type == "cpu":
        return Precision("bf16" if has_bf16() else "fp32", pools_padding=True)
    if precision == "auto":
        return Precision("fp16" if device.type == "cuda" else "fp32")
    if precision not in _DTYPES:
        raise UsageError(f"precision={precision!r}: pass 'auto', 'fp32', 'bf16' or 'fp16'.")
    return Precision(precision)


def make_runtime(network: Network, device: torch.device, precision: Precision, compile: bool = False) -> Runtime:
    """The quickest runtime for the device. It takes `network` over."""
    if compile and (device.type != "cuda" or not network.compilable_parts()):
        raise UsageError("compile=True is for EoMT on CUDA. Leave it out here.")
    if device.type == "cuda":
        return CudaRuntime(network, device, precision.dtype, compile)
    if device.type == "cpu":
        return CpuRuntime(network, device, precision.dtype, precision.pools_padding)
    return TorchRuntime(network, device, precision.dtype)
