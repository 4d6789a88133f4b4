"""Overlap coefficients with TensorLayer's arguments and values.

Each sums over `axis`, then averages over the axes that remain. Arrays give a float; tensors give a tensor.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from libreseg.errors import UsageError

Axes = int | Sequence[int]


def dice_coe(output: Any, target: Any, loss_type: str = "jaccard", axis: Axes = (1, 2, 3), smooth: float = 1e-5) -> Any:
    """Soft Dice, differentiable.

    Args:
        output: The prediction, an array or a tensor.
        target: The truth, of the same shape.
        loss_type: "jaccard" squares the terms of the denominator; "sorensen" does not.
        axis: The axes of one sample.
        smooth: Added above and below the line.
    """
    if loss_type not in ("jaccard", "sorensen"):
        raise UsageError(f"loss_type={loss_type!r}: pass 'jaccard' or 'sorensen'.")
    output, target = _floats(output, target)
    power = 2 if loss_type == "jaccard" else 1
    return _mean_ratio(2 * output * target, output**power + target**power, axis, smooth)


def dice_hard_coe(
    output: Any, target: Any, threshold: float = 0.5, axis: Axes = (1, 2, 3), smooth: float = 1e-5
) -> Any:
    """Dice of the thresholded values.

    Args:
        output: The prediction, an array or a tensor.
        target: The truth, of the same shape.
        threshold: Values above it are the object.
        axis: The axes of one sample.
        smooth: Added above and below the line.
    """
    return dice_coe(*_binary(output, target, threshold), "sorensen", axis, smooth)


def iou_coe(output: Any, target: Any, threshold: float = 0.5, axis: Axes = (1, 2, 3), smooth: float = 1e-5) -> Any:
    """Intersection over union of the thresholded values.

    Args:
        output: The prediction, an array or a tensor.
        target: The truth, of the same shape.
        threshold: Values above it are the object.
        axis: The axes of one sample.
        smooth: Added above and below the line.
    """
    output, target = _binary(output, target, threshold)
    return _mean_ratio(output * target, output + target - output * target, axis, smooth)


def _binary(output: Any, target: Any, threshold: float) -> tuple[Any, Any]:
    return _floats(*((side if hasattr(side, "shape") else np.asarray(side)) > threshold for side in (output, target)))


def _floats(output: Any, target: Any) -> tuple[Any, Any]:
    """Both of one kind, and wide enough that sums do not overflow."""
    if tensors := [side for side in (output, target) if hasattr(side, "detach")]:
        is_double = tensors[0].is_floating_point() and tensors[0].element_size() == 8
        like = tensors[0] if is_double else tensors[0].float()
        output, target = (
            side.to(like) if hasattr(side, "detach") else like.new_tensor(side) for side in (output, target)
        )
    else:
        output, target = np.asarray(output, float), np.asarray(target, float)
    if output.shape != target.shape:
        raise UsageError(f"output has shape {tuple(output.shape)} but target has {tuple(target.shape)}.")
    return output, target


def _mean_ratio(above: Any, below: Any, axis: Axes, smooth: float) -> Any:
    axes = (axis,) if isinstance(axis, int) else tuple(axis)
    if not axes or not all(-above.ndim <= one < above.ndim for one in axes):
        raise UsageError(f"axis={axis!r} does not fit {above.ndim} dimensions. Pass the axes of one sample.")
    value = ((above.sum(axes) + smooth) / (below.sum(axes) + smooth)).mean()
    return float(value) if isinstance(above, np.ndarray) else value
