"""`augment=True`: each window is seen mirrored too, and the two answers are averaged."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from libreseg.families.network import MaskStep
from libreseg.runtimes.base import Queries, Runtime, Window

_LEAST_IOU = 0.5


class MirroringRuntime(Runtime):
    """An answer has the queries of both views at half their probability, which averages the scores of classes.

    For a task that `finds_objects`, the two queries of one object then become one.
    """

    def __init__(self, runtime: Runtime, finds_objects: bool) -> None:
        self._runtime, self._finds_objects = runtime, finds_objects

    def __call__(self, windows: Sequence[Window], least_score: float | None) -> list[Queries]:
        answers = self._runtime([*windows, *(replace(window, is_mirrored=True) for window in windows)], None)
        plain, mirrored = answers[: len(windows)], answers[len(windows) :]
        with self._runtime.decoding():
            return list(map(self._averaged, windows, plain, mirrored))

    def default_batch(self, side: int) -> int:
        return max(1, self._runtime.default_batch(side) // 2)

    def release_memory(self) -> None:
        self._runtime.release_memory()

    def decoding(self) -> AbstractContextManager[None]:
        return self._runtime.decoding()

    def _averaged(self, window: Window, plain: Queries, mirrored: Queries) -> Queries:
        height, width = (length / plain.stride for length in window.content_hw)
        probs = np.concatenate([plain.probs, mirrored.probs]) / 2
        masks = torch.cat([plain.masks, _turned_back(mirrored.masks, width)])
        if self._finds_objects:
            content = masks[:, : math.ceil(height), : math.ceil(width)]
            for own, other in _pairs(probs, content, len(plain.probs)):
                probs[own], probs[other] = probs[own] + probs[other], 0
                masks[own] = (masks[own] + masks[other]) / 2
        return Queries(probs, masks, plain.stride, plain.last_step and partial(_for_both_views, plain.last_step))


def _for_both_views(step: MaskStep, features: Tensor) -> Tensor:
    return torch.cat([step(view) for view in features.chunk(2)])


def _turned_back(masks: Tensor, content_width: float) -> Tensor:
    """The content is that many cells wide, which need not be a whole number. Past it, its edge repeats."""
    positions = (content_width - 1 - torch.arange(masks.shape[2], device=masks.device)).clamp(min=0)
    left, right = masks[..., positions.floor().long()], masks[..., positions.ceil().long()]
    return left.lerp(right, positions.frac().to(masks.dtype))


def _pairs(probs: np.ndarray, masks: Tensor, count: int) -> list[tuple[int, int]]:
    """Each of the first `count` queries with at most one of the rest: by their masks' IoU and their classes' match."""
    cells = (masks > 0).flatten(1).float()
    shared, areas = cells[:count] @ cells[count:].T, cells.sum(1)
    ious = (shared / (areas[:count, None] + areas[count:] - shared).clamp(min=1)).cpu().numpy()
    merits = ious * (probs[:count] @ probs[count:].T)

    partner_of: dict[int, int] = {}
    for own, other in sorted(np.argwhere(ious > _LEAST_IOU).tolist(), key=lambda pair: -merits[*pair]):
        if own not in partner_of and count + other not in partner_of:
            partner_of |= {own: count + other, count + other: own}
    return [(own, other) for own, other in partner_of.items() if own < count]
