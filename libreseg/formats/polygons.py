"""Polygons: simplifying them, and joining them for formats that have no holes."""

import math
from collections.abc import Sequence

import numpy as np

Ring = np.ndarray
"""(K, 2): x and y. The last point joins the first."""
Part = list[Ring]
"""An outline, followed by its holes."""

_BRIDGE_ENDS = 256
"""About how many of a ring's points are tried as an end of a bridge."""


def enclosed_area(ring: Ring) -> float:
    x, y = ring.T
    return abs(float(x @ np.roll(y, 1) - y @ np.roll(x, 1))) / 2


def simplified(parts: Sequence[Part], tolerance: float) -> list[Part]:
    """Each ring within `tolerance` pixels of where it was (Douglas and Peucker), and with at least three points."""
    return [[_simplified(ring, tolerance) for ring in part] for part in parts] if tolerance else list(parts)


def joined(rings: Sequence[Ring]) -> Ring:
    """One ring that fills the same pixels: each of the others hangs on the first by a bridge of no width."""
    if not rings:
        return np.empty((0, 2))
    first, *others = rings
    detours: list[tuple[int, Ring]] = []
    for ring in others:
        start, entry = _nearest_points(first, ring)
        detours.append((start, np.concatenate([first[start : start + 1], ring[entry:], ring[: entry + 1]])))
    pieces, done = [], 0
    for start, detour in sorted(detours, key=lambda bridge: bridge[0]):
        pieces += [first[done:start], detour]
        done = start
    return np.concatenate([*pieces, first[done:]])


def _simplified(ring: Ring, tolerance: float) -> Ring:
    closed = np.concatenate([ring, ring[:1]]) @ (1, 1j)
    kept = [0]
    stretches = [(0, len(ring))]
    while stretches:
        start, stop = stretches.pop()
        offsets, chord = closed[start:stop] - closed[start], closed[stop] - closed[start]
        along = (offsets / chord).real.clip(0, 1) if chord else 0
        distances = abs(offsets - along * chord)
        if distances.max() > tolerance:
            farthest = start + int(distances.argmax())
            kept.append(farthest)
            stretches += [(start, farthest), (farthest, stop)]
    return ring[sorted(kept)] if len(kept) >= 3 else ring


def _nearest_points(ring: Ring, other: Ring) -> tuple[int, int]:
    step, other_step = (math.ceil(len(points) / _BRIDGE_ENDS) for points in (ring, other))
    distances = np.square(ring[::step, None] - other[::other_step]).sum(2)
    nearest, other_nearest = divmod(int(distances.argmin()), distances.shape[1])
    return step * nearest, other_step * other_nearest
