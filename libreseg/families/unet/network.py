"""The U-Net network, in plain torch."""

from itertools import pairwise
from typing import Any, Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from libreseg.errors import require_extra
from libreseg.families.network import Network, NetworkConfig, normalised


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
        dtype = next(self.parameters()).dtype
        *skips, features = self.encoder(normalised(pixels).permute(0, 3, 1, 2).to(dtype))
        logits = None
        for up, skip, head in reversed(list(zip(self.decoder, skips, self.heads, strict=True))):
            features = up(features, skip)
            own = head(features).float()
            logits = own if logits is None else own + F.interpolate(logits, features.shape[2:], mode="bilinear")
        assert logits is not None
        return logits

    def forward(
        self, pixels: Tensor, content_hw: tuple[int, int] | None = None, least_score: float | None = None
    ) -> tuple[Tensor, Tensor]:
        """Query c is certain of class c, and its mask's probability is the softmax's: so one decoder serves all."""
        masks = self.logits(pixels).contiguous().softmax(1).logit(1e-6)
        class_logits = _CERTAIN_LOGIT * torch.eye(self.config.classes, self.config.classes + 1, device=masks.device)
        return class_logits.expand(masks.shape[0], -1, -1), masks

    def pass_bytes(self, side: int, element_bytes: int) -> int:
        cells = (side // self.stride) ** 2
        features = 12 * _DECODERS[self.config.encoder].widths[0] * element_bytes
        class_planes = 4 * self.config.classes * torch.float32.itemsize
        return cells * (features + class_planes) + 3 * self.config.classes**2 * torch.float32.itemsize
