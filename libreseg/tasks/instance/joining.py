"""Making one object of what several overlapping windows have seen of it.

Two sightings are of one object if their masks agree where both windows see. A window that saw all of it speaks for it;
otherwise the pieces are put together. A lone piece that lies where a neighbour sees better, and saw nothing, goes.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from libreseg.formats.patches import PackedPatch, Patch, union
from libreseg.inference.geometry import AXES, Geometry

Place = tuple[slice, slice]

_LEAST_IOU = 0.4
_EDGE_PIXELS = 4
"""A mask that ends this near to a window's edge, in the window's pixels, may be cut by it."""


class Sighting(NamedTuple):
    """One query's answer."""

    scores: dict[int, float]
    """By class."""
    area: int
    mask: PackedPatch

    @property
    def score(self) -> float:
        return max(self.scores.values())


class WindowSightings(NamedTuple):
    place: Place
    """The window's rows and columns in the map."""
    sightings: list[Sighting]


class _Piece(NamedTuple):
    window: int
    position: int
    """Among the window's sightings."""


class _Link(NamedTuple):
    strength: float
    one: _Piece
    other: _Piece


def joined_sightings(windows: Sequence[WindowSightings], geometry: Geometry) -> list[Sighting]:
    if len(windows) == 1:
        return windows[0].sightings
    pixel_size = geometry.map_hw[0] / geometry.resized_hw[0]
    sighting_of = {
        _Piece(index, position): sighting
        for index, window in enumerate(windows)
        for position, sighting in enumerate(window.sightings)
    }
    uncut = {
        piece: sighting
        for piece, sighting in sighting_of.items()
        if _clearance(sighting, windows[piece.window].place, geometry) > _EDGE_PIXELS * pixel_size
    }

    objects = []
    for first, *others in _groups(sighting_of, _links(windows), uncut):
        if whole := [uncut[piece] for piece in (first, *others) if piece in uncut]:
            objects.append(max(whole, key=lambda sighting: sighting.score))
        elif (
            others or _reach(sighting_of[first], windows[first.window].place, geometry) > geometry.overlap * pixel_size
        ):
            objects.append(_put_together([sighting_of[piece] for piece in (first, *others)]))
    return objects


def _groups(pieces: Iterable[_Piece], links: Iterable[_Link], uncut: Mapping[_Piece, Sighting]) -> list[list[_Piece]]:
    """The strongest links go first, and a sighting takes at most one from each other window."""
    group_of = {piece: [piece] for piece in pieces}
    linked: set[tuple[_Piece, int]] = set()
    for _, one, other in sorted(links, reverse=True):
        group, absorbed = group_of[one], group_of[other]
        if (one, other.window) in linked or (other, one.window) in linked or _are_two(group, absorbed, uncut):
            continue
        linked |= {(one, other.window), (other, one.window)}
        if group is not absorbed:
            group += absorbed
            group_of |= dict.fromkeys(absorbed, group)
    return [group for piece, group in group_of.items() if group[0] == piece]


def _are_two(group: list[_Piece], other: list[_Piece], uncut: Mapping[_Piece, Sighting]) -> bool:
    """Whether each has been seen whole, and not as the other. One window may have taken the two for one."""
    wholes = ([uncut[piece].mask.unpacked() for piece in pieces if piece in uncut] for pieces in (group, other))
    return any(one.iou(another) < _LEAST_IOU for one, another in itertools.product(*wholes))


def _links(windows: Sequence[WindowSightings]) -> Iterator[_Link]:
    occupied = [index for index, window in enumerate(windows) if window.sightings]
    for count, index in enumerate(occupied):
        for other_index in occupied[:count]:
            if shared := _shared_place(windows[index].place, windows[other_index].place):
                yield from _links_between(windows, index, other_index, shared)


def _links_between(windows: Sequence[WindowSightings], index: int, other_index: int, shared: Place) -> Iterator[_Link]:
    others = list(_parts_in(windows[other_index], shared))
    for position, score, part in _parts_in(windows[index], shared):
        for other_position, other_score, other_part in others:
            if (iou := part.iou(other_part)) >= _LEAST_IOU:
                yield _Link(iou * score * other_score, _Piece(index, position), _Piece(other_index, other_position))


def _parts_in(window: WindowSightings, place: Place) -> Iterator[tuple[int, float, Patch]]:
    """The position, the score and the pixels there of each sighting that has any."""
    for position, sighting in enumerate(window.sightings):
        if _shared_place(sighting.mask.place, place):
            yield position, sighting.score, sighting.mask.unpacked().within(*place).trimmed()


def _shared_place(place: Place, other: Place) -> Place | None:
    rows, columns = (slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(place, other, strict=True))
    return (rows, columns) if rows.start < rows.stop and columns.start < columns.stop else None


def _gaps(sighting: Sighting, window: Place, geometry: Geometry) -> Iterator[tuple[int, int]]:
    """For each edge of the window that is not the image's: how far the mask's near and far sides lie from it."""
    for axis in AXES:
        own, bounds = sighting.mask.place[axis], window[axis]
        if bounds.start > 0:
            yield own.start - bounds.start, own.stop - bounds.start
        if bounds.stop < geometry.map_hw[axis]:
            yield bounds.stop - own.stop, bounds.stop - own.start


def _clearance(sighting: Sighting, window: Place, geometry: Geometry) -> int:
    return min(near for near, _ in _gaps(sighting, window, geometry))


def _reach(sighting: Sighting, window: Place, geometry: Geometry) -> int:
    """How far it comes into the window, from the edge from which that is least."""
    return min(far for _, far in _gaps(sighting, window, geometry))


def _put_together(pieces: Sequence[Sighting]) -> Sighting:
    """The piece that says most, by its area and its score, gives the classes."""
    patch = union([piece.mask.unpacked() for piece in pieces])
    return Sighting(max(pieces, key=lambda piece: piece.area * piece.score).scores, patch.area, PackedPatch.of(patch))
