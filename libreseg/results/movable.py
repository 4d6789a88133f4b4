"""`cpu()`, `numpy()`, `cuda()` and `to()`, for all that holds a prediction's arrays."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Self

from libreseg.arrays import as_numpy

Convert = Callable[[Any], Any]


class Movable(ABC):
    @abstractmethod
    def converted(self, convert: Convert) -> Self:
        """A copy with `convert` applied to each of its arrays."""

    def cpu(self) -> Self:
        """A copy on the CPU."""
        return self.converted(lambda values: values.cpu() if hasattr(values, "cpu") else values)

    def numpy(self) -> Self:
        """A copy that holds NumPy arrays."""
        return self.converted(as_numpy)

    def cuda(self) -> Self:
        """A copy on the current GPU."""
        return self.to("cuda")

    def to(self, device: Any) -> Self:
        """A copy that holds tensors on `device`."""
        import torch

        return self.converted(lambda values: torch.as_tensor(values, device=torch.device(device)))
