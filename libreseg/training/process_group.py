"""The processes that train together under torchrun. Alone, every method is a no-op."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import nn

from libreseg.errors import LibresegError

T = TypeVar("T")


class ProcessGroup:
    def __init__(self, device: torch.device) -> None:
        self.size = int(os.environ.get("WORLD_SIZE", "1")) if "RANK" in os.environ else 1
        self.rank = int(os.environ["RANK"]) if self.size > 1 else 0
        self.device = device
        if self.size > 1 and device.type == "cuda":
            self.device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
            torch.cuda.set_device(self.device)
        self._started_here = self.size > 1 and not dist.is_initialized()
        if self._started_here:
            dist.init_process_group("nccl" if device.type == "cuda" else "gloo")

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def wrap(self, module: nn.Module) -> nn.Module:
        return nn.parallel.DistributedDataParallel(module) if self.size > 1 else module

    def gather(self, value: T) -> list[T]:
        values: list[Any] = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def on_main(self, action: Callable[[], T]) -> T:
        """Only the main process acts; all wait for it and get its answer, or its error."""
        try:
            outcome: Any = action() if self.is_main else None
        except LibresegError as error:
            outcome = error
        outcome = self.gather(outcome)[0]
        if isinstance(outcome, LibresegError):
            raise outcome
        return outcome

    def share_buffers(self, module: nn.Module) -> None:
        """Each process has its own batch norm statistics; all must validate the ones that the main one saves."""
        if self.size > 1:
            for buffer in module.buffers():
                dist.broadcast(buffer, 0)

    def close(self) -> None:
        if self._started_here:
            dist.destroy_process_group()
