"""The authors' semantic recipe, a tile at a time so that memory never holds classes x pixels.

In a window, a class's score is the sum over queries of class probability x mask probability. Scores are averaged
where windows overlap and resized to the image, and the largest wins.
"""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from libreseg.inference.decoding import ImageQueries
from libreseg.inference.geometry import AXES, ROWS, Geometry, TileLimits
from libreseg.inference.options import Options
from libreseg.inference.resampling import Resampling, argmax_, look_up, resampled, resampling
from libreseg.labels import Labels
from libreseg.results.maps import SemanticMask
from libreseg.runtimes.base import Queries, upload

_CPU_TILE_VALUES = 200 * 56**2  # which fit the cache
_CPU_TILE_SIDES = (56, 320)
_GPU_TILE_VALUES = 2**27
_LARGEST_HALF = 6e4
_TOLERANCE = 1e-4
"""Queries that together cannot move a score by this share of the winner's are held constant across a tile."""


class _PlacedWindow(NamedTuple):
    origin: tuple[int, int]
    queries: Queries


@dataclass(frozen=True)
class _Overlap:
    """What one window says about the part of a tile that it covers."""

    place: tuple[slice, slice]
    """Where that part lies in the tile, in resized pixels."""
    probs: Tensor
    """(Q, C)"""
    cells: Tensor
    """(Q, h, w) mask logits."""
    rows: Resampling
    columns: Resampling
    weight: Tensor | None
    """(h, w), where windows are blended."""

    @cached_property
    def least(self) -> Tensor:
        """Each query's lowest mask probability here."""
        return self.cells.amin((1, 2)).sigmoid()

    @cached_property
    def greatest(self) -> Tensor:
        return self.cells.amax((1, 2)).sigmoid()


class _Tile(NamedTuple):
    """From the resized image to the map."""

    rows: Resampling
    columns: Resampling
    overlaps: list[_Overlap]


@dataclass(frozen=True)
class SemanticDecoder:
    labels: Labels
    options: Options
    least_score = None  # even an unsure query adds to the scores

    def __call__(self, images: Sequence[ImageQueries]) -> list[SemanticMask]:
        return [self._decode(image) for image in images]

    def _decode(self, image: ImageQueries) -> SemanticMask:
        options, ignore = self.options, self.labels.ignore_index
        windows = _WindowLines(image)
        classes = torch.empty(image.geometry.map_hw, dtype=torch.int32, device=windows.device)
        needs_confidence = bool(options.confidence or options.conf)
        confidence = torch.empty_like(classes, dtype=torch.float32) if needs_confidence else None
        for tile in _tiles(image.geometry, windows):
            place = (tile.rows.output, tile.columns.output)
            classes[place], shares = _decide(tile, needs_confidence)
            if confidence is not None and shares is not None:
                confidence[place] = shares

        if confidence is not None and options.conf:
            classes.masked_fill_(confidence < options.conf, ignore)
        if options.classes is not None:
            wanted = torch.tensor(options.classes, dtype=torch.int32, device=classes.device)
            classes.masked_fill_(torch.isin(classes, wanted, invert=True), ignore)
        return SemanticMask(classes, confidence if options.confidence else None, ignore)


class _WindowLines:
    """An image's windows, of which only those near one place on its long axis are held."""

    def __init__(self, image: ImageQueries) -> None:
        self._axis, self._side = image.geometry.long_axis, image.geometry.side
        self._upcoming = deque(image.geometry.origins)
        self._queries = image.windows
        self._are_many = bool(image.geometry.overlap)
        self._held = deque([self._take()])
        self.device = self._held[0].queries.masks.device
        self.planes = max(self._held[0].queries.probs.shape)
        """The count of queries or of classes, whichever is larger."""

    def touching(self, span: slice) -> Sequence[_PlacedWindow]:
        """Those that touch a span of the long axis. Spans must come in order."""
        while self._held and self._held[0].origin[self._axis] + self._side <= span.start:
            self._held.popleft()
        while self._upcoming and self._upcoming[0][self._axis] < span.stop:
            self._held.append(self._take())
        return self._held

    def _take(self) -> _PlacedWindow:
        queries = next(self._queries)
        if self._are_many and queries.masks.dtype == torch.float32:  # two whole lines of them are held
            queries = replace(queries, masks=queries.masks.clamp(-_LARGEST_HALF, _LARGEST_HALF).half())
        return _PlacedWindow(self._upcoming.popleft(), queries)


def _tiles(geometry: Geometry, windows: _WindowLines) -> Iterator[_Tile]:
    """A line across the image at a time, moving along its long axis, as its windows come."""
    limits = _tile_limits(windows)
    spans = [
        [resampling(span, (geometry.resized_to_map(axis),), windows.device) for span in geometry.spans(axis, limits)]
        for axis in AXES
    ]
    for along in spans[geometry.long_axis]:
        near = windows.touching(along.input)
        for across in spans[1 - geometry.long_axis]:
            rows, columns = (along, across) if geometry.long_axis == ROWS else (across, along)
            overlaps = (_overlap(geometry, window, (rows.input, columns.input)) for window in near)
            yield _Tile(rows, columns, [overlap for overlap in overlaps if overlap])


