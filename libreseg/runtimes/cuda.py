"""The CUDA runtime: graph replay on a stream of its own, with pinned uploads overlapped."""

import gc
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor, nn

from libreseg.arrays import round_up
from libreseg.families.network import Network
from libreseg.runtimes.base import Queries, Window, class_probabilities, split_batch, stack_windows
from libreseg.runtimes.portable import TorchRuntime

_BATCH_SIZES = (32, 24, 16, 8, 4, 2, 1)
_PASS_MEMORY_SHARE = 0.5
"""Of the free memory, what a pass may take. The rest is for the answers of earlier passes, and for decoding them."""
_MOST_GRAPHS = 12
_LAUNCHER = ThreadPoolExecutor(1, "libreseg-cuda")
"""Queues and records every pass: only one can be recorded at a time, and cuDNN keeps its slow-built plans by thread."""


class _Recording(NamedTuple):
    """A graph, and the tensors that each replay reads and writes."""

    graph: torch.cuda.CUDAGraph
    pixels: Tensor
    class_logits: Tensor
    masks: Tensor


class _Launch(NamedTuple):
    probs: Tensor
    masks: Tensor
    done: torch.cuda.Event


@cache
def _stream(device: torch.device, purpose: str) -> torch.cuda.Stream:
    """All models share them. Decoding goes ahead of the next batch's large kernels, since the host waits for it."""
    return torch.cuda.Stream(device, priority=-1 if purpose == "decode" else 0)


def fitting_batch(window_bytes: int, free_bytes: int) -> int:
    """The largest of the usual batch sizes that leaves room in `free_bytes`."""
    return next((size for size in _BATCH_SIZES if size * window_bytes <= _PASS_MEMORY_SHARE * free_bytes), 1)


def _padded_batch(count: int) -> int:
    """A power of two or a multiple of 8: few sizes, so few graphs."""
    return round_up(count, 8) if count > 8 else 2 ** (count - 1).bit_length()


@contextmanager
def compiled(parts: Sequence[nn.Module]) -> Iterator[None]:
    """Part by part, so that one compilation serves all the parts of a kind."""
    for part in parts:
        vars(part)["forward"] = torch.compile(part.forward, dynamic=False)
    try:
        yield
    finally:
        for part in parts:
            del part.forward


class CudaRuntime(TorchRuntime):
    passes_ahead = 2

    def __init__(self, network: Network, device: torch.device, dtype: torch.dtype, compile: bool = False) -> None:
        super().__init__(network, device, dtype)
        self._compiled_parts = network.compilable_parts() if compile else []
        self._upload = _stream(device, "upload")
        self._compute = _stream(device, "compute")
        self._decode = _stream(device, "decode")
        self._compute.wait_stream(torch.cuda.current_stream(device))  # where the weights were prepared
        self._pool = torch.cuda.graph_pool_handle()
        self._seen: set[torch.Size] = set()
        self._recordings: dict[torch.Size, _Recording] = {}

    def __call__(self, windows: Sequence[Window], least_score: float | None) -> list[Queries]:
        count = len(windows)
        staged = stack_windows(windows, pinned=True)
        with torch.cuda.stream(self._upload):
            pixels = torch.empty(_padded_batch(count), *staged.shape[1:], dtype=torch.uint8, device=self.device)
            pixels[:count].copy_(staged, non_blocking=True)
            uploaded = self._upload.record_event()
        launch = _LAUNCHER.submit(self._launch, pixels, uploaded).result()
        launch.done.synchronize()
        return split_batch(launch.probs[:count], launch.masks[:count], self.network.stride)

    def default_batch(self, side: int) -> int:
        unclaimed, _ = torch.cuda.mem_get_info(self.device)
        cached = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return fitting_batch(self.network.pass_bytes(side, self.dtype.itemsize), unclaimed + cached)

    def release_memory(self) -> None:
        _LAUNCHER.submit(self._forget_recordings).result()

    @contextmanager
    def decoding(self) -> Iterator[None]:
        callers = torch.cuda.current_stream(self.device)
        self._decode.wait_stream(callers)  # which may still be reading memory that earlier results have freed
        with torch.cuda.stream(self._decode):
            yield
        callers.wait_stream(self._decode)

    @torch.no_grad()
    def _launch(self, pixels: Tensor, uploaded: torch.cuda.Event) -> _Launch:
        with torch.cuda.device(self.device), torch.cuda.stream(self._compute):
            self._compute.wait_event(uploaded)
            pixels.record_stream(self._compute)
            class_logits, masks = self._forward(pixels)
            masks.record_stream(self._decode)
            probs = class_probabilities(class_logits, masks).to("cpu", non_blocking=True)
            return _Launch(probs, masks, self._compute.record_event())

    def _forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Runs a shape eagerly the first time, so that a single prediction pays for no recording."""
        shape = pixels.shape
        if shape not in self._recordings:
            if shape not in self._seen or len(self._recordings) == _MOST_GRAPHS:
                self._seen.add(shape)
                return self.network(pixels[..., :3])
            self._recordings[shape] = self._record(pixels.clone())
        recording = self._recordings[shape]
        recording.pixels.copy_(pixels)
        recording.graph.replay()
        return recording.class_logits.clone(), recording.masks.clone()

    def _record(self, pixels: Tensor) -> _Recording:
        """On a stream that nothing else uses: freeing a pinned tensor, in any thread, puts an event on its stream."""
        stream, graph = _stream(self.device, "record"), torch.cuda.CUDAGraph()
        stream.wait_stream(self._compute)
        with compiled(self._compiled_parts):
            with torch.cuda.stream(stream):
                self.network(pixels[..., :3])  # the libraries cannot set up a new stream while it is recorded
            gc.collect()  # nor can an old model's graphs be destroyed then
            with torch.cuda.graph(graph, self._pool, stream, capture_error_mode="thread_local"):
                class_logits, masks = self.network(pixels[..., :3])
        return _Recording(graph, pixels, class_logits, masks)

    def _forget_recordings(self) -> None:
        torch.cuda.synchronize(self.device)
        self._recordings.clear()
        self._seen.clear()
        self._pool = torch.cuda.graph_pool_handle()
        gc.collect()
        torch.cuda.empty_cache()
