"""Which query wins each pixel of a panoptic map, worked out so that memory never holds queries x pixels.

A pixel is won by the query with the largest score x probability. A query's own mask is where its probability is at
least 0.5. A pixel's code is twice its winner's index, plus one if it lies inside the winner's own mask.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from libreseg.arrays import round_up
from libreseg.inference.geometry import AXES, COLUMNS, ROWS, Geometry, TileLimits
from libreseg.inference.resampling import Resize, argmax_, look_up, resample, resampling
from libreseg.runtimes.base import upload

_CPU_TILE = TileLimits(resized=160, map=320)
_GPU_VALUES = 2**26  # the most mask values in one step
_GPU_SIDE = 4096  # the longest map that shares a step with others


@dataclass(frozen=True)
class KeptQueries:
    """The K queries of an image that compete for its pixels."""

    geometry: Geometry
    masks: Tensor
    """(Q, h, w) logits of all its queries."""
    stride: int
    indices: np.ndarray
    """(K,), among the Q."""
    scores: np.ndarray
    categories: list[int]

    def __len__(self) -> int:
        return len(self.indices)

    def cells_to_map(self, axis: int) -> tuple[Resize, Resize]:
        return self.geometry.cells_to_window(self.stride), self.geometry.resized_to_map(axis)


class QueryAreas(NamedTuple):
    """Pixel counts of one query, and the box of its `segment` pixels."""

    own: int
    won: int
    segment: int
    """Those that it won inside its own mask."""
    left: int
    top: int
    right: int
    bottom: int


class Assignment(NamedTuple):
    codes: Tensor
    """int32 (H, W)"""
    areas: list[QueryAreas]


class _Counts(NamedTuple):
    """Of B images with K queries each."""

    by_row: Tensor
    """(B, H, 2K): each code's pixels."""
    by_column: Tensor
    """(B, W, 2K)"""
    own: Tensor
    """(B, K): the area of each query's own mask."""


def assign_pixels(images: Sequence[KeptQueries]) -> list[Assignment]:
    """A CPU is quickest on tiles that fit its cache; a GPU on few, large steps that span several images."""
    together: dict[int, Assignment] = {}
    if images[0].masks.device.type != "cpu":
        for group in groups(images):
            together.update(zip(group, assign_together([images[index] for index in group]), strict=True))
    return [together.get(index) or _assign_by_tiles(image) for index, image in enumerate(images)]


def _assign(cells: Tensor, scores: Tensor, row_weights: Tensor, column_weights: Tensor) -> tuple[Tensor, _Counts]:
    """Codes (B, H, W) and their counts, for cells (B, K, h, w) and weights whose zero rows mark padding."""
    logits = resample(cells, row_weights, column_weights)
    in_own_mask = logits >= 0
    winners = argmax_(logits.sigmoid_().mul_(scores[..., None, None]))
    codes = torch.add(in_own_mask.gather(1, winners[:, None])[:, 0], winners, alpha=2)

    (images, height, width), code_count = codes.shape, 2 * cells.shape[1]
    is_real = (row_weights.any(2)[:, :, None] & column_weights.any(2)[:, None]).int()
    by_row = is_real.new_zeros(images, height, code_count).scatter_add_(2, codes, is_real)
    by_column = is_real.new_zeros(images, width, code_count)
    by_column.mT.scatter_add_(1, codes, is_real)
    padding = height * width - by_row.sum((1, 2))  # its logits are 0, so every query owns it
    return codes, _Counts(by_row, by_column, in_own_mask.sum((2, 3), dtype=torch.int32) - padding[:, None])


def _areas(counts: _Counts) -> list[list[QueryAreas]]:
    """In one download from the device."""
    outside, inside = counts.by_row.sum(1).unflatten(1, (-1, 2)).unbind(2)
    left, right = _extent(counts.by_column[..., 1::2])
    top, bottom = _extent(counts.by_row[..., 1::2])
    table = torch.stack([counts.own, outside + inside, inside, left, top, right, bottom], 2)
    return [[QueryAreas(*row) for row in image] for image in table.tolist()]


def _extent(pixels_by_line: Tensor) -> tuple[Tensor, Tensor]:
    """The first line that has any of a query's pixels, and the one after the last."""
    occupied = (pixels_by_line > 0).int()
    return occupied.argmax(1), occupied.shape[1] - occupied.flip(1).argmax(1)