def _tile_limits(windows: _WindowLines) -> TileLimits:
    if windows.device.type != "cpu":
        side = math.isqrt(_GPU_TILE_VALUES // windows.planes)
        return TileLimits(side, side)
    smallest, largest = _CPU_TILE_SIDES
    return TileLimits(min(max(math.isqrt(_CPU_TILE_VALUES // windows.planes), smallest), largest), largest)


def _overlap(geometry: Geometry, window: _PlacedWindow, tile: tuple[slice, slice]) -> _Overlap | None:
    masks, to_window = window.queries.masks, (geometry.cells_to_window(window.queries.stride),)
    places, resamplings = [], []
    for start, span in zip(window.origin, tile, strict=True):
        first, stop = max(span.start, start), min(span.stop, start + geometry.side)
        if first >= stop:
            return None
        places.append(slice(first - span.start, stop - span.start))
        resamplings.append(resampling(range(first - start, stop - start), to_window, masks.device))
    rows, columns = resamplings
    cells = window.queries.logits_of(masks[:, rows.input, columns.input])
    probs = upload(window.queries.probs, masks.device)
    weight = None
    if geometry.overlap:
        ramp = _ramp(geometry.side, geometry.overlap, masks.device)
        weight = ramp[rows.output, None] * ramp[columns.output]
    return _Overlap((places[0], places[1]), probs, cells, rows, columns, weight)


@cache
def _ramp(side: int, overlap: int, device: torch.device) -> Tensor:
    """A window's weight along its side. It falls to nothing at the edges, where the network sees least."""
    centres = torch.arange(side, device=device) + 0.5
    return (torch.minimum(centres, side - centres) / overlap).clamp(max=1)


def _decide(tile: _Tile, with_confidence: bool) -> tuple[Tensor, Tensor | None]:
    """A tile's classes and, if asked, the winner's share of all scores."""
    device = tile.rows.weights.device
    if device.type == "cpu":
        rivals, least_winning_score = _rival_classes(tile.overlaps)
        if len(rivals) == 1 and not with_confidence:
            return rivals[0], None
    else:  # looking at bounds would stall the device
        rivals, least_winning_score = torch.arange(tile.overlaps[0].probs.shape[1], device=device), None

    resized_hw = (tile.rows.weights.shape[1], tile.columns.weights.shape[1])
    scores = torch.zeros(len(rivals) + with_confidence, *resized_hw, device=device)  # then last, all classes' sum
    coverage = torch.zeros(resized_hw, device=device)
    for overlap in tile.overlaps:
        probs = overlap.probs[:, rivals]
        if with_confidence:
            probs = torch.cat([probs, overlap.probs.sum(1, keepdim=True)], 1)
        own_scores = _window_scores(overlap, probs, least_winning_score)
        scores[:, *overlap.place].add_(own_scores if overlap.weight is None else own_scores.mul_(overlap.weight))
        coverage[overlap.place].add_(1 if overlap.weight is None else overlap.weight)
    scores = resampled(scores.div_(coverage), tile.rows, tile.columns)
    shares = (scores[:-1].amax(0) / scores[-1].clamp(min=1e-30)).clamp(max=1) if with_confidence else None
    return look_up(rivals, argmax_(scores[: len(rivals)])), shares


def _rival_classes(overlaps: list[_Overlap]) -> tuple[Tensor, Tensor]:
    """The classes that may win somewhere in a tile, and a score that the winner reaches everywhere in it."""
    least = torch.stack([overlap.least @ overlap.probs for overlap in overlaps]).amin(0)
    greatest = torch.stack([overlap.greatest @ overlap.probs for overlap in overlaps]).amax(0)
    least_winning_score = least.max()
    return (greatest >= least_winning_score).nonzero()[:, 0], least_winning_score


def _window_scores(overlap: _Overlap, probs: Tensor, least_winning_score: Tensor | None) -> Tensor:
    """A window's scores (N, h, w) for the N columns of `probs`."""
    cells, constant = overlap.cells, probs.new_zeros(probs.shape[1])
    if least_winning_score is not None:
        sway, by_sway = ((overlap.greatest - overlap.least) * probs.amax(1)).sort()
        steady_count = int((sway.cumsum(0) < _TOLERANCE * least_winning_score).sum())
        steady, moving = by_sway[:steady_count], by_sway[steady_count:]
        constant = (overlap.least + overlap.greatest)[steady] / 2 @ probs[steady]
        probs, cells = probs[moving], cells[moving]
    masks = resampled(cells, overlap.rows, overlap.columns).sigmoid_()
    return torch.addmm(constant[:, None], probs.T, masks.flatten(1)).unflatten(1, masks.shape[1:])
