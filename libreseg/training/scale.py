"""Measuring the training data: the range of its values, and the scale at which its labels survive."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from PIL import Image

from libreseg.arrays import areas
from libreseg.data.base import Dataset, LabelScan, TrainingDataset
from libreseg.data.instance import BACKGROUND_CODE
from libreseg.formats.depth import PixelRule, ValueRange, finite_sample, range_of_type, spread
from libreseg.formats.images import read_deep_values
from libreseg.inference.view import Detail, TrainedView, detail_features
from libreseg.parallel import THREADS, ordered_map, spread_indices

_RANGE_IMAGES = 200
_DETAIL_IMAGES = 48
_DETAIL_WINDOWS = 96
_SURVIVAL_MASKS = 12
_SURVIVAL_SIDE = 768
_SURVIVAL_CLASSES = 16
_LEAST_PIXELS = 200
_GOOD_IOU, _POOR_IOU = 0.85, 0.6
_OBJECT_MASKS = 32
_SMALL_PERCENTILE = 25
_SMALL_OBJECT_SIDE = 24
"""The network pixels that a small object should have along a side: more than a patch."""
_OBJECTS_PER_WINDOW = 50
_LARGEST_OBJECT_ZOOM = 3


class _Ranges(NamedTuple):
    own: ValueRange
    of_type: ValueRange


def measure_pixel_rule(dataset: Dataset) -> PixelRule:
    """One range for all the images, so that a value means the same in each, in training and afterwards."""

    def measure(index: int) -> _Ranges | None:
        values = read_deep_values(dataset.images[index], dataset.rule, dataset.page(index))
        if values is None or not (sample := finite_sample(values)).size:
            return None
        return _Ranges(spread(sample), range_of_type(values))

    measured = list(filter(None, ordered_map(measure, spread_indices(len(dataset), _RANGE_IMAGES), THREADS)))
    if not measured:
        return replace(dataset.rule, value_range="auto")
    low, high = spread(np.array([ranges.own for ranges in measured]).flatten())
    black, white = max(ranges.of_type for ranges in measured)
    fills_its_type = black <= low and high <= white and 2 * (high - low) >= white - black
    return replace(dataset.rule, value_range=(black, white) if fills_its_type or low == high else (low, high))


def side_for_classes(dataset: TrainingDataset, scan: LabelScan, least: int, natural: int, stride: int) -> int:
    """The short side, from `least` up, at which masks with `stride` pixels to a cell still hold the labels.

    It goes past `natural`, the images' own size for the family, only if they are lost there and twice that saves them.
    """
    pieces = [_piece(dataset.target(index)) for index in spread_indices(len(dataset), _SURVIVAL_MASKS)]
    own_side = statistics.median(map(min, scan.sizes_hw))

    def survival(side: float) -> float:
        return _worst_iou(pieces, stride * own_side / side, dataset.ignored_value)

    natural = max(least, natural)
    at_natural = survival(natural)
    if at_natural < _POOR_IOU:
        return max(natural, round(2 * own_side)) if survival(2 * own_side) >= _GOOD_IOU else natural
    side = float(least)
    while side < natural and survival(side) < min(_GOOD_IOU, 0.95 * at_natural):
        side *= math.sqrt(2)
    return min(round(side), natural)


def side_for_objects(dataset: TrainingDataset, scan: LabelScan, window: int) -> int:
    """The short side at which the small objects are large enough to find, and a window does not hold too many."""
    sides_for_size: list[float] = []
    side_for_count = 0.0
    for index in spread_indices(len(dataset), _OBJECT_MASKS):
        target = dataset.target(index)
        object_areas = [area for code, area in areas(target).items() if code > BACKGROUND_CODE]
        sides_for_size += [min(target.shape) * _SMALL_OBJECT_SIDE / math.sqrt(area) for area in object_areas]
        objects_per_square = len(object_areas) * min(target.shape) / max(target.shape)
        side_for_count = max(side_for_count, window * math.sqrt(objects_per_square / _OBJECTS_PER_WINDOW))
    side_for_size = float(np.percentile(sides_for_size or [0], 100 - _SMALL_PERCENTILE))
    own_side = statistics.median(map(min, scan.sizes_hw))
    return round(min(max(side_for_size, side_for_count), _LARGEST_OBJECT_ZOOM * own_side))


def crops_per_image(short_side: int, window: int) -> int:
    """In an epoch: about as many as cover it."""
    return max(1, round((short_side / window) ** 2))


def measure_view(dataset: Dataset, window: int, short_side: int) -> TrainedView:
    indices = spread_indices(len(dataset), _DETAIL_IMAGES)
    windows_each = math.ceil(_DETAIL_WINDOWS / len(indices))

    def features(index: int) -> np.ndarray:
        image = dataset.image(index)
        return detail_features(image, short_side / min(image.size), window, windows_each, seed=index)

    detail = Detail.of(np.concatenate(list(ordered_map(features, indices, THREADS))))
    sides = [min(dataset.image_hw(index)) for index in range(len(dataset))]
    return TrainedView(window, short_side, short_side / statistics.median(sides), max(sides), detail)


def _piece(classes: np.ndarray) -> np.ndarray:
    """A part of a large mask, around a place where the class changes."""
    rows, columns = np.nonzero(classes[1:, 1:] != classes[:-1, :-1])
    centre = (rows[len(rows) // 2], columns[len(rows) // 2]) if len(rows) else (0, 0)
    top, left = (
        max(0, min(at - _SURVIVAL_SIDE // 2, length - _SURVIVAL_SIDE))
        for at, length in zip(centre, classes.shape, strict=True)
    )
    return classes[top : top + _SURVIVAL_SIDE, left : left + _SURVIVAL_SIDE].copy()


def _worst_iou(pieces: Sequence[np.ndarray], pixels_per_cell: float, ignore: int) -> float:
    """Of any class with itself, after its share of each cell is resized back to the pixels."""
    if pixels_per_cell <= 1:
        return 1.0
    both, either = Counter[int](), Counter[int]()
    for piece in pieces:
        cells = [max(1, round(length / pixels_per_cell)) for length in piece.shape[::-1]]
        present = [index for index in np.unique(piece).tolist() if index != ignore][:_SURVIVAL_CLASSES]
        for index in present:
            mask = piece == index
            shares = Image.fromarray(mask.astype(np.float32)).resize(cells, Image.Resampling.BOX)
            restored = np.asarray(shares.resize(piece.shape[::-1], Image.Resampling.BILINEAR)) >= 0.45
            both[index] += int(np.count_nonzero(mask & restored))
            either[index] += int(np.count_nonzero(mask | restored))
    return min((both[index] / either[index] for index in either if either[index] >= _LEAST_PIXELS), default=1.0)
