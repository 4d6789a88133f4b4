"""What differs between the families in training: defaults, first weights, learning rates and the loss."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from libreseg.errors import ModelError, UsageError, require_extra
from libreseg.hub.checkpoint import read_tensors
from libreseg.hub.download import fetch
from libreseg.hub.layouts import Weights, patch_matrix, renamed
from libreseg.labels import Labels, folded
from libreseg.networks import build
from libreseg.networks.eomt import PATCH, resampled_positions
from libreseg.training.losses import pixel_loss, set_loss, shares
from libreseg.training.settings import Settings, Start


class Recipe(nn.Module):
    """A network with its loss, as one module for DistributedDataParallel to wrap."""

    head: str
    """Begins the names of the weights that have a row per class."""
    zoom: float
    """The default input size over the images' usual short side."""

    def __init__(self, network: Any, settings: Settings) -> None:
        super().__init__()
        self.network, self.settings = network, settings
        self.class_weights = nn.Buffer(torch.tensor(settings.class_weights or [1.0] * network.config.classes))
        stages = self.stages()
        if settings.freeze >= len(stages):
            raise UsageError(f"freeze={settings.freeze}: this model's encoder has {len(stages) - 1} stages.")
        self._frozen = [part for stage in stages[: settings.freeze + 1] for part in stage] if settings.freeze else []
        for part in self._frozen:
            part.requires_grad_(False)

    @staticmethod
    def defaults(start: Start, imgsz: int) -> dict[str, Any]:
        """`batch`, `crop`, `lr0`, `freeze`, and any other setting that the family changes."""
        raise NotImplementedError

    @classmethod
    def config(cls, start: Start, classes: int, imgsz: int) -> dict[str, Any]:
        return start.checkpoint.config | {"classes": classes}

    @staticmethod
    def adapted(weights: Weights, config: dict[str, Any], published: bool) -> Weights:
        """A published encoder's weights, or a whole model's, under our names and at this config's size."""
        raise NotImplementedError

    def stages(self) -> list[list[Any]]:
        """The encoder's modules and parameters from the input on: the stem, then what `freeze` counts."""
        raise NotImplementedError

    def rate(self, stage: int, stages: int) -> float:
        """An encoder stage's learning rate, as a share of `lr0`."""
        raise NotImplementedError

    @classmethod
    def fresh(cls, start: Start, labels: Labels, settings: Settings) -> "Recipe":
        """Every weight that the start has is kept, and of its head, the rows of classes that keep their names."""
        config, old = cls.config(start, len(labels), settings.imgsz), start.checkpoint
        network = build(old.family, config)
        weights, known = network.state_dict(), {}
        if old.labels:
            known = cls.adapted(dict(old.weights), config, published=False)
            rows = {folded(name): row for row, name in enumerate((*old.labels.names, "\0no object"))}
            for key in [key for key in known if key.startswith(cls.head)]:
                trained = known.pop(key)
                for row, name in enumerate((*labels.names, "\0no object")[: len(weights[key])]):
                    if folded(name) in rows:
                        weights[key][row] = trained[rows[folded(name)]]
        elif start.card and start.card.repo:
            known = cls.adapted(read_tensors(fetch(start.card.repo, start.card.revision))[0], config, published=True)
        if stray := known.keys() - weights.keys():
            raise ModelError(f"The first weights of {start.name} do not fit it: {sorted(stray)[:3]}.")
        network.load_state_dict(weights | known)
        return cls(network, settings)

    def parameter_groups(self) -> list[dict[str, Any]]:
        """By rate, and by whether weight decay applies: only to the matrices and kernels of layers."""
        stages, rates = self.stages(), dict[Tensor, float]()
        for index, stage in enumerate(stages):
            for part in stage:
                parameters = part.parameters() if isinstance(part, nn.Module) else [part]
                rates |= dict.fromkeys(parameters, self.rate(index, len(stages)))
        groups: dict[tuple[float, bool], list[Tensor]] = {}
        for name, parameter in self.network.named_parameters():
            if parameter.requires_grad:
                decays = parameter.ndim > 1 and name.endswith(".weight")
                groups.setdefault((rates.get(parameter, 1.0), decays), []).append(parameter)
        return [
            {"params": group, "share": rate, "weight_decay": 0.05 * decays} for (rate, decays), group in groups.items()
        ]

    def train(self, mode: bool = True) -> "Recipe":
        super().train(mode)
        for part in self._frozen:
            if isinstance(part, nn.Module):
                part.eval()  # or batch norm's statistics would still move
        return self


