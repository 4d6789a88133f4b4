"""The CUDA runtime: graph replay on a stream of its own, with pinned uploads overlapped."""

import gc
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from libreseg.networks import Network
from libreseg.networks.eomt import Block, Upscale
from libreseg.runtimes.base import Queries, TorchRuntime, Window, stacked, unbatched

_MOST_GRAPHS = 12
_LAUNCHER = ThreadPoolExecutor(1, "libreseg-cuda")
"""Queues and records every pass: only one can be recorded at a time, and cuDNN keeps its slow-built plans by thread."""


@dataclass(frozen=True)
class _Graph:
    graph: torch.cuda.CUDAGraph
    pixels: Tensor
    outputs: tuple[Tensor, Tensor]


@cache
def _stream(device: torch.device, purpose: str) -> torch.cuda.Stream:
    """All models share them. Decoding goes ahead of the next batch's large kernels, since the host waits for it."""
    return torch.cuda.Stream(device, priority=-1 if purpose == "decode" else 0)


class CudaRuntime(TorchRuntime):
    batch = 32
    overlap = 2
    compiles = False

    def __init__(self, network: Network, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__(network, device, dtype)
        self._upload, self._compute, self._decode = (_stream(device, use) for use in ("upload", "compute", "decode"))
        self._compute.wait_stream(torch.cuda.current_stream(device))  # where the weights were prepared
        self._pool = torch.cuda.graph_pool_handle()
        self._seen: set[torch.Size] = set()
        self._graphs: dict[torch.Size, _Graph] = {}

    def __call__(self, windows: Sequence[Window], conf: float | None) -> list[Queries]:
        count, staged = len(windows), stacked(windows, pinned=True)
        size = 1 << (count - 1).bit_length() if count < 8 else -(-count // 8) * 8  # few sizes, so few graphs
        with torch.cuda.stream(self._upload):
            pixels = torch.empty(size, *staged.shape[1:], dtype=torch.uint8, device=self.device)
            pixels[:count].copy_(staged, non_blocking=True)
            uploaded = self._upload.record_event()
        probs, masks, done = _LAUNCHER.submit(self._launch, pixels, uploaded).result()
        done.synchronize()
        return unbatched(probs[:count], masks[:count], self.network.stride)

    @contextmanager
    def decoding(self) -> Iterator[None]:
        callers = torch.cuda.current_stream(self.device)
        self._decode.wait_stream(callers)  # which may still be reading memory that earlier results have freed
        with torch.cuda.stream(self._decode):
            yield
        callers.wait_stream(self._decode)

    @torch.no_grad()
    def _launch(self, pixels: Tensor, uploaded: torch.cuda.Event) -> tuple[Tensor, Tensor, torch.cuda.Event]:
        with torch.cuda.device(self.device), torch.cuda.stream(self._compute):
            self._compute.wait_event(uploaded)
            pixels.record_stream(self._compute)
            class_logits, masks = self._forward(pixels)
            masks.record_stream(self._decode)
            return class_logits.softmax(-1).to("cpu", non_blocking=True), masks, self._compute.record_event()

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
        """On a stream that nothing else uses: freeing a pinned tensor, in any thread, puts an event on its stream."""
        stream, graph = _stream(self.device, "record"), torch.cuda.CUDAGraph()
        stream.wait_stream(self._compute)
        with self._compiled():
            with torch.cuda.stream(stream):
                self.network(pixels[..., :3])  # the libraries cannot set up a new stream while it is recorded
            gc.collect()  # nor can an old model's graphs be destroyed then
            with torch.cuda.graph(graph, self._pool, stream, capture_error_mode="thread_local"):
                outputs = self.network(pixels[..., :3])
        return _Graph(graph, pixels, outputs)

    @contextmanager
    def _compiled(self) -> Iterator[None]:
        """Only for shapes that recur, and block by block, so that one compilation serves all the blocks."""
        parts = [part for part in self.network.modules() if self.compiles and isinstance(part, Block | Upscale)]
        for part in parts:
            vars(part)["forward"] = torch.compile(part.forward, dynamic=False)
        try:
            yield
        finally:
            for part in parts:
                del part.forward
