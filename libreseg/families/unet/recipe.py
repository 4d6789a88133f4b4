"""Training a U-Net, from nothing or from an ImageNet ResNet."""

from typing import Any

from torch import Tensor

from libreseg.families.losses import pixel_loss, soft_targets
from libreseg.families.network import Weights
from libreseg.families.recipe import Recipe, RecipeDefaults, Stage


class UnetRecipe(Recipe):
    head_prefix = "heads"
    zoom = 1.0

    @staticmethod
    def defaults(config: dict[str, Any], imgsz: int, on_cpu: bool, fine_tuning: bool) -> RecipeDefaults:
        return RecipeDefaults(
            batch=4 if on_cpu else 8,
            crop=min(imgsz, 224 if on_cpu else 384),
            lr0=3e-3 if fine_tuning else 8e-3,
            freeze=1 if on_cpu and config["encoder"] != "plain" else 0,
            dice=2.0,
        )

    @staticmethod
    def encoder_weights(published: Weights) -> Weights:
        return {f"encoder.{key}": tensor for key, tensor in published.items() if not key.startswith("fc.")}

    def stages(self) -> list[Stage]:
        encoder = self.network.encoder
        if self.network.config.encoder == "plain":
            return [[], *([level] for level in encoder)]
        return [[encoder.conv1, encoder.bn1], *([encoder[f"layer{number}"]] for number in range(1, 5))]

    def rate_share(self, stages_above: int) -> float:
        return 1.0 if self.network.config.encoder == "plain" else 0.2

    def forward(self, pixels: Tensor, target: Tensor) -> Tensor:
        logits = self.network.logits(pixels)
        truth = soft_targets(target, logits.shape[1], self.network.stride)
        return pixel_loss(logits.contiguous().log_softmax(1), truth, self.loss_weights)