class UnetRecipe(Recipe):
    head = "heads"
    zoom = 1.0

    @staticmethod
    def defaults(start: Start, imgsz: int) -> dict[str, Any]:
        on_cpu, plain = start.device.type == "cpu", start.checkpoint.config["encoder"] == "plain"
        crop = min(imgsz, 224 if on_cpu else 384)
        rates = {"lr0": 3e-3 if start.checkpoint.labels else 8e-3, "dice": 2.0}
        return {"batch": 4 if on_cpu else 8, "crop": crop, "freeze": int(on_cpu and not plain)} | rates

    @staticmethod
    def adapted(weights: Weights, config: dict[str, Any], published: bool) -> Weights:
        return {f"encoder.{k}": v for k, v in weights.items() if not k.startswith("fc.")} if published else weights

    def stages(self) -> list[list[Any]]:
        encoder = self.network.encoder
        if self.network.config.encoder == "plain":
            return [[], *([level] for level in encoder)]
        return [[encoder.conv1, encoder.bn1], *([encoder[f"layer{number}"]] for number in range(1, 5))]

    def rate(self, stage: int, stages: int) -> float:
        return 1.0 if self.network.config.encoder == "plain" else 0.2

    def forward(self, pixels: Tensor, target: Tensor) -> Tensor:
        logits, settings = self.network.logits(pixels), self.settings
        truth = shares(target, logits.shape[1], self.network.stride)
        return pixel_loss(logits.contiguous().log_softmax(1), truth, settings.ce, settings.dice, self.class_weights)


class EomtRecipe(Recipe):
    head = "class_head"
    zoom = 1.4  # its patches are coarse, so small images gain from being enlarged

    @staticmethod
    def defaults(start: Start, imgsz: int) -> dict[str, Any]:
        require_extra("scipy.optimize", "train")
        rates = {"lr0": 5e-4 if start.checkpoint.labels else 1.5e-3}
        if start.device.type == "cpu":  # many cheap steps beat a few thorough ones
            return {"batch": 2, "crop": min(imgsz, 320), "freeze": start.checkpoint.config["depth"] // 2} | rates
        return {"batch": 8, "crop": imgsz, "freeze": 0} | rates

    @classmethod
    def config(cls, start: Start, classes: int, imgsz: int) -> dict[str, Any]:
        queries = min(100, max(32, 2 * classes))
        return {"queries": queries} | super().config(start, classes, imgsz) | {"grid": imgsz // PATCH}

    @staticmethod
    def adapted(weights: Weights, config: dict[str, Any], published: bool) -> Weights:
        if published:  # DINOv2 has a position for its class token too, and patches of 14 pixels
            weights = renamed(weights)
            weights["class_token"] = weights["class_token"] + weights["positions"][:1]
            weights["positions"] = weights["positions"][1:]
            weights["patches.weight"] = patch_matrix(_resized_kernel(weights["patches.weight"].float()))
        return weights | {"positions": resampled_positions(weights["positions"].float(), config["grid"])}

    def stages(self) -> list[list[Any]]:
        network = self.network
        stem = [network.patches, network.positions, network.class_token, network.registers]
        return [stem, *([block] for block in network.blocks)]

    def rate(self, stage: int, stages: int) -> float:
        return 0.07 * 0.8 ** (stages - 1 - stage)

    def forward(self, pixels: Tensor, target: Tensor) -> Tensor:
        """The set loss, plus a loss per pixel on the class scores that predict uses, which learns sooner.

        A crop takes a part of the position table rather than a shrunken one, so that it keeps predict's scale.
        """
        grid, cells = self.network.config.grid, pixels.shape[1] // PATCH
        place = np.random.default_rng(int(pixels[0, 0].sum()))  # any place will do, as long as a resumed run repeats it
        top, left = place.integers(grid - cells + 1, size=2)
        positions = self.network.positions.view(grid, grid, -1)[top : top + cells, left : left + cells].flatten(0, 1)
        outputs = torch.func.functional_call(self.network, {"positions": positions}, (pixels,))
        class_logits, masks = (output.float() for output in outputs)
        weights = (self.settings.ce, self.settings.dice, self.class_weights)
        with torch.autocast(pixels.device.type, enabled=False):
            truth = shares(target, self.network.config.classes, self.network.stride)
            labels = torch.arange(truth.shape[1], device=truth.device).expand(len(truth), -1)
            scores = torch.einsum("bqc,bqhw->bchw", class_logits.softmax(-1)[..., :-1], masks.sigmoid()) + 1e-6
            per_pixel = pixel_loss((scores / scores.sum(1, keepdim=True)).log(), truth, *weights)
            return set_loss(class_logits, masks, truth, labels, *weights) + 2 * per_pixel


def _resized_kernel(kernel: Tensor) -> Tensor:
    """The 16-pixel kernel that answers an enlarged patch as `kernel` answers the patch (FlexiViT, Beyer et al.)."""
    side = kernel.shape[-1]
    basis = F.interpolate(torch.eye(side * side).view(-1, 1, side, side), PATCH, mode="bicubic").flatten(1)
    return (kernel.flatten(2) @ torch.linalg.pinv(basis).T).unflatten(2, (PATCH, PATCH))


RECIPES: dict[str, type[Recipe]] = {"unet": UnetRecipe, "eomt": EomtRecipe}
