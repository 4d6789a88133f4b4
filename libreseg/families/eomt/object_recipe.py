"""Training EoMT for instances."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from libreseg.errors import require_extra
from libreseg.families.eomt.head import reset_upscaling
from libreseg.families.eomt.patch_loss import patch_query_loss
from libreseg.families.eomt.recipe import EomtRecipe, for_device
from libreseg.families.losses import ObjectTargets, set_loss
from libreseg.families.recipe import RecipeDefaults, Stage

_PATCH_QUERIES = 100


class ObjectRecipe(EomtRecipe):
    """A model with free queries keeps them. Any other takes its patches as queries."""

    @staticmethod
    def defaults(config: dict[str, Any], imgsz: int, on_cpu: bool, fine_tuning: bool) -> RecipeDefaults:
        if _keeps_its_queries(config):
            require_extra("scipy.optimize", "train")
        defaults = RecipeDefaults(batch=8, crop=imgsz, lr0=5e-4 if fine_tuning else 1e-3, freeze=0)
        return for_device(defaults, config, on_cpu)

    @staticmethod
    def config_for(config: dict[str, Any], classes: int) -> dict[str, Any]:
        if _keeps_its_queries(config):
            return config | {"classes": classes}
        patch_queries = {"query_blocks": 0, "queries": _PATCH_QUERIES, "query_per_class": False, "detail_width": 0}
        return config | patch_queries | {"classes": classes}

    def start_head(self, batches: Iterable[tuple[Tensor, Tensor]], fine_tuning: bool) -> None:
        if not fine_tuning:
            reset_upscaling(self.network)

    def rate_share(self, stages_above: int) -> float:
        return 0.12 * 0.8**stages_above

    def head_shares(self) -> list[tuple[float, Stage]]:
        """A smoothing kernel has few weights, and large ones."""
        stages = self.network.upscale
        return [] if self.network.config.query_blocks else [(5.0, [stage.smooth for stage in stages])]

    def forward(self, pixels: Tensor, target: Tensor) -> Tensor:
        network, tokens = self.network, self.encode_crop(pixels)
        targets = ObjectTargets.of_codes(target, network.config.classes, network.stride)
        if not network.config.query_blocks:
            return patch_query_loss(network, tokens, targets, self.loss_weights)
        class_logits, masks = network.answer(tokens)
        with torch.autocast(pixels.device.type, enabled=False):
            return set_loss(class_logits.float(), masks.float(), targets, self.loss_weights)


def _keeps_its_queries(config: dict[str, Any]) -> bool:
    return bool(config["query_blocks"]) and not config.get("query_per_class")
