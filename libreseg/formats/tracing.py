"""Tracing a mask's outlines from its runs, so that the work goes with their length and hardly with its area.

A run of set pixels in a row has a left and a right side. An outline goes clockwise round what is set: up the left
sides and down the right ones, and along the line between two rows from each side to the next. Its points are the
middles of the pixels' edges. Pixels that meet at a corner are connected.
"""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from libreseg.formats.patches import Patch
from libreseg.formats.polygons import Part, Ring


class _Sides(NamedTuple):
    """A patch after another, each in reading order. So the even ones are left sides."""

    patch: np.ndarray
    row: np.ndarray
    x: np.ndarray
    heading: np.ndarray
    """1 for down, and -1 for up."""
    patch_count: int


class _Walk(NamedTuple):
    """All the sides, a ring after another. A ring begins with its first side in reading order."""

    sides: np.ndarray
    ring_starts: np.ndarray


def trace(patch: Patch) -> list[Part]:
    """Its connected parts, the largest first. The rings run between the pixels, and (0, 0) is the image's corner."""
    return trace_each([patch])[0]


def trace_each(patches: Iterable[Patch]) -> list[list[Part]]:
    """`trace` for each, in about the time of one."""
    sides = _sides_of(patches)
    following = _following(sides)
    walk = _walk(following)
    return _parts(_rings(sides, following, walk), sides, walk)


def trace_centres(patch: Patch) -> list[Part]:
    """The same through the outermost pixels' indices, for tools that paint an outline as well as its inside."""
    return [[_through_centres(ring) for ring in part] for part in trace(patch)]


def _sides_of(patches: Iterable[Patch]) -> _Sides:
    positions, placements = [], []
    for number, patch in enumerate(patches):
        height, width = patch.mask.shape
        pixels = np.zeros(1 + height * (width + 1), bool)  # with an unset one before and after each row
        pixels[1:].reshape(height, width + 1)[:, :-1] = patch.mask
        positions.append(np.flatnonzero(pixels[1:] != pixels[:-1]))
        placements.append((number, patch.top, patch.left, width + 1))
    counts = np.array([len(own) for own in positions], int)
    index, top, left, row_length = np.array(placements, int).reshape(-1, 4).T.repeat(counts, 1)
    row, x = np.divmod(np.concatenate([np.empty(0, int), *positions]), row_length)
    heading = np.ones_like(x)
    heading[::2] = -1
    return _Sides(index, top + row, left + x, heading, len(placements))


def _following(sides: _Sides) -> np.ndarray:
    """The side after each. The sides' ends on a line pair up from left to right, and of a pair, one leads into the
    other. Where two ends coincide the left side's counts as first, which connects pixels across a corner."""
    line_count, line_length = sides.row.max(initial=0) + 2, sides.x.max(initial=0) + 1
    tops = 2 * ((sides.patch * line_count + sides.row) * line_length + sides.x) + (sides.heading > 0)
    ends = np.concatenate([tops, tops + 2 * line_length]).argsort(kind="stable")
    is_bottom = ends >= len(tops)
    side = ends - is_bottom * len(tops)
    leads_on = is_bottom == (sides.heading[side] > 0)
    following = np.empty_like(tops)
    following[side[leads_on]] = side[~leads_on]
    return following


def _walk(following: np.ndarray) -> _Walk:
    comes_before_both_neighbours = (following < np.arange(len(following))) & (following < following[following])
    may_be_first = np.sort(following[comes_before_both_neighbours]).tolist()
    unvisited, next_of = set(may_be_first), following.tolist()
    sides: list[int] = []
    ring_starts = []
    for first in may_be_first:
        if first in unvisited:
            ring, side = [first], first
            while (side := next_of[side]) != first:
                ring.append(side)
            unvisited.difference_update(ring)
            ring_starts.append(len(sides))
            sides += ring
    return _Walk(np.fromiter(sides, int, len(sides)), np.array(ring_starts, int))


def _rings(sides: _Sides, following: np.ndarray, walk: _Walk) -> list[Ring]:
    """A side gives up to three corners: its middle, and both ends of the stretch along the line to the next side."""
    x, heading, next_x = sides.x, sides.heading, sides.x[following]
    way, length = np.sign(next_x - x), abs(next_x - x)
    way_before = np.empty_like(way)
    way_before[following] = way

    points = np.empty((len(x), 3, 2))
    points[:, 0, 0], points[:, 0, 1] = x, sides.row + 0.5
    points[:, 1, 0], points[:, 2, 0] = x + way / 2, next_x - way / 2
    points[:, 1, 1] = points[:, 2, 1] = sides.row + (heading > 0)
    is_corner = np.empty((len(x), 3), bool)
    is_corner[:, 0] = way != way_before
    is_corner[:, 1] = (length > 1) | (heading != heading[following])
    is_corner[:, 2] = length > 1

    kept = np.flatnonzero(is_corner.take(walk.sides, 0))
    corners = points.take(walk.sides, 0).reshape(-1, 2).take(kept, 0)
    starts = kept.searchsorted(3 * walk.ring_starts).tolist()
    return [corners[start:stop] for start, stop in pairwise([*starts, len(corners)])]


def _parts(rings: list[Ring], sides: _Sides, walk: _Walk) -> list[list[Part]]:
    """Each patch's. A hole begins with a right side, and belongs to the same part as the left side of that run."""
    ring_of_side = np.empty_like(walk.sides)
    ring_of_side[walk.sides] = np.arange(len(rings)).repeat(np.diff(walk.ring_starts, append=len(walk.sides)))
    first_sides = walk.sides[walk.ring_starts]
    is_hole = sides.heading[first_sides] > 0

    part_of_ring: list[Part] = []
    for ring, hole, neighbour in zip(rings, is_hole.tolist(), ring_of_side[first_sides - 1].tolist(), strict=True):
        part_of_ring.append(part_of_ring[neighbour] if hole else [])
        part_of_ring[-1].append(ring)

    areas = np.bincount(ring_of_side, sides.x * sides.heading)
    largest_first = np.argsort(-areas, kind="stable")
    parts: list[list[Part]] = [[] for _ in range(sides.patch_count)]
    for outline in largest_first[~is_hole[largest_first]].tolist():
        parts[sides.patch[first_sides[outline]]].append(part_of_ring[outline])
    return parts


def _through_centres(ring: Ring) -> Ring:
    """Each point moves from an edge's middle to its set pixel, which is on the right of the way that the ring goes."""
    way_x, way_y = np.sign(np.roll(ring, -1, 0) - np.roll(ring, 1, 0)).T
    centres = ring + (ring % 1 == 0) * np.stack([-way_y, way_x], 1) / 2 - 0.5
    steps = np.roll(centres, -1, 0) - centres
    moves = steps.any(1)
    turns = (np.sign(steps[moves]) != np.sign(np.roll(steps[moves], 1, 0))).any(1)
    return centres[moves][turns] if moves.any() else centres[:1]
