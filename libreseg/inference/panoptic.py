"""The authors' panoptic recipe.

A query is kept when its best class is real and likelier than `conf`. Its segment is the pixels that it wins inside its
own mask. It is dropped if that is empty, or if it won less than 0.8 of its own area. Stuff of one class merges.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from libreseg.inference.contest import Entry, contests
from libreseg.inference.geometry import Geometry
from libreseg.inference.options import Options
from libreseg.labels import Labels
from libreseg.results.maps import PanopticMap
from libreseg.runtimes.base import Queries

CONF = 0.8
_LEAST_WON = 0.8
_BAND_PIXELS = 2**21


def decode_panoptic(
    images: Iterable[tuple[Geometry, Iterator[Queries]]], labels: Labels, options: Options
) -> list[PanopticMap]:
    conf = CONF if options.conf is None else options.conf
    entries, categories = [], []
    for geometry, windows in images:
        queries = next(windows)
        best = queries.probs.max(1)
        kept = np.flatnonzero(best > conf)
        kept = kept[best[kept] >= 1 - queries.probs[kept].sum(1)]  # else "no object" is the best class
        entries.append(Entry(geometry, queries.masks, queries.stride, kept, best[kept]))
        categories.append(queries.probs[kept].argmax(1).tolist())

    outcomes, maps = iter(contests([entry for entry in entries if len(entry.kept)])), []
    for entry, found in zip(entries, categories, strict=True):
        if not found:
            maps.append(PanopticMap(entry.masks.new_zeros(entry.geometry.original, dtype=torch.int32), []))
            continue
        outcome = next(outcomes)
        ids, segments = _segments(found, entry.scores.tolist(), outcome.measures, labels, options.classes)
        data, lookup = outcome.codes, torch.from_numpy(ids).to(entry.masks.device, non_blocking=True)
        if data.is_cpu:  # in place, since a large photo's map is most of the memory
            for band in (data := data.contiguous()).view(-1).split(_BAND_PIXELS):
                band.copy_(lookup.index_select(0, band))
        maps.append(PanopticMap(data if data.is_cpu else lookup[data], segments))
    return maps


def _segments(
    categories: list[int], scores: list[float], measures: list[list[int]], labels: Labels, classes: Sequence[int] | None
) -> tuple[np.ndarray, list[dict[str, Any]]]:
    """The segment id of each pixel code, and the segments in query order."""
    groups: dict[tuple[int, int], list[int]] = {}
    for query, (category, (own, won, area, *_)) in enumerate(zip(categories, measures, strict=True)):
        if area and won / own >= _LEAST_WON and (classes is None or category in classes):
            groups.setdefault((category, query if category in (labels.things or ()) else -1), []).append(query)
    ids, segments = [0] * (2 * len(categories)), []
    for segment_id, ((category, instance), members) in enumerate(groups.items(), 1):
        for query in members:
            ids[2 * query + 1] = segment_id
        _, _, areas, lefts, tops, rights, bottoms = zip(*(measures[query] for query in members), strict=True)
        segments.append(
            {
                "id": segment_id,
                "category_id": category,
                "isthing": instance >= 0,
                "score": max(scores[query] for query in members),
                "area": sum(areas),
                "bbox": [min(lefts), min(tops), max(rights) - min(lefts), max(bottoms) - min(tops)],
            }
        )
    return np.array(ids, np.int32), segments
