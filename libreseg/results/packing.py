"""A map kept as run lengths, which takes about a hundredth of the memory."""

import weakref
from typing import Any

import numpy as np

from libreseg.arrays import Array, as_numpy, run_lengths


class PackedValues:
    """Unpacked while anyone holds its array, and packed again after that, so that edits in place are kept."""

    def __init__(self, values: Array) -> None:
        self.shape = tuple(values.shape)
        self._as_tensor = not isinstance(values, np.ndarray)
        self._lent: weakref.ref[np.ndarray] | None = None
        self._pack(as_numpy(values))

    def unpacked(self) -> Array:
        """A tensor on the CPU, or an array if it was one."""
        lent = self._lent() if self._lent else None
        if lent is None:
            memory = self._values.repeat(self._lengths).reshape(self.shape)
            lent = np.asarray(memory.data)  # every view and tensor of this one keeps it alive; `memory` outlives it
            weakref.finalize(lent, self._pack, memory).atexit = False
            self._lent = weakref.ref(lent)
        if not self._as_tensor:
            return lent
        import torch

        return torch.from_numpy(lent)

    def _pack(self, values: np.ndarray) -> None:
        runs = run_lengths(values)
        self._lengths, self._values = runs.lengths.astype(np.int32), runs.values[0]

    def __reduce__(self) -> tuple[Any, ...]:
        if self._lent and (lent := self._lent()) is not None:
            self._pack(lent)
        return object.__new__, (PackedValues,), vars(self) | {"_lent": None}
