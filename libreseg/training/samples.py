"""The training images, decoded once and kept at the size that crops need."""

import tempfile
import threading
from typing import NamedTuple

import numpy as np
from PIL import Image

from libreseg.data import SemanticDataset

_FOCUS_STEP = 4
_MEMORY_BYTES = 2**30
_LARGE_PIXELS = 2**21
"""Once memory is full, a sample of this size goes to a temporary file. A smaller one is quick to decode again."""


class Sample(NamedTuple):
    pixels: np.ndarray
    """uint8 RGB (H, W, 3)"""
    classes: np.ndarray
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


class Samples:
    """For any number of threads."""

    def __init__(self, dataset: SemanticDataset, longest_short_side: float) -> None:
        self._dataset, self._longest_short_side = dataset, longest_short_side
        self._kept: dict[int, Sample] = {}
        self._locks = [threading.Lock() for _ in range(len(dataset))]
        self._room = _MEMORY_BYTES
        self._disk_lock = threading.Lock()
        self._disk = tempfile.TemporaryFile()  # noqa: SIM115

    def close(self) -> None:
        self._kept.clear()
        self._disk.close()

    def __getitem__(self, index: int) -> Sample:
        with self._locks[index]:
            if index in self._kept:
                return self._kept[index]
            sample = self._decode(index)
            if self._room > 0:
                self._kept[index] = sample
                self._room -= sample.pixels.nbytes + sample.classes.nbytes
            elif sample.classes.size >= _LARGE_PIXELS:
                self._kept[index] = sample._replace(
                    pixels=self._on_disk(sample.pixels), classes=self._on_disk(sample.classes)
                )
            return sample

    def _decode(self, index: int) -> Sample:
        image, classes = self._dataset[index]
        scale = min(1, self._longest_short_side / min(image.size))
        size = (round(image.width * scale), round(image.height * scale))
        mask = Image.fromarray(classes).resize(size, Image.Resampling.NEAREST)
        pixels = np.asarray(image.resize(size, Image.Resampling.BILINEAR))
        return Sample.of(pixels, np.asarray(mask), self._dataset.labels.ignore_index)

    def _on_disk(self, values: np.ndarray) -> np.ndarray:
        with self._disk_lock:
            offset = self._disk.seek(0, 2)
            self._disk.write(np.ascontiguousarray(values).data)
            self._disk.flush()
            return np.memmap(self._disk, values.dtype, "r", offset, values.shape)
