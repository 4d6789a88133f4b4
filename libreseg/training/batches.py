"""Augmented training batches. Each is a function of the seed and its number, so a run can resume at any step."""

import math
from functools import lru_cache

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from libreseg.data import SemanticDataset
from libreseg.training.settings import Settings

_SCALES = (0.75, 1.4)
_FOCUS = 0.5
"""The share of crops that are placed on a class drawn evenly from the image's, so that rare ones are seen."""
_COLOR = 0.2
_CACHE_BYTES = 2**30
_LUMA = np.array([0.299, 0.587, 0.114])


class Batches:
    def __init__(self, dataset: SemanticDataset, settings: Settings) -> None:
        self._dataset, self._settings = dataset, settings
        self._cache: dict[int, tuple[Image.Image, np.ndarray]] = {}
        self._room = _CACHE_BYTES

    def __call__(self, number: int) -> tuple[Tensor, Tensor]:
        """uint8 RGB (B, crop, crop, 3) and classes (B, crop, crop). Epochs run on, so every batch is full."""
        settings, count, pairs = self._settings, len(self._dataset), []
        for draw in range(number * settings.batch, (number + 1) * settings.batch):
            image, classes = self._sample(int(_order(settings.seed, draw // count, count)[draw % count]))
            chance = np.random.default_rng([settings.seed, 1, draw])
            pairs.append(augmented(image, classes, settings, self._dataset.labels.ignore_index, chance))
        pixels, targets = (torch.from_numpy(np.stack(side)) for side in zip(*pairs, strict=True))
        return pixels, targets

    def _sample(self, index: int) -> tuple[Image.Image, np.ndarray]:
        """No larger than any crop needs, and kept while there is room."""
        if index in self._cache:
            return self._cache[index]
        image, classes = self._dataset[index]
        scale = min(1, self._settings.imgsz * _SCALES[1] / min(image.size))
        size = (round(image.width * scale), round(image.height * scale))
        mask = Image.fromarray(classes).resize(size, Image.Resampling.NEAREST)
        sample = image.resize(size, Image.Resampling.BILINEAR), np.asarray(mask)
        if self._room > 0:
            self._cache[index] = sample
            self._room -= 6 * size[0] * size[1]
        return sample


@lru_cache(maxsize=4)
def _order(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, epoch]).permutation(count)


def augmented(
    image: Image.Image, classes: np.ndarray, settings: Settings, ignore: int, chance: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A square crop at a random scale, flip and colour. Where the image is too small, black that is ignored."""
    crop = settings.crop
    zoom = settings.imgsz / min(image.size) * math.exp(chance.uniform(*np.log(_SCALES)))
    focus = _focus(classes, ignore, chance) if chance.random() < _FOCUS else None
    lengths, starts, stops, picks = [], [], [], []
    for axis, whole in enumerate(classes.shape):
        lengths.append(max(1, min(crop, int(whole * zoom))))
        span = min(whole, lengths[-1] / zoom)
        start = focus[axis] - span * chance.uniform(0.2, 0.8) if focus else chance.uniform(0, whole - span)
        starts.append(min(max(start, 0), whole - span))
        stops.append(min(whole, starts[-1] + span))
        picks.append((starts[-1] + (np.arange(lengths[-1]) + 0.5) * span / lengths[-1]).astype(np.int64))
    piece = image.resize(
        (lengths[1], lengths[0]), Image.Resampling.BILINEAR, (starts[1], starts[0], stops[1], stops[0])
    )
    direction = -1 if chance.random() < 0.5 and settings.flip else 1
    pixels, target = np.zeros((crop, crop, 3), np.uint8), np.full((crop, crop), ignore, np.int32)
    pixels[: lengths[0], : lengths[1]] = np.asarray(_recolored(piece, chance))[:, ::direction]
    target[: lengths[0], : lengths[1]] = classes[picks[0]][:, picks[1][::direction]]
    return pixels, target


def _focus(classes: np.ndarray, ignore: int, chance: np.random.Generator) -> tuple[int, int] | None:
    coarse = classes[::4, ::4]
    present = np.unique(coarse[coarse != ignore])
    if not len(present):
        return None
    row, column = chance.choice(np.argwhere(coarse == chance.choice(present)))
    return 4 * int(row), 4 * int(column)


def _recolored(image: Image.Image, chance: np.random.Generator) -> Image.Image:
    """Brightness, contrast, saturation and a colour cast, as one affine map."""
    brightness, contrast, saturation = np.exp(chance.uniform(-_COLOR, _COLOR, 3))
    cast = np.exp(chance.uniform(-_COLOR, _COLOR, (3, 1)) / 5)
    mixing = contrast * (saturation * np.eye(3) + (1 - saturation) * _LUMA)
    matrix = brightness * cast * np.hstack([mixing, np.full((3, 1), 110 * (1 - contrast))])
    return image.convert("RGB", tuple(matrix.flatten().tolist()))
