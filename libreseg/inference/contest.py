"""Which query wins each pixel of a panoptic map, worked out so that memory never holds queries x pixels.

A pixel is won by the query with the largest score x probability. A query's own mask is where its probability is at
least 0.5.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from libreseg.inference.geometry import Geometry, Stage, enlarge, first_largest, resampling

_CPU_TILE = (160, 320)  # the most pixels a side: of the network's input, and of the image
_GPU_VALUES = 2**26  # the most mask values in one step


@dataclass(frozen=True)
class Entry:
    """An image's K kept queries, K > 0."""

    geometry: Geometry
    masks: Tensor
    """(Q, h, w) logits, of which `kept` picks K."""
    stride: int
    kept: np.ndarray
    scores: np.ndarray

    def stages(self, axis: int) -> tuple[Stage, Stage]:
        return self.geometry.to_window(self.stride), self.geometry.to_image(axis)


@dataclass(frozen=True)
class Outcome:
    codes: Tensor
    """int32 (H, W): twice the pixel's winner, plus one inside the winner's own mask."""
    measures: list[list[int]]
    """Per query: its own area, the pixels it won, those of them in its own mask, and their left, top, right, bottom."""


def contests(entries: Sequence[Entry]) -> list[Outcome]:
    """A CPU is quickest on tiles that fit its cache; a GPU on few, large steps that span several images."""
    outcomes: dict[int, Outcome] = {}
    if entries and entries[0].masks.device.type != "cpu":
        for group in _groups(entries):
            outcomes.update(zip(group, _together([entries[index] for index in group]), strict=True))
    return [outcomes.get(index) or _tiled(entry) for index, entry in enumerate(entries)]


