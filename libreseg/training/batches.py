"""Augmented training batches. Each is a function of the seed and its number, so a run can resume at any step."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from libreseg.data.base import TrainingDataset
from libreseg.training.samples import Sample, Samples
from libreseg.training.settings import Settings

_SMALLEST_SCALE, _LARGEST_SCALE = 0.75, 1.4
_FOCUSED_SHARE = 0.5
"""Of the crops, those that are placed on a class drawn evenly from the image's, so that rare ones are seen."""
_FILTER_REACH = 4
_COLOR_JITTER = 0.2
_LUMA = np.array([0.299, 0.587, 0.114])
_MID_GREY = 110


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
    def __init__(self, dataset: TrainingDataset, settings: Settings, short_side: int) -> None:
        self._settings, self._short_side = settings, short_side
        self._count, self._padding = len(dataset), dataset.padding_value
        self._samples = Samples(dataset, short_side * _LARGEST_SCALE)

    def close(self) -> None:
        self._samples.close()

    def __call__(self, number: int) -> Batch:
        """Epochs run on, so every batch is full."""
        size = self._settings.batch
        crops = [self._crop(draw) for draw in range(number * size, (number + 1) * size)]
        pixels, classes = np.stack([crop.pixels for crop in crops]), np.stack([crop.classes for crop in crops])
        return Batch(torch.from_numpy(pixels), torch.from_numpy(classes))

    def _crop(self, draw: int) -> Crop:
        seed = self._settings.seed
        lap, position = divmod(draw, self._count)
        sample = self._samples[int(_order(seed, lap, self._count)[position])]
        return augmented(
            sample, self._settings, self._short_side, self._padding, np.random.default_rng([seed, 1, draw])
        )


@lru_cache(maxsize=4)
def _order(seed: int, lap: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, lap]).permutation(count)


def augmented(sample: Sample, settings: Settings, short_side: int, padding: int, random: np.random.Generator) -> Crop:
    """A square crop at a random scale, flip and colour. Beyond the image, black with the label `padding`."""
    classes = sample.classes
    scale = math.exp(random.uniform(math.log(_SMALLEST_SCALE), math.log(_LARGEST_SCALE)))
    zoom = short_side / min(classes.shape) * scale
    focus = sample.focus(random) if random.random() < _FOCUSED_SHARE else None
    rows, columns = (
        _crop_span(length, settings.crop, zoom, focus[axis] if focus else None, random)
        for axis, length in enumerate(classes.shape)
    )
    piece = _cut(sample.pixels, rows, columns)
    direction = -1 if random.random() < 0.5 and settings.flip else 1

    side = settings.crop
    crop = Crop(np.zeros((side, side, 3), np.uint8), np.full((side, side), padding, np.int32))
    filled = (slice(rows.length), slice(columns.length))
    crop.pixels[filled] = np.asarray(_recolored(piece, random))[:, ::direction]
    crop.classes[filled] = classes[np.ix_(rows.nearest_pixels(), columns.nearest_pixels()[::direction])]
    return crop


def _crop_span(image_length: int, crop: int, zoom: float, focus: int | None, random: np.random.Generator) -> _CropSpan:
    length = max(1, min(crop, int(image_length * zoom)))
    shown = min(image_length, length / zoom)
    start = random.uniform(0, image_length - shown) if focus is None else focus - shown * random.uniform(0.2, 0.8)
    start = min(max(start, 0), image_length - shown)
    return _CropSpan(start, min(image_length, start + shown), length)


def _cut(pixels: np.ndarray, rows: _CropSpan, columns: _CropSpan) -> Image.Image:
    """Only the part that the filter reaches is copied."""
    top, left = (max(0, math.floor(span.start) - _FILTER_REACH) for span in (rows, columns))
    part = pixels[top : math.ceil(rows.stop) + _FILTER_REACH, left : math.ceil(columns.stop) + _FILTER_REACH]
    box = (columns.start - left, rows.start - top, columns.stop - left, rows.stop - top)
    return Image.fromarray(part).resize((columns.length, rows.length), Image.Resampling.BILINEAR, box)


def _recolored(image: Image.Image, random: np.random.Generator) -> Image.Image:
    """Brightness, contrast, saturation and a colour cast, as one affine map."""
    brightness, contrast, saturation = np.exp(random.uniform(-_COLOR_JITTER, _COLOR_JITTER, 3))
    cast = np.exp(random.uniform(-_COLOR_JITTER, _COLOR_JITTER, (3, 1)) / 5)
    mixing = contrast * (saturation * np.eye(3) + (1 - saturation) * _LUMA)
    offset = np.full((3, 1), _MID_GREY * (1 - contrast))
    return image.convert("RGB", tuple((brightness * cast * np.hstack([mixing, offset])).flatten().tolist()))
