"""The training images, decoded once and kept at the size that crops need."""

import os
import shutil
import tempfile
import threading
from typing import NamedTuple

import numpy as np
from PIL import Image

from libreseg.data.base import TrainingDataset

_FOCUS_STEP = 4
_MEMORY_BYTES = 2**30
_SPARED_DISK_BYTES = 5 * 2**30
_LARGE_PIXELS = 2**21
"""Once memory is full, a sample of this size goes to a temporary file. A smaller one is quick to decode again."""


class Sample(NamedTuple):
    pixels: np.ndarray
    """uint8 RGB (H, W, 3)"""
    classes: np.ndarray
    """The dataset's target, in which an object is like a class of its own."""
    places: dict[int, np.ndarray]
    """For each class, its flat indices in a coarse copy of `classes`."""

    @classmethod
    def of(cls, pixels: np.ndarray, classes: np.ndarray, ignore: int) -> "Sample":
        coarse = classes[::_FOCUS_STEP, ::_FOCUS_STEP].flatten()
        present = [index for index in np.unique(coarse).tolist() if index != ignore]
        return cls(pixels, classes, {index: np.flatnonzero(coarse == index).astype(np.int32) for index in present})

    def focus(self, random: np.random.Generator) -> tuple[int, int] | None:
        """The row and column of a pixel of a class drawn evenly from those in the mask."""
        if not self.places:
            return None
        place = int(random.choice(self.places[random.choice(list(self.places))]))
        row, column = divmod(place, len(range(0, self.classes.shape[1], _FOCUS_STEP)))
        return _FOCUS_STEP * row, _FOCUS_STEP * column


class _ArrayOnDisk(NamedTuple):
    offset: int
    dtype: np.dtype
    shape: tuple[int, ...]


class _SampleOnDisk(NamedTuple):
    pixels: _ArrayOnDisk
    classes: _ArrayOnDisk
    places: dict[int, np.ndarray]


class _Spill:
    """A temporary file of samples. One is mapped only while it is in use, since each map holds a file open."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._lock = threading.Lock()

    @property
    def has_room(self) -> bool:
        return shutil.disk_usage(tempfile.gettempdir()).free > _SPARED_DISK_BYTES

    def write(self, sample: Sample) -> _SampleOnDisk:
        return _SampleOnDisk(self._write(sample.pixels), self._write(sample.classes), sample.places)

    def read(self, sample: _SampleOnDisk) -> Sample:
        return Sample(self._map(sample.pixels), self._map(sample.classes), sample.places)

    def close(self) -> None:
        self._file.close()

    def _write(self, values: np.ndarray) -> _ArrayOnDisk:
        with self._lock:
            offset = self._file.seek(0, os.SEEK_END)
            self._file.write(np.ascontiguousarray(values).data)
            self._file.flush()
        return _ArrayOnDisk(offset, values.dtype, values.shape)

    def _map(self, array: _ArrayOnDisk) -> np.ndarray:
        with self._lock:
            return np.memmap(self._file, array.dtype, "r", array.offset, array.shape)


class Samples:
    """For any number of threads."""

    def __init__(self, dataset: TrainingDataset, longest_short_side: float) -> None:
        self._dataset, self._longest_short_side = dataset, longest_short_side
        self._in_memory: dict[int, Sample] = {}
        self._on_disk: dict[int, _SampleOnDisk] = {}
        self._locks = [threading.Lock() for _ in range(len(dataset))]
        self._room = _MEMORY_BYTES
        self._spill = _Spill()

    def close(self) -> None:
        self._in_memory.clear()
        self._spill.close()

    def __getitem__(self, index: int) -> Sample:
        with self._locks[index]:
            if index in self._in_memory:
                return self._in_memory[index]
            if index in self._on_disk:
                return self._spill.read(self._on_disk[index])
            sample = self._decode(index)
            if self._room > 0:
                self._in_memory[index] = sample
                self._room -= sample.pixels.nbytes + sample.classes.nbytes
            elif sample.classes.size >= _LARGE_PIXELS and self._spill.has_room:
                self._on_disk[index] = self._spill.write(sample)
            return sample

    def _decode(self, index: int) -> Sample:
        image, classes = self._dataset.image(index), self._dataset.target(index)
        scale = min(1, self._longest_short_side / min(image.size))
        size = (round(image.width * scale), round(image.height * scale))
        mask = Image.fromarray(classes).resize(size, Image.Resampling.NEAREST)
        pixels = np.asarray(image.resize(size, Image.Resampling.BILINEAR))
        return Sample.of(pixels, np.asarray(mask), self._dataset.ignored_value)
