"""What EoMT's recipes share: starting from DINOv2, and training on crops."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from libreseg.families.eomt.keys import patch_matrix, renamed
from libreseg.families.eomt.network import PATCH, Tokens
from libreseg.families.network import Weights
from libreseg.families.recipe import Recipe, RecipeDefaults, Stage


class EomtRecipe(Recipe):
    head_prefix = "class_head"
    zoom = 1.4  # its patches are coarse, so small images gain from being enlarged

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
        table = [] if network.config.rotary_base else [network.positions]
        stem = [network.patches, *table, network.class_token, network.registers]
        return [stem, *([block] for block in network.blocks)]

    def encode_crop(self, pixels: Tensor) -> Tokens:
        """With a part of the positions rather than shrunken ones, so that a crop keeps predict's scale."""
        spare_patches = self.network.config.grid - pixels.shape[1] // PATCH
        random = np.random.default_rng(int(pixels[0, 0].sum()))  # any place will do, if a resumed run repeats it
        top, left = random.integers(spare_patches + 1, size=2).tolist()
        return self.network.encode(pixels, crop_origin=(top, left))


def for_device(defaults: RecipeDefaults, config: dict[str, Any], on_cpu: bool) -> RecipeDefaults:
    """On a CPU, many cheap steps beat a few thorough ones."""
    if not on_cpu:
        return defaults
    crop = min(defaults.crop, 256 if defaults.crop < 448 else 320)
    return defaults._replace(batch=2, crop=crop, freeze=config["depth"] // 2)


def resized_kernel(kernel: Tensor) -> Tensor:
    """The 16-pixel kernel that answers an enlarged patch as `kernel` answers the patch (FlexiViT, Beyer et al.)."""
    side = kernel.shape[-1]
    enlarged_pixels = F.interpolate(torch.eye(side * side).view(-1, 1, side, side), PATCH, mode="bicubic").flatten(1)
    return (kernel.flatten(2) @ torch.linalg.pinv(enlarged_pixels).T).unflatten(2, (PATCH, PATCH))