def _assign_by_tiles(image: KeptQueries) -> Assignment:
    geometry, device, count = image.geometry, image.masks.device, len(image)
    height, width = geometry.map_hw
    codes = torch.zeros(height, width, dtype=torch.int32, device=device)
    if not count:
        return Assignment(codes, [])
    masks, scores = image.masks[image.indices].float(), upload(image.scores, device)
    by_row, by_column = codes.new_zeros(height, count, 2), codes.new_zeros(width, count, 2)
    own = torch.zeros(count, dtype=torch.int64, device=device)

    limits = _CPU_TILE if device.type == "cpu" else TileLimits(geometry.side, math.isqrt(_GPU_VALUES // count))
    row_spans, column_spans = (
        [resampling(span, image.cells_to_map(axis), device) for span in geometry.spans(axis, limits)] for axis in AXES
    )
    for rows in row_spans:
        for columns in column_spans:
            tile_height, tile_width = len(rows.weights), len(columns.weights)
            cells = masks[:, rows.input, columns.input]
            least = cells.amin((1, 2))
            rivals = _rivals(least, cells.amax((1, 2)), scores)
            if len(rivals) == 1 and least[winner := int(rivals)] >= 0:  # one query has the whole tile
                codes[rows.output, columns.output] = 2 * winner + 1
                by_row[rows.output, winner, 1] += tile_width
                by_column[columns.output, winner, 1] += tile_height
                own[winner] += tile_height * tile_width
                continue
            tile, counts = _assign(cells[None, rivals], scores[None, rivals], rows.weights[None], columns.weights[None])
            rival_codes = torch.stack([2 * rivals, 2 * rivals + 1], 1).flatten().int()
            codes[rows.output, columns.output] = look_up(rival_codes, tile[0])
            by_row[rows.output, rivals] += counts.by_row.view(tile_height, -1, 2)
            by_column[columns.output, rivals] += counts.by_column.view(tile_width, -1, 2)
            own[rivals] += counts.own[0]
    (areas,) = _areas(_Counts(by_row.flatten(1)[None], by_column.flatten(1)[None], own[None]))
    return Assignment(codes, areas)


def _rivals(least: Tensor, greatest: Tensor, scores: Tensor) -> Tensor:
    """The queries that may win or own a pixel of a tile. A resized logit lies between the cells it is drawn from."""
    cannot_win = greatest.sigmoid() * scores < (least.sigmoid() * scores).max()
    owns_nothing = greatest < 0
    return (~(cannot_win & owns_nothing)).nonzero()[:, 0]


class _StepShape(NamedTuple):
    queries: int
    height: int
    width: int


def groups(images: Sequence[KeptQueries]) -> Iterator[list[int]]:
    """The indices of images alike enough to share a step. Those with no query, or too large for one, are left out."""
    shapes = {index: _StepShape(len(image), *image.geometry.map_hw) for index, image in enumerate(images)}
    fitting = [
        index for index, shape in shapes.items() if 0 < math.prod(shape) <= _GPU_VALUES and max(shape) <= _GPU_SIDE
    ]
    group: list[int] = []
    padded = _StepShape(0, 0, 0)
    for index in sorted(fitting, key=lambda index: (shapes[index].height > shapes[index].width, shapes[index])):
        padded = _StepShape(*map(max, padded, shapes[index]))
        if (len(group) + 1) * math.prod(padded) > _GPU_VALUES:
            yield group
            group, padded = [], shapes[index]
        group.append(index)
    if group:
        yield group


def assign_together(images: Sequence[KeptQueries]) -> list[Assignment]:
    """Pads the images to one size, and their queries to one count with scores of 0, which never win."""
    device = images[0].masks.device
    shape = (len(images), max(map(len, images)))
    indices, scores = np.zeros(shape, np.int64), np.zeros(shape, np.float32)
    for row, image in enumerate(images):
        indices[row, : len(image)] = image.indices + row * len(image.masks)
        scores[row, : len(image)] = image.scores
    cells = torch.cat([image.masks for image in images])[upload(indices, device)]
    row_weights, column_weights = _stacked_weights(images, ROWS), _stacked_weights(images, COLUMNS)
    codes, counts = _assign(cells.float(), upload(scores, device), row_weights, column_weights)

    assignments = []
    for image, padded_codes, areas in zip(images, codes.int(), _areas(counts), strict=True):
        height, width = image.geometry.map_hw
        assignments.append(Assignment(padded_codes[:height, :width], areas[: len(image)]))
    return assignments


def _stacked_weights(images: Sequence[KeptQueries], axis: int) -> Tensor:
    longest = max(image.geometry.map_hw[axis] for image in images)
    rows = round_up(longest, 128)  # few lengths, so that the cache has them
    device = images[0].masks.device
    return torch.stack([_axis_weights(image.cells_to_map(axis), rows, device) for image in images])[:, :longest]


@lru_cache(maxsize=256)
def _axis_weights(resizes: tuple[Resize, Resize], rows: int, device: torch.device) -> Tensor:
    """The matrix from all the cells along an axis to all its pixels, padded to `rows`."""
    cells, length = resizes[0].before, resizes[-1].after
    whole = resampling(range(length), resizes, torch.device("cpu"))
    return F.pad(whole.weights, (whole.input.start, cells - whole.input.stop, 0, rows - length)).to(device)
