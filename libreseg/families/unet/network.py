"""The U-Net network, in plain torch."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from libreseg.errors import require_extra
from libreseg.families.network import NO_HINTS, Hints, MaskStep, Network, NetworkConfig, normalised


class _DecoderShape(NamedTuple):
    widths: tuple[int, ...]
    """From fine to coarse."""
    stride: int
    """Of the finest."""


_DECODERS = {
    "plain": _DecoderShape((8, 16, 32, 64), 1),
    "resnet18": _DecoderShape((16, 48, 96, 128), 2),
    "resnet50": _DecoderShape((32, 64, 128, 256), 2),
}
_PLAIN_WIDTHS = (8, 16, 32, 64, 128)
_CERTAIN_LOGIT = 50


class UnetConfig(NetworkConfig, frozen=True):
    encoder: Literal["plain", "resnet18", "resnet50"]
    """A closed list, so that a file cannot name anything else to timm."""


def _conv(inputs: int, outputs: int, kernel: int = 3) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class PlainEncoder(nn.ModuleList):
    """The classic one: two convolutions at each resolution, with max pooling between."""

    def __init__(self) -> None:
        widths = pairwise((3, *_PLAIN_WIDTHS))
        super().__init__(nn.Sequential(_conv(inputs, outputs), _conv(outputs, outputs)) for inputs, outputs in widths)

    def forward(self, image: Tensor) -> list[Tensor]:
        features: list[Tensor] = []
        for level in self:
            features.append(level(F.max_pool2d(features[-1], 2) if features else image))
        return features


class Up(nn.Module):
    """Narrows both inputs before it joins them, so that the 3x3 convolutions are cheap."""

    def __init__(self, coarse_width: int, skip_width: int, width: int) -> None:
        super().__init__()
        self.coarse = _conv(coarse_width, width, 1)
        self.skip = _conv(skip_width, width, 1) if skip_width > width else nn.Identity()
        self.join = _conv(width + min(skip_width, width), width)

    def forward(self, coarse: Tensor, skip: Tensor) -> Tensor:
        enlarged = F.interpolate(self.coarse(coarse), skip.shape[2:], mode="bilinear")
        return self.join(torch.cat([enlarged.to(skip.dtype), self.skip(skip)], 1))


class Unet(Network):
    def __init__(self, config: UnetConfig) -> None:
        super().__init__()
        self.config = config
        widths, self.stride = _DECODERS[config.encoder]
        if config.encoder == "plain":
            self.encoder: Any = PlainEncoder()
            skip_widths = _PLAIN_WIDTHS
        else:
            self.encoder = require_extra("timm", "train").create_model(config.encoder, features_only=True)
            skip_widths = self.encoder.feature_info.channels()
        coarse_widths = (*widths[1:], skip_widths[-1])
        self.decoder = nn.ModuleList(map(Up, coarse_widths, skip_widths, widths))
        self.heads = nn.ModuleList(nn.Conv2d(width, config.classes, 1) for width in widths)

    def logits(self, pixels: Tensor) -> Tensor:
        """float32 (B, C, S / stride, S / stride). Each resolution refines the coarser one's, which learns sooner."""
        levels = zip(reversed(self.heads), self._features(pixels), strict=True)
        logits, *finer = (head(features).float() for head, features in levels)
        for own in finer:
            logits = own + F.interpolate(logits, own.shape[2:], mode="bilinear")
        return logits

    def forward(self, pixels: Tensor, hints: Hints = NO_HINTS) -> tuple[Tensor, Tensor]:
        """Query c is certain of class c, and its mask's probability is the softmax's: so one decoder serves all."""
        if hints.save_memory and self._has_many_classes:
            masks = self._stacked_features(pixels)
        else:
            masks = _softmax_as_mask_logits(self.logits(pixels))
        class_logits = _CERTAIN_LOGIT * torch.eye(self.config.classes, self.config.classes + 1, device=masks.device)
        return class_logits.expand(masks.shape[0], -1, -1), masks

    def last_step(self) -> MaskStep | None:
        """The heads and the enlargement are both linear, so the heads may come last, as one."""
        if not self._has_many_classes:
            return None
        weight = torch.cat([head.get_parameter("weight").float().flatten(1) for head in self.heads], 1)
        bias = torch.stack([head.get_parameter("bias").float() for head in self.heads]).sum(0)

        def step(features: Tensor) -> Tensor:
            scores = torch.addmm(bias[:, None], weight, features.flatten(1))
            return _softmax_as_mask_logits(scores.unflatten(1, features.shape[1:]))

        return step

    def pass_bytes(self, side: int, element_bytes: int, hints: Hints = NO_HINTS) -> int:
        widths, classes = _DECODERS[self.config.encoder].widths, self.config.classes
        planes = min(classes, sum(widths)) if hints.save_memory else classes
        cell_bytes = 12 * widths[0] * element_bytes + 4 * planes * torch.float32.itemsize
        return (side // self.stride) ** 2 * cell_bytes + 3 * classes**2 * torch.float32.itemsize

    def fold_norms(self) -> None:
        """In timm's ResNets as in our own parts, a convolution's norm is the child that follows it."""
        for parent in list(self.modules()):
            for (name, child), (next_name, next_child) in pairwise(list(parent.named_children())):
                if isinstance(child, nn.Conv2d) and isinstance(next_child, nn.BatchNorm2d):
                    setattr(parent, name, nn.utils.fuse_conv_bn_eval(child.float(), next_child.float()))
                    setattr(parent, next_name, nn.Identity())

    @property
    def _has_many_classes(self) -> bool:
        return self.config.classes > sum(_DECODERS[self.config.encoder].widths)

    def _features(self, pixels: Tensor) -> Iterator[Tensor]:
        """The decoder's, from coarse to fine."""
        dtype = next(self.parameters()).dtype
        *skips, features = self.encoder(normalised(pixels).permute(0, 3, 1, 2).to(dtype))
        for up in reversed(self.decoder):
            features = up(features, skips.pop())
            yield features

    def _stacked_features(self, pixels: Tensor) -> Tensor:
        """float32, all at the finest resolution, from fine to coarse."""
        stack, *finer = (features.float() for features in self._features(pixels))
        for own in finer:
            stack = torch.cat([own, F.interpolate(stack, own.shape[2:], mode="bilinear")], 1)
        return stack


def _softmax_as_mask_logits(scores: Tensor) -> Tensor:
    """For (..., C, h, w): those whose sigmoid is the softmax over the classes."""
    return scores.contiguous().softmax(-3).logit(1e-6)
