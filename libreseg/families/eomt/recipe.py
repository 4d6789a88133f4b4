"""Training EoMT, from DINOv2 or from its own weights."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from libreseg.errors import require_extra
from libreseg.families.eomt.keys import patch_matrix, renamed
from libreseg.families.eomt.network import PATCH
from libreseg.families.losses import pixel_loss, set_loss, soft_targets
from libreseg.families.network import Weights
from libreseg.families.recipe import Recipe, RecipeDefaults, Stage

_PIXEL_LOSS_WEIGHT = 2


class EomtRecipe(Recipe):
    head_prefix = "class_head"
    zoom = 1.4  # its patches are coarse, so small images gain from being enlarged

    @staticmethod
    def defaults(config: dict[str, Any], imgsz: int, on_cpu: bool, fine_tuning: bool) -> RecipeDefaults:
        require_extra("scipy.optimize", "train")
        lr0 = 5e-4 if fine_tuning else 1.5e-3
        if on_cpu:  # many cheap steps beat a few thorough ones
            return RecipeDefaults(batch=2, crop=min(imgsz, 320), lr0=lr0, freeze=config["depth"] // 2)
        return RecipeDefaults(batch=8, crop=imgsz, lr0=lr0, freeze=0)

    @staticmethod
    def config_for(config: dict[str, Any], classes: int) -> dict[str, Any]:
        return config | {"classes": classes, "queries": config.get("queries", min(100, max(32, 2 * classes)))}

    @staticmethod
    def encoder_weights(published: Weights) -> Weights:
        """DINOv2 has a position for its class token too, and patches of 14 pixels."""
        weights = renamed(published)
        weights["class_token"] = weights["class_token"] + weights["positions"][:1]
        weights["positions"] = weights["positions"][1:]
        weights["patches.weight"] = patch_matrix(resized_kernel(weights["patches.weight"].float()))
        return weights

    def stages(self) -> list[Stage]:
        network = self.network
        stem = [network.patches, network.positions, network.class_token, network.registers]
        return [stem, *([block] for block in network.blocks)]

    def rate_share(self, stages_above: int) -> float:
        return 0.07 * 0.8**stages_above

    def forward(self, pixels: Tensor, target: Tensor) -> Tensor:
        """The set loss, plus a loss per pixel on the class scores that predict uses, which learns sooner."""
        outputs = torch.func.functional_call(self.network, {"positions": self._crop_positions(pixels)}, (pixels,))
        class_logits, masks = (output.float() for output in outputs)
        with torch.autocast(pixels.device.type, enabled=False):
            truth = soft_targets(target, self.network.config.classes, self.network.stride)
            true_classes = torch.arange(truth.shape[1], device=truth.device).expand(len(truth), -1)
            scores = torch.einsum("bqc,bqhw->bchw", class_logits.softmax(-1)[..., :-1], masks.sigmoid()) + 1e-6
            per_pixel = pixel_loss((scores / scores.sum(1, keepdim=True)).log(), truth, self.loss_weights)
            per_mask = set_loss(class_logits, masks, truth, true_classes, self.loss_weights)
            return per_mask + _PIXEL_LOSS_WEIGHT * per_pixel

    def _crop_positions(self, pixels: Tensor) -> Tensor:
        """A part of the position table rather than a shrunken one, so that a crop keeps predict's scale."""
        grid, side = self.network.config.grid, pixels.shape[1] // PATCH
        random = np.random.default_rng(int(pixels[0, 0].sum()))  # any place will do, if a resumed run repeats it
        top, left = random.integers(grid - side + 1, size=2)
        return self.network.positions.view(grid, grid, -1)[top : top + side, left : left + side].flatten(0, 1)


def resized_kernel(kernel: Tensor) -> Tensor:
    """The 16-pixel kernel that answers an enlarged patch as `kernel` answers the patch (FlexiViT, Beyer et al.)."""
    side = kernel.shape[-1]
    enlarged_pixels = F.interpolate(torch.eye(side * side).view(-1, 1, side, side), PATCH, mode="bicubic").flatten(1)
    return (kernel.flatten(2) @ torch.linalg.pinv(enlarged_pixels).T).unflatten(2, (PATCH, PATCH))
