"""Running out of memory, on any device, as a message that says what to change."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from libreseg.errors import LibresegError

_ALWAYS_AVAILABLE_BYTES = 2**30
_ALLOCATOR_PHRASES = ("out of memory", "can't allocate memory", "not enough memory", "failed to allocate", "bad_alloc")


def is_out_of_memory(error: BaseException) -> bool:
    """Only CUDA has an exception for it. The CPU, MPS and ONNX Runtime say so in words."""
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return True
    return not isinstance(error, LibresegError) and any(phrase in str(error).lower() for phrase in _ALLOCATOR_PHRASES)


@contextmanager
def explaining_out_of_memory(advice: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise LibresegError(f"There is not enough memory. {advice}") from error


def require_host_memory(needed: int) -> None:
    """Raises MemoryError. A system that promises more memory than it has would kill the process instead."""
    if needed > _ALWAYS_AVAILABLE_BYTES:
        import psutil

        if needed > psutil.virtual_memory().total:
            raise MemoryError(f"about {needed / 1e9:.0f} GB are needed")