def _tally(cells: Tensor, scores: Tensor, down: Tensor, across: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Enlarge cells (B, K, h, w) by matrices (B, H, h) and (B, W, w), whose zero rows mark padding, and count.

    Returns codes (B, H, W), each code's pixels by row (B, H, 2K) and by column (B, W, 2K), and own areas (B, K).
    """
    logits = enlarge(cells, down, across)
    own = logits >= 0
    winners = first_largest(logits.sigmoid_().mul_(scores[..., None, None]))
    codes = torch.add(own.gather(1, winners[:, None])[:, 0], winners, alpha=2)
    real = (down.any(2)[:, :, None] & across.any(2)[:, None]).int()
    by_row, by_column = (real.new_zeros(*axis.shape[:2], 2 * cells.shape[1]) for axis in (down, across))
    by_row.scatter_add_(2, codes, real)
    by_column.mT.scatter_add_(1, codes, real)
    padding = codes[0].numel() - by_row.sum((1, 2))  # its logits are 0, so every query owns it
    return codes, by_row, by_column, own.sum((2, 3), dtype=torch.int32) - padding[:, None]


def _measures(by_row: Tensor, by_column: Tensor, own: Tensor) -> list[list[list[int]]]:
    outside, inside = by_row.sum(1).unflatten(1, (-1, 2)).unbind(2)
    present = [(counts[..., 1::2] > 0).byte() for counts in (by_column, by_row)]
    firsts = [lines.argmax(1) for lines in present]
    stops = [lines.shape[1] - lines.flip(1).argmax(1) for lines in present]
    return torch.stack([own, outside + inside, inside, *firsts, *stops], 2).tolist()


def _tiled(entry: Entry) -> Outcome:
    geometry, device, count = entry.geometry, entry.masks.device, len(entry.kept)
    masks, scores = entry.masks[entry.kept].float(), torch.from_numpy(entry.scores).to(device)
    codes = torch.empty(geometry.original, dtype=torch.int32, device=device)
    by_row, by_column = (codes.new_zeros(length, count, 2) for length in geometry.original)
    own = torch.zeros(count, dtype=torch.int64, device=device)
    limits = _CPU_TILE if device.type == "cpu" else (geometry.side, math.isqrt(_GPU_VALUES // count))
    row_spans, column_spans = (
        [(slice(*span), *resampling(span, entry.stages(axis), device)) for span in geometry.spans(axis, *limits)]
        for axis in (0, 1)
    )
    for rows, cell_rows, down in row_spans:
        for columns, cell_columns, across in column_spans:
            cells = masks[:, cell_rows, cell_columns]
            # An enlarged logit lies between the least and the greatest of the cells that it is drawn from.
            least, greatest = cells.amin((1, 2)), cells.amax((1, 2))
            cannot_win = greatest.sigmoid() * scores < (least.sigmoid() * scores).max()
            rivals = (~(cannot_win & (greatest < 0))).nonzero()[:, 0]
            if len(rivals) == 1 and least[winner := int(rivals)] >= 0:
                codes[rows, columns] = 2 * winner + 1
                by_row[rows, winner, 1] += len(across)
                by_column[columns, winner, 1] += len(down)
                own[winner] += len(down) * len(across)
                continue
            tile, in_rows, in_columns, owned = _tally(
                cells[None, rivals], scores[None, rivals], down[None], across[None]
            )
            codes[rows, columns] = torch.stack([2 * rivals, 2 * rivals + 1], 1).int().take(tile[0])
            by_row[rows, rivals] += in_rows.view(len(down), -1, 2)
            by_column[columns, rivals] += in_columns.view(len(across), -1, 2)
            own[rivals] += owned[0]
    return Outcome(codes, _measures(by_row.flatten(1)[None], by_column.flatten(1)[None], own[None])[0])


def _groups(entries: Sequence[Entry]) -> Iterator[list[int]]:
    """Images alike enough in shape and K to share a step. Those too large for one are left out."""
    shapes = [(len(entry.kept), *entry.geometry.original) for entry in entries]
    small = [index for index, shape in enumerate(shapes) if math.prod(shape) <= _GPU_VALUES and max(shape) <= 4096]
    group: list[int] = []
    padded = (0, 0, 0)
    for index in sorted(small, key=lambda index: (shapes[index][1] > shapes[index][2], shapes[index])):
        padded = tuple(map(max, padded, shapes[index]))  # type: ignore[assignment]
        if (len(group) + 1) * math.prod(padded) > _GPU_VALUES:
            yield group
            group, padded = [], shapes[index]
        group.append(index)
    if group:
        yield group


def _together(entries: Sequence[Entry]) -> list[Outcome]:
    """Pads the images to one size, and their queries to one count with scores of 0, which never win."""
    device, shape = entries[0].masks.device, (len(entries), max(len(entry.kept) for entry in entries))
    kept, scores = np.zeros(shape, np.int64), np.zeros(shape, np.float32)
    for row, entry in enumerate(entries):
        kept[row, : len(entry.kept)], scores[row, : len(entry.kept)] = entry.kept + row * len(entry.masks), entry.scores
    matrices = []
    for axis in (0, 1):
        longest = max(entry.geometry.original[axis] for entry in entries)
        whole = [_whole_axis(entry.stages(axis), -longest // 128 * -128, device) for entry in entries]
        matrices.append(torch.stack(whole)[:, :longest])
    cells = torch.cat([entry.masks for entry in entries])[torch.from_numpy(kept).to(device, non_blocking=True)]
    codes, *counts = _tally(cells.float(), torch.from_numpy(scores).to(device, non_blocking=True), *matrices)
    return [
        Outcome(own[: entry.geometry.original[0], : entry.geometry.original[1]], measures[: len(entry.kept)])
        for entry, own, measures in zip(entries, codes.int(), _measures(*counts), strict=True)
    ]


@lru_cache(maxsize=256)
def _whole_axis(stages: tuple[Stage, Stage], rows: int, device: torch.device) -> Tensor:
    """The matrix from all the cells along an axis to all its pixels, padded to `rows`."""
    (cells, _), (_, length) = stages
    used, matrix = resampling((0, length), stages, torch.device("cpu"))
    return F.pad(matrix, (used.start, cells - used.stop, 0, rows - length)).to(device)
