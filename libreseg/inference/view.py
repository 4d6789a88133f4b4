"""The scale at which a model learnt, and whether a larger image shows more area or the same view in more pixels.

A mosaic that is shrunk to fit has finer detail than the training images had, and its tiles have the same. A finer
photo of the usual view is the other way round. Detail is measured from the pixels, so it needs no network.
"""

from collections.abc import Sequence
from typing import Annotated

import msgspec
import numpy as np
from PIL import Image

_OCTAVES = 4
_FEATURES = 3 * _OCTAVES
_LEAST_CONTRAST = 1.0
_LEAST_DEVIATION = 0.1
_MUCH_LARGER = 1.5
_TILES_SAMPLED = 8
_WHOLE_SAMPLED = 2
_TILING_MARGIN = 0.35
"""How much nearer to the training images the tiles must be, in those images' own spread."""

_Side = Annotated[int, msgspec.Meta(ge=1, le=2**20)]
_Vector = Annotated[tuple[float, ...], msgspec.Meta(min_length=_FEATURES, max_length=_FEATURES)]


class Detail(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Of the training images, as the network saw them."""

    mean: _Vector
    whitening: Annotated[tuple[_Vector, ...], msgspec.Meta(min_length=_FEATURES, max_length=_FEATURES)]
    """Scaled so that nine in ten of them lie within 1 of the mean."""

    @classmethod
    def of(cls, features: np.ndarray) -> "Detail":
        offsets = features - features.mean(0)
        covariance = offsets.T @ offsets / len(offsets) + _LEAST_DEVIATION**2 * np.eye(_FEATURES)
        whitening = np.linalg.cholesky(np.linalg.inv(covariance))
        spread = max(1.0, float(np.percentile(np.linalg.norm(offsets @ whitening, axis=1), 90)))
        rows = (whitening / spread).round(4).tolist()
        return cls(tuple(features.mean(0).round(4).tolist()), tuple(map(tuple, rows)))

    def distance(self, features: np.ndarray) -> float:
        return float(np.linalg.norm((features.mean(0) - self.mean) @ np.array(self.whitening)))


class TrainedView(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    window: _Side
    """The network's input side in training."""
    short_side: _Side
    """What each image's short side was fitted to. It is larger than `window` where the labels are fine."""
    scale: Annotated[float, msgspec.Meta(gt=0, le=256)]
    """Network pixels for each pixel of the usual training image."""
    largest_side: _Side
    """The longest short side among the training images."""
    detail: Detail

    def is_unusual(self, image: Image.Image) -> bool:
        """Whether its size leaves open which scale is right. A small one may be a piece of a large scene."""
        is_much_smaller = _MUCH_LARGER * min(image.size) * self.scale <= self.short_side
        is_much_larger = min(image.size) >= _MUCH_LARGER * self.largest_side
        learnt_on_pieces = self.short_side > self.window
        return is_much_larger or (is_much_smaller and learnt_on_pieces)

    def shows_other_area(self, image: Image.Image) -> bool:
        """Whether it looks more like the training images at their pixels' scale than when it is fitted as they were."""
        whole = detail_features(image, self.short_side / min(image.size), self.window, _WHOLE_SAMPLED)
        tiles = detail_features(image, self.scale, self.window, _TILES_SAMPLED)
        return self.detail.distance(whole) - self.detail.distance(tiles) > _TILING_MARGIN


def detail_features(image: Image.Image, scale: float, window: int, count: int, seed: int = 0) -> np.ndarray:
    """A row for each of `count` windows at seeded places in the image at that scale."""
    side = min(window / scale, *image.size)
    size = max(2 ** (_OCTAVES + 1), round(side * scale))
    corners = np.random.default_rng(seed).random((count, 2)) * (image.width - side, image.height - side)
    boxes = [(left, top, left + side, top + side) for left, top in corners.tolist()]
    return np.array([_describe(image.resize((size, size), Image.Resampling.BILINEAR, box)) for box in boxes])


def _describe(window: Image.Image) -> Sequence[float]:
    """At each octave, the log of the mean and the root mean square contrast in brightness, and of that in colour.

    Sensor noise belongs to the pixels and not to the scene, so its share is taken out. It halves with each octave.
    """
    planes, finest = _halved(np.asarray(window.convert("YCbCr"), np.float32))
    noise = float(np.median(finest[..., 0]))
    features = []
    for octave in range(1, _OCTAVES + 1):
        planes, contrast = _halved(planes)
        brightness, noise_power = contrast[..., 0], (noise / 2**octave) ** 2
        powers = np.array(
            [brightness.mean() ** 2 - 1.1 * noise_power, np.square(brightness).mean() - 1.25 * noise_power]
        )
        features += [*np.sqrt(powers.clip(0)), contrast[..., 1:].mean()]
    return np.log(np.add(features, _LEAST_CONTRAST)).tolist()


def _halved(planes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean of each 2x2 block, and its pixels' mean distance from that."""
    height, width = (length // 2 * 2 for length in planes.shape[:2])
    corners = np.stack([planes[row:height:2, column:width:2] for row in (0, 1) for column in (0, 1)])
    means = corners.mean(0)
    return means, abs(corners - means).mean(0)
