"""The CUDA runtime: graph replay on a stream of its own, with pinned uploads overlapped."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from libreseg.networks import Network
from libreseg.runtimes.base import Queries, TorchRuntime, Window, unbatched

_MOST_GRAPHS = 8
_CAPTURE = threading.Lock()  # a process can record only one graph at a time


@dataclass(frozen=True)
class _Graph:
    graph: torch.cuda.CUDAGraph
    pixels: Tensor
    outputs: tuple[Tensor, Tensor]


class CudaRuntime(TorchRuntime):
    batch = 16
    overlap = 2

    def __init__(self, network: Network, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__(network, device, dtype)
        torch.cuda.synchronize(device)
        self._transfers, self._compute = torch.cuda.Stream(device), torch.cuda.Stream(device)
        self._lock = threading.Lock()
        self._pool = torch.cuda.graph_pool_handle()
        self._seen: set[torch.Size] = set()
        self._graphs: dict[torch.Size, _Graph] = {}

    @torch.no_grad()
    def __call__(self, windows: Sequence[Window], conf: float | None) -> list[Queries]:
        staged = torch.empty(len(windows), *windows[0].pixels.shape, dtype=torch.uint8, pin_memory=True)
        np.stack([window.pixels for window in windows], out=staged.numpy())
        with torch.cuda.stream(self._transfers):
            pixels = staged.to(self.device, non_blocking=True)
            uploaded = self._transfers.record_event()
        with self._lock, torch.cuda.stream(self._compute):
            self._compute.wait_event(uploaded)
            class_logits, masks = self._forward(pixels)
            probs = class_logits.softmax(-1).to("cpu", non_blocking=True)
            done = self._compute.record_event()
        done.synchronize()
        masks.record_stream(torch.cuda.current_stream(self.device))  # where they are decoded
        return unbatched(probs, masks, self.network.stride)

    def _forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Runs a shape eagerly the first time, so that a single prediction pays for no recording."""
        shape = pixels.shape
        if shape not in self._graphs:
            if shape not in self._seen or len(self._graphs) == _MOST_GRAPHS:
                self._seen.add(shape)
                return self.network(pixels[..., :3])
            self._graphs[shape] = self._record(pixels.clone())
        recorded = self._graphs[shape]
        recorded.pixels.copy_(pixels)
        recorded.graph.replay()
        return recorded.outputs[0].clone(), recorded.outputs[1].clone()

    def _record(self, pixels: Tensor) -> _Graph:
        self.network(pixels[..., :3])  # library handles are per thread, and cannot be made while recording
        graph = torch.cuda.CUDAGraph()
        with _CAPTURE, torch.cuda.graph(graph, self._pool, self._compute, capture_error_mode="thread_local"):
            outputs = self.network(pixels[..., :3])
        return _Graph(graph, pixels, outputs)
