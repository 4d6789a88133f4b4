"""A query's mask at the image's size, worked out only around its own cells."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from libreseg.formats.patches import EMPTY, Patch
from libreseg.inference.geometry import AXES, Geometry
from libreseg.inference.resampling import resampling

_BAND_PIXELS = 2**18
_BAND_PIXELS_ON_A_GPU = 2**24


class FullMask(NamedTuple):
    patch: Patch
    """Where the logits are above 0."""
    certainty: float
    """The mean probability there."""


class _Axis:
    """From a window's cells to the pixels of the map that the window covers."""

    def __init__(self, geometry: Geometry, axis: int, start: int, stride: int, device: torch.device) -> None:
        self.pixels = geometry.covered(axis, start)
        resizes = (geometry.cells_to_window(stride, start), geometry.resized_to_map(axis))
        on_host = resampling(self.pixels, resizes, torch.device("cpu"))
        self.cells = on_host.input
        self.weights = resampling(self.pixels, resizes, device).weights
        draws_on = on_host.weights.numpy() > 0
        self._first_cell = draws_on.argmax(1)
        self._stop_cell = draws_on.shape[1] - draws_on[:, ::-1].argmax(1)

    def reached_by(self, is_set: np.ndarray) -> range:
        """The pixels, from the window's first, that draw on any cell from the first that is set to the last."""
        (cells,) = is_set.nonzero()
        return range(self._stop_cell.searchsorted(cells[0], "right"), self._first_cell.searchsorted(cells[-1], "right"))

    def sources(self, pixels: range) -> tuple[slice, Tensor]:
        """The cells that those pixels draw on, and their weights."""
        cells = slice(self._first_cell[pixels[0]], self._stop_cell[pixels[-1]])
        return cells, self.weights[pixels.start : pixels.stop, cells]


class WindowMasks:
    """A resized logit lies between the cells that it is drawn from, so only pixels near a positive one can be set."""

    def __init__(self, geometry: Geometry, origin: tuple[int, int], logits: Tensor, stride: int) -> None:
        self._rows, self._columns = (_Axis(geometry, axis, origin[axis], stride, logits.device) for axis in AXES)
        self._logits = logits[:, self._rows.cells, self._columns.cells].float()
        is_positive = self._logits > 0
        self._set_rows, self._set_columns = is_positive.any(2).cpu().numpy(), is_positive.any(1).cpu().numpy()

    @property
    def place(self) -> tuple[slice, slice]:
        """The window's rows and columns in the map."""
        rows, columns = self._rows.pixels, self._columns.pixels
        return slice(rows.start, rows.stop), slice(columns.start, columns.stop)

    def __getitem__(self, query: int) -> FullMask:
        if not self._set_rows[query].any():
            return FullMask(EMPTY, 0.0)
        rows = self._rows.reached_by(self._set_rows[query])
        columns = self._columns.reached_by(self._set_columns[query])
        if not rows or not columns:
            return FullMask(EMPTY, 0.0)

        cell_columns, column_weights = self._columns.sources(columns)
        widened = self._logits[query, :, cell_columns] @ column_weights.T
        mask = np.empty((len(rows), len(columns)), bool)
        summed_probability = 0.0
        band_height = max(1, (_BAND_PIXELS if widened.is_cpu else _BAND_PIXELS_ON_A_GPU) // len(columns))
        for top in range(0, len(rows), band_height):
            cell_rows, row_weights = self._rows.sources(rows[top : top + band_height])
            logits = row_weights @ widened[cell_rows]
            is_inside = logits > 0
            mask[top : top + band_height] = is_inside.cpu().numpy()
            summed_probability += float(logits.sigmoid_().mul_(is_inside).sum())

        patch = Patch(self._rows.pixels[rows.start], self._columns.pixels[columns.start], mask).trimmed()
        return FullMask(patch, min(1.0, summed_probability / max(1, patch.area)))
