"""Training EoMT for class maps."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from libreseg.errors import require_extra
from libreseg.families.eomt.head import fit_queries, reset_upscaling
from libreseg.families.eomt.recipe import EomtRecipe, for_device
from libreseg.families.losses import ObjectTargets, pixel_loss, set_loss, soft_targets
from libreseg.families.recipe import RecipeDefaults, Stage

_PIXEL_LOSS_WEIGHT = 2
_MASK_LOSS_WEIGHT = 0.5
_QUERY_BLOCKS = 3
_DETAIL_WIDTH = 32
_LONG_RUN_STEPS = 1200
"""A fitted query per class leads at 400 steps, and free queries that start at random lead at 2,000."""


class ClassRecipe(EomtRecipe):
    """A short run from DINOv2 gets a query per class. A long one gets free queries, as the published models have."""

    @staticmethod
    def defaults(config: dict[str, Any], imgsz: int, on_cpu: bool, fine_tuning: bool) -> RecipeDefaults:
        if config.get("query_per_class"):
            defaults = RecipeDefaults(batch=8, crop=imgsz, lr0=5e-4, freeze=0, dice=2)
        else:
            require_extra("scipy.optimize", "train")
            defaults = RecipeDefaults(batch=8, crop=imgsz, lr0=5e-4 if fine_tuning else 1.5e-3, freeze=0)
        return for_device(defaults, config, on_cpu)

    @staticmethod
    def config_for(config: dict[str, Any], classes: int) -> dict[str, Any]:
        if not config["query_blocks"]:  # its patches were its queries
            config = config | {"query_blocks": min(_QUERY_BLOCKS, config["depth"]), "query_per_class": True}
        free_queries = config.get("queries", min(100, max(32, 2 * classes)))
        return config | {"classes": classes, "queries": classes if config.get("query_per_class") else free_queries}

    @staticmethod
    def config_for_length(config: dict[str, Any], expected_steps: Callable[[], float]) -> dict[str, Any]:
        is_short = expected_steps() < _LONG_RUN_STEPS
        return config | {"query_per_class": is_short, "detail_width": _DETAIL_WIDTH if is_short else 0}

    def start_head(self, batches: Iterable[tuple[Tensor, Tensor]], fine_tuning: bool) -> None:
        if self.network.config.query_per_class:
            if not fine_tuning:
                reset_upscaling(self.network)
            fit_queries(self.network, batches, self.encode_crop)

    def rate_share(self, stages_above: int) -> float:
        return (0.16 if self.network.config.query_per_class else 0.07) * 0.8**stages_above

    def head_shares(self) -> list[tuple[float, Stage]]:
        """What was fitted moves gently. A smoothing kernel has few weights, and large ones."""
        network = self.network
        if not network.config.query_per_class:
            return []
        norms = [network.norm, *(stage.norm for stage in network.upscale)]
        fitted = [network.queries, network.class_head, network.mask_head, *norms]
        shares = [(0.1, fitted), (10.0, [stage.smooth for stage in network.upscale])]
        return (
            [*shares, (0.1, [network.detail.head]), (3.0, [network.detail.convolutions])] if network.detail else shares
        )

    def forward(self, pixels: Tensor, target: Tensor) -> Tensor:
        class_logits, masks = (output.float() for output in self.network.answer(self.encode_crop(pixels)))
        with torch.autocast(pixels.device.type, enabled=False):
            truth = soft_targets(target, self.network.config.classes, self.network.stride)
            loss = self._loss_by_class if self.network.config.query_per_class else self._loss_by_matching
            return loss(class_logits, masks, truth)

    def _loss_by_class(self, class_logits: Tensor, masks: Tensor, truth: Tensor) -> Tensor:
        """The loss per pixel, plus what keeps each mask a probability and each query on its own class."""
        per_pixel = pixel_loss(F.logsigmoid(masks).log_softmax(1), truth, self.loss_weights)
        labelled = truth.sum(1, keepdim=True)
        per_mask = (F.softplus(masks) * labelled - masks * truth).sum() / labelled.sum().clamp(min=1)
        per_query = -class_logits.log_softmax(-1).diagonal(dim1=1, dim2=2).mean()
        return per_pixel + _MASK_LOSS_WEIGHT * self.loss_weights.cross_entropy * per_mask + per_query

    def _loss_by_matching(self, class_logits: Tensor, masks: Tensor, truth: Tensor) -> Tensor:
        """The set loss, plus a loss per pixel on the class scores that predict uses, which learns sooner."""
        scores = torch.einsum("bqc,bqhw->bchw", class_logits.softmax(-1)[..., :-1], masks.sigmoid()) + 1e-6
        per_pixel = pixel_loss((scores / scores.sum(1, keepdim=True)).log(), truth, self.loss_weights)
        per_set = set_loss(class_logits, masks, ObjectTargets.of_classes(truth), self.loss_weights)
        return per_set + _PIXEL_LOSS_WEIGHT * per_pixel
