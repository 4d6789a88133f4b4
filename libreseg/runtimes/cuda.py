"""The CUDA runtime: graph replay on a stream of its own, with pinned uploads overlapped."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

from libreseg.networks import Network
from libreseg.networks.eomt import Block, Upscale
from libreseg.runtimes.base import Queries, TorchRuntime, Window, stacked, unbatched

_MOST_GRAPHS = 8
_CAPTURE = threading.Lock()  # a process can record only one graph at a time


@dataclass(frozen=True)
class _Graph:
    graph: torch.cuda.CUDAGraph
    pixels: Tensor
    outputs: tuple[Tensor, Tensor]


class CudaRuntime(TorchRuntime):
    batch = 32
    overlap = 2

    def __init__(self, network: Network, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__(network, device, dtype)
        torch.cuda.synchronize(device)
        self._transfers, self._compute = torch.cuda.Stream(device), torch.cuda.Stream(device)
        self._urgent = torch.cuda.Stream(device, priority=-1)
        self._lock = threading.Lock()
        self._pool = torch.cuda.graph_pool_handle()
        self._seen: set[torch.Size] = set()
        self._graphs: dict[torch.Size, _Graph] = {}

    @torch.no_grad()
    def __call__(self, windows: Sequence[Window], conf: float | None) -> list[Queries]:
        staged = stacked(windows, pinned=True)
        with torch.cuda.stream(self._transfers):
            pixels = staged.to(self.device, non_blocking=True)
            uploaded = self._transfers.record_event()
        with self._lock, torch.cuda.stream(self._compute):
            self._compute.wait_event(uploaded)
            class_logits, masks = self._forward(pixels)
            probs = class_logits.softmax(-1).to("cpu", non_blocking=True)
            done = self._compute.record_event()
        done.synchronize()
        masks.record_stream(self._urgent)
        return unbatched(probs, masks, self.network.stride)

    @contextmanager
    def decoding(self) -> Iterator[None]:
        """Decoding's small kernels go ahead of the next batch's large ones, since the host is waiting for them."""
        callers = torch.cuda.current_stream(self.device)
        self._urgent.wait_stream(callers)  # which may still be reading memory that earlier results have freed
        with torch.cuda.stream(self._urgent):
            yield
        callers.wait_stream(self._urgent)

    def compile(self) -> None:
        """Block by block, so that one compilation serves them all."""
        for module in self.network.modules():
            if isinstance(module, Block | Upscale):
                module.compile()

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
