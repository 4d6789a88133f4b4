"""The authors' semantic recipe, a tile at a time so that memory never holds classes x pixels.

In a window, a class's score is the sum over queries of class probability x mask probability. Scores are averaged
where windows overlap and resized to the image, and the largest wins.
"""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from libreseg.inference.geometry import Geometry, enlarge, first_largest, resampling
from libreseg.inference.options import Options
from libreseg.labels import Labels
from libreseg.results.maps import SemanticMask
from libreseg.runtimes.base import Queries

_CPU_TILE = (56, 320)  # the most pixels a side: of the network's input, and of the image
_GPU_TILE_VALUES = 2**27
_TOLERANCE = 1e-4
"""Queries that together cannot move a score by this share of the winner's are held constant across a tile."""


@dataclass(frozen=True)
class _Part:
    """What one window says about one tile."""

    place: tuple[slice, slice]
    """Where it lies in the tile, in resized pixels."""
    probs: Tensor
    cells: Tensor
    down: Tensor
    across: Tensor


def decode_semantic(
    images: Iterable[tuple[Geometry, Iterator[Queries]]], labels: Labels, options: Options
) -> list[SemanticMask]:
    return [_decode(geometry, windows, labels, options) for geometry, windows in images]


def _decode(geometry: Geometry, windows: Iterator[Queries], labels: Labels, options: Options) -> SemanticMask:
    """Walks along the long side, holding only the windows that touch the current tiles."""
    upcoming = zip(geometry.origins, windows, strict=True)
    held = deque([next(upcoming)])
    device, count = held[0][1].masks.device, max(held[0][1].probs.shape)
    data = torch.empty(geometry.original, dtype=torch.int32, device=device)
    confidence = torch.empty(geometry.original, device=device) if options.confidence or options.conf else None
    limits = _CPU_TILE if device.type == "cpu" else (math.isqrt(_GPU_TILE_VALUES // count),) * 2
    long = int(geometry.scaled[1] >= geometry.scaled[0])
    spans = [
        [
            (slice(*span), *resampling(span, (geometry.to_image(axis),), device))
            for span in geometry.spans(axis, *limits)
        ]
        for axis in (0, 1)
    ]
    for along in spans[long]:
        while held[-1][0][long] < along[1].stop and (window := next(upcoming, None)):
            held.append(window)
        while held[0][0][long] + geometry.side <= along[1].start:
            held.popleft()
        for other in spans[1 - long]:
            (rows, scaled_rows, down), (columns, scaled_columns, across) = (other, along) if long else (along, other)
            region = (scaled_rows, scaled_columns)
            parts = [_part(geometry, *window, region) for window in held if window[0][long] < along[1].stop]
            data[rows, columns], share = _decide(parts, down, across, confidence is not None)
            if confidence is not None:
                confidence[rows, columns] = share
    deque(upcoming, 0)  # when the image is much smaller than the input, the last window may touch no pixel

    if confidence is not None and options.conf:
        data.masked_fill_(confidence < options.conf, labels.ignore_index)
    if options.classes is not None:
        wanted = torch.tensor(options.classes, dtype=torch.int32, device=device)
        data.masked_fill_(torch.isin(data, wanted, invert=True), labels.ignore_index)
    return SemanticMask(data, confidence if options.confidence else None, labels.ignore_index)


def _part(geometry: Geometry, origin: tuple[int, int], queries: Queries, region: tuple[slice, slice]) -> _Part:
    device, places, sources = queries.masks.device, [], []
    for start, span in zip(origin, region, strict=True):
        first, stop = max(span.start, start), min(span.stop, start + geometry.side)
        places.append(slice(first - span.start, stop - span.start))
        sources.append(resampling((first - start, stop - start), (geometry.to_window(queries.stride),), device))
    (rows, down), (columns, across) = sources
    probs = torch.from_numpy(queries.probs).to(device, non_blocking=True)
    return _Part((places[0], places[1]), probs, queries.masks[:, rows, columns].float().contiguous(), down, across)


def _decide(parts: list[_Part], down: Tensor, across: Tensor, confidence: bool) -> tuple[Tensor, Tensor]:
    """A tile's classes and, if asked, the winner's share of all scores."""
    device = down.device
    rivals = torch.arange(parts[0].probs.shape[1], device=device)
    bounds = []
    if device.type == "cpu":  # elsewhere, looking at the bounds would stall the device
        bounds = [(part.cells.amin((1, 2)).sigmoid(), part.cells.amax((1, 2)).sigmoid()) for part in parts]
        least, greatest = (
            torch.stack([b[end] @ p.probs for b, p in zip(bounds, parts, strict=True)]) for end in (0, 1)
        )
        floor = least.amin(0).max()
        rivals = (greatest.amax(0) >= floor).nonzero()[:, 0]
        if len(rivals) == 1 and not confidence:
            return rivals[0], floor

    scores = torch.zeros(len(rivals) + confidence, down.shape[1], across.shape[1], device=device)
    cover = torch.zeros(scores.shape[1:], device=device)
    for index, part in enumerate(parts):
        weights, cells, into = part.probs[:, rivals], part.cells, scores[:, *part.place]
        if confidence:
            weights = torch.cat([weights, part.probs.sum(1, keepdim=True)], 1)
        if bounds:
            low, high = bounds[index]
            sway, order = ((high - low) * weights.amax(1)).sort()
            steady, moving = order.tensor_split([int((sway.cumsum(0) < _TOLERANCE * floor).sum())])
            into += ((low + high)[steady] / 2 @ weights[steady])[:, None, None]
            weights, cells = weights[moving], cells[moving]
        into += (weights.T @ enlarge(cells, part.down, part.across).sigmoid_().flatten(1)).view_as(into)
        cover[part.place] += 1
    scores = enlarge(scores.div_(cover), down, across)
    share = (scores[:-1].amax(0) / scores[-1].clamp(min=1e-30)).clamp(max=1) if confidence else cover
    return rivals.take(first_largest(scores[: len(rivals)])), share
