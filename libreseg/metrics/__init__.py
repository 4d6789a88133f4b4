"""Scores from arrays or tensors. Nothing here imports torch."""

from libreseg.metrics.coefficients import dice_coe, dice_hard_coe, iou_coe
from libreseg.metrics.instance import AveragePrecision
from libreseg.metrics.panoptic import PanopticQuality
from libreseg.metrics.semantic import ConfusionMatrix, semantic_scores

__all__ = [
    "AveragePrecision",
    "ConfusionMatrix",
    "PanopticQuality",
    "dice_coe",
    "dice_hard_coe",
    "iou_coe",
    "semantic_scores",
]
