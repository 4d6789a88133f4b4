"""Augmented training batches. Each is a function of the seed and its number, so a run can resume at any step."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from libreseg.data import SemanticDataset
from libreseg.training.settings import Settings

_SMALLEST_SCALE, _LARGEST_SCALE = 0.75, 1.4
_FOCUSED_SHARE = 0.5
"""Of the crops, those that are placed on a class drawn evenly from the image's, so that rare ones are seen."""
_FOCUS_STEP = 4
_COLOR_JITTER = 0.2
_CACHE_BYTES = 2**30
_LUMA = np.array([0.299, 0.587, 0.114])
_MID_GREY = 110


class Sample(NamedTuple):
    image: Image.Image
    classes: np.ndarray


class Crop(NamedTuple):
    pixels: np.ndarray
    """uint8 RGB (crop, crop, 3)"""
    classes: np.ndarray
    """int32 (crop, crop)"""


class Batch(NamedTuple):
    pixels: Tensor
    classes: Tensor


class _CropSpan(NamedTuple):
    """Along one axis: the part of the image that a crop shows, and the crop's pixels that it fills."""

    start: float
    stop: float
    length: int

    def nearest_pixels(self) -> np.ndarray:
        return (self.start + (np.arange(self.length) + 0.5) * (self.stop - self.start) / self.length).astype(np.int64)


class Batches:
    def __init__(self, dataset: SemanticDataset, settings: Settings) -> None:
        self._dataset, self._settings = dataset, settings
        self._cache: dict[int, Sample] = {}
        self._cache_room = _CACHE_BYTES

    def __call__(self, number: int) -> Batch:
        """Epochs run on, so every batch is full."""
        size = self._settings.batch
        crops = [self._crop(draw) for draw in range(number * size, (number + 1) * size)]
        pixels, classes = np.stack([crop.pixels for crop in crops]), np.stack([crop.classes for crop in crops])
        return Batch(torch.from_numpy(pixels), torch.from_numpy(classes))

    def _crop(self, draw: int) -> Crop:
        seed, count = self._settings.seed, len(self._dataset)
        epoch, position = divmod(draw, count)
        sample = self._sample(int(_epoch_order(seed, epoch, count)[position]))
        random = np.random.default_rng([seed, 1, draw])
        return augmented(sample, self._settings, self._dataset.labels.ignore_index, random)

    def _sample(self, index: int) -> Sample:
        """No larger than any crop needs, and kept while there is room."""
        if index in self._cache:
            return self._cache[index]
        image, classes = self._dataset[index]
        scale = min(1, self._settings.imgsz * _LARGEST_SCALE / min(image.size))
        size = (round(image.width * scale), round(image.height * scale))
        mask = Image.fromarray(classes).resize(size, Image.Resampling.NEAREST)
        sample = Sample(image.resize(size, Image.Resampling.BILINEAR), np.asarray(mask))
        if self._cache_room > 0:
            self._cache[index] = sample
            self._cache_room -= sample.classes.size * (4 + sample.classes.itemsize)
        return sample


@lru_cache(maxsize=4)
def _epoch_order(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, epoch]).permutation(count)


def augmented(sample: Sample, settings: Settings, ignore: int, random: np.random.Generator) -> Crop:
    """A square crop at a random scale, flip and colour. Where the image is too small, black that is ignored."""
    image, classes = sample
    scale = math.exp(random.uniform(math.log(_SMALLEST_SCALE), math.log(_LARGEST_SCALE)))
    zoom = settings.imgsz / min(image.size) * scale
    focus = _focus(classes, ignore, random) if random.random() < _FOCUSED_SHARE else None
    rows, columns = (
        _crop_span(length, settings.crop, zoom, focus[axis] if focus else None, random)
        for axis, length in enumerate(classes.shape)
    )
    box = (columns.start, rows.start, columns.stop, rows.stop)
    piece = image.resize((columns.length, rows.length), Image.Resampling.BILINEAR, box)
    direction = -1 if random.random() < 0.5 and settings.flip else 1

    side = settings.crop
    crop = Crop(np.zeros((side, side, 3), np.uint8), np.full((side, side), ignore, np.int32))
    filled = (slice(rows.length), slice(columns.length))
    crop.pixels[filled] = np.asarray(_recolored(piece, random))[:, ::direction]
    crop.classes[filled] = classes[rows.nearest_pixels()][:, columns.nearest_pixels()[::direction]]
    return crop


def _crop_span(image_length: int, crop: int, zoom: float, focus: int | None, random: np.random.Generator) -> _CropSpan:
    length = max(1, min(crop, int(image_length * zoom)))
    shown = min(image_length, length / zoom)
    start = random.uniform(0, image_length - shown) if focus is None else focus - shown * random.uniform(0.2, 0.8)
    start = min(max(start, 0), image_length - shown)
    return _CropSpan(start, min(image_length, start + shown), length)


def _focus(classes: np.ndarray, ignore: int, random: np.random.Generator) -> tuple[int, int] | None:
    """The row and column of a pixel of a class drawn evenly from those in the mask."""
    coarse = classes[::_FOCUS_STEP, ::_FOCUS_STEP]
    present = np.unique(coarse[coarse != ignore])
    if not len(present):
        return None
    row, column = random.choice(np.argwhere(coarse == random.choice(present)))
    return _FOCUS_STEP * int(row), _FOCUS_STEP * int(column)


def _recolored(image: Image.Image, random: np.random.Generator) -> Image.Image:
    """Brightness, contrast, saturation and a colour cast, as one affine map."""
    brightness, contrast, saturation = np.exp(random.uniform(-_COLOR_JITTER, _COLOR_JITTER, 3))
    cast = np.exp(random.uniform(-_COLOR_JITTER, _COLOR_JITTER, (3, 1)) / 5)
    mixing = contrast * (saturation * np.eye(3) + (1 - saturation) * _LUMA)
    offset = np.full((3, 1), _MID_GREY * (1 - contrast))
    return image.convert("RGB", tuple((brightness * cast * np.hstack([mixing, offset])).flatten().tolist()))
