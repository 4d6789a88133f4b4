"""The authors' panoptic recipe, a tile at a time so that memory never holds queries x pixels.

A query is kept when its best class is real and likelier than `conf`. A pixel is won by the kept query with the
largest score x probability. A query's own mask is where its probability is at least 0.5, and its segment is the
pixels it won inside its own mask. It is dropped if that is empty or if it won less than 0.8 of its own area.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from libreseg.inference.geometry import Geometry, enlarge, first_largest, resampling
from libreseg.inference.options import Options
from libreseg.labels import Labels
from libreseg.results.maps import PanopticMap
from libreseg.runtimes.base import Queries

CONF = 0.8
_LEAST_WON = 0.8
_CPU_TILE = (160, 320)  # the most pixels a side: of the network's input, and of the image
_GPU_TILE_VALUES = 2**26
_BAND_PIXELS = 2**21


@dataclass(frozen=True)
class _Contest:
    """How K kept queries fared. A pixel's code is twice its winner, plus one inside the winner's own mask."""

    classes: np.ndarray
    scores: np.ndarray
    codes: Tensor
    """int32 (H, W)."""
    counts: Tensor
    """int32 (H + W + 1, 2K): the pixels of each code in each row, then each column; last, the K own areas."""


def decode_panoptic(
    images: Iterable[tuple[Geometry, Iterator[Queries]]], labels: Labels, options: Options
) -> list[PanopticMap]:
    """Queues the whole batch's work on the device before it waits for any of it."""
    conf = CONF if options.conf is None else options.conf
    contests = [_contest(next(windows), geometry, conf) for geometry, windows in images]
    counts = torch.cat([contest.counts.flatten() for contest in contests]).cpu().numpy()
    maps = []
    for contest in contests:
        own, counts = np.split(counts, [contest.counts.numel()])
        ids, segments = _segments(contest, own.reshape(contest.counts.shape), labels, options.classes)
        lookup = torch.from_numpy(ids).to(contest.codes.device, non_blocking=True)
        for band in contest.codes.view(-1).split(_BAND_PIXELS):
            band.copy_(lookup.index_select(0, band))
        maps.append(PanopticMap(contest.codes, segments))
    return maps


def _contest(queries: Queries, geometry: Geometry, conf: float) -> _Contest:
    best = queries.probs.max(1)
    kept = np.flatnonzero((best > conf) & (best >= 1 - queries.probs.sum(1)))
    device, (height, width), count = queries.masks.device, geometry.original, len(kept)
    codes = torch.zeros(height, width, dtype=torch.int32, device=device)
    counts = torch.zeros(height + width + 1, 2 * count, dtype=torch.int32, device=device)
    contest = _Contest(queries.probs[kept].argmax(1), best[kept], codes, counts)
    if not count:
        return contest

    masks = queries.masks.index_select(0, torch.from_numpy(kept).to(device, non_blocking=True)).float()
    scores = torch.from_numpy(contest.scores).to(device, non_blocking=True)
    on_cpu = device.type == "cpu"
    limits = _CPU_TILE if on_cpu else (geometry.side, math.isqrt(_GPU_TILE_VALUES // count))
    rows, columns = (
        [
            (span, *resampling(span, (geometry.to_window(queries.stride), geometry.to_image(axis)), device))
            for span in geometry.spans(axis, *limits)
        ]
        for axis in (0, 1)
    )
    for (top, bottom), cell_rows, down in rows:
        for (left, right), cell_columns, across in columns:
            cells = masks[:, cell_rows, cell_columns]
            in_rows, in_columns = counts[top:bottom], counts[height + left : height + right]
            rivals: Any = slice(count)
            if on_cpu:  # elsewhere, looking at the bounds would stall the device
                rivals, solid = _rivals(cells, scores)
                if solid:
                    winner = int(rivals)
                    codes[top:bottom, left:right] = 2 * winner + 1
                    in_rows[:, 2 * winner + 1] += right - left
                    in_columns[:, 2 * winner + 1] += bottom - top
                    counts[-1, winner] += (bottom - top) * (right - left)
                    continue
            logits = enlarge(cells[rivals], down, across)
            own = logits >= 0
            winners = first_largest(logits.sigmoid_().mul_(scores[rivals, None, None]))
            tile = torch.add(own.gather(0, winners[None])[0], rivals.take(winners) if on_cpu else winners, alpha=2)
            codes[top:bottom, left:right] = tile
            ones = counts.new_ones(()).expand_as(tile)
            in_rows.scatter_add_(1, tile, ones)
            in_columns.T.scatter_add_(0, tile, ones)
            counts[-1, rivals] += own.sum((1, 2), dtype=torch.int32)
    return contest


def _rivals(cells: Tensor, scores: Tensor) -> tuple[Tensor, bool]:
    """The queries that may win or own a pixel of a tile, and whether one alone wins and owns all of it.

    An enlarged logit lies between the least and the greatest of the cells that it is drawn from.
    """
    least, greatest = cells.amin((1, 2)), cells.amax((1, 2))
    may_win = greatest.sigmoid() * scores >= (least.sigmoid() * scores).max()
    rivals = (may_win | (greatest >= 0)).nonzero()[:, 0]
    return rivals, len(rivals) == 1 and bool(least[rivals] >= 0)


def _segments(
    contest: _Contest, counts: np.ndarray, labels: Labels, classes: Sequence[int] | None
) -> tuple[np.ndarray, list[dict[str, Any]]]:
    """The segment id of each code, and the segments in query order, with each stuff class's merged."""
    height, count = len(contest.codes), len(contest.classes)
    outside, inside = counts[:height].sum(0).reshape(count, 2).T
    survivors = (inside > 0) & ((inside + outside) / np.maximum(counts[-1, :count], 1) >= _LEAST_WON)
    present = counts[:-1, 1::2].T > 0
    rows, columns = present[:, :height], present[:, height:]
    edges = np.stack([columns.argmax(1), rows.argmax(1), -columns[:, ::-1].argmax(1), -rows[:, ::-1].argmax(1)], 1)
    corners = (edges + np.array([0, 0, columns.shape[1], height])).tolist()
    categories, scores, areas, things = contest.classes.tolist(), contest.scores.tolist(), inside.tolist(), labels.things

    groups: dict[tuple[int, int], list[int]] = {}
    for query in np.flatnonzero(survivors).tolist():
        category = categories[query]
        if classes is None or category in classes:
            groups.setdefault((category, query if things and category in things else -1), []).append(query)
    ids = np.zeros(max(1, 2 * count), np.int32)
    segments = []
    for segment_id, ((category, instance), members) in enumerate(groups.items(), 1):
        for query in members:
            ids[2 * query + 1] = segment_id
        lefts, tops, rights, bottoms = zip(*(corners[query] for query in members), strict=True)
        segments.append(
            {
                "id": segment_id,
                "category_id": category,
                "isthing": instance >= 0,
                "score": max(scores[query] for query in members),
                "area": sum(areas[query] for query in members),
                "bbox": [min(lefts), min(tops), max(rights) - min(lefts), max(bottoms) - min(tops)],
            }
        )
    return ids, segments
