"""U-Net (Ronneberger et al., 2015): an encoder, and a decoder that takes in each of its resolutions again."""

from dataclasses import dataclass
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from libreseg.errors import require_extra
from libreseg.networks.layers import Network, normalised

# encoder: the decoder's widths from fine to coarse, and the finest one's stride
_DECODERS = {
    "plain": ((8, 16, 32, 64), 1),
    "resnet18": ((16, 48, 96, 128), 2),
    "resnet50": ((32, 64, 128, 256), 2),
}
_PLAIN_WIDTHS = (8, 16, 32, 64, 128)


@dataclass(frozen=True)
class UnetConfig:
    classes: int
    encoder: str


def _conv(inputs: int, outputs: int, kernel: int = 3) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class PlainEncoder(nn.ModuleList):
    """The classic one: two convolutions at each resolution, with max pooling between."""

    def __init__(self) -> None:
        super().__init__(nn.Sequential(_conv(a, b), _conv(b, b)) for a, b in pairwise((3, *_PLAIN_WIDTHS)))

    def forward(self, x: Tensor) -> list[Tensor]:
        features: list[Tensor] = []
        for level in self:
            features.append(level(F.max_pool2d(features[-1], 2) if features else x))
        return features


class Up(nn.Module):
    """Narrows both inputs before it joins them, so that the 3x3 convolutions are cheap."""

    def __init__(self, coarse: int, skip: int, width: int) -> None:
        super().__init__()
        self.coarse, self.skip = _conv(coarse, width, 1), _conv(skip, width, 1) if skip > width else nn.Identity()
        self.join = _conv(width + min(skip, width), width)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        x = F.interpolate(self.coarse(x), skip.shape[2:], mode="bilinear")
        return self.join(torch.cat([x.to(skip.dtype), self.skip(skip)], 1))


class Unet(Network):
    def __init__(self, config: UnetConfig) -> None:
        super().__init__()
        self.config = config
        widths, self.stride = _DECODERS[config.encoder]  # also keeps a file from naming anything else to timm
        if config.encoder == "plain":
            self.encoder, skips = PlainEncoder(), _PLAIN_WIDTHS
        else:
            self.encoder = require_extra("timm", "train").create_model(config.encoder, features_only=True)
            skips = self.encoder.feature_info.channels()  # type: ignore[operator, union-attr]
        self.decoder = nn.ModuleList(map(Up, (*widths[1:], skips[-1]), skips, widths))
        self.heads = nn.ModuleList(nn.Conv2d(width, config.classes, 1) for width in widths)

    def logits(self, pixels: Tensor) -> Tensor:
        """float32 (B, C, S / stride, S / stride). Each resolution refines the coarser one's, which learns sooner."""
        *skips, x = self.encoder(normalised(pixels).permute(0, 3, 1, 2).to(next(self.parameters()).dtype))
        logits = None
        for up, skip, head in reversed(list(zip(self.decoder, skips, self.heads, strict=True))):
            x = up(x, skip)
            own = head(x).float()
            logits = own if logits is None else own + F.interpolate(logits, x.shape[2:], mode="bilinear")
        assert logits is not None
        return logits

    def forward(
        self, pixels: Tensor, content: tuple[int, int] | None = None, conf: float | None = None
    ) -> tuple[Tensor, Tensor]:
        """Query c is certain of class c, and its mask's probability is the softmax's: so one decoder serves all."""
        masks = self.logits(pixels).contiguous().softmax(1).logit(1e-6)
        certain = 50 * torch.eye(self.config.classes, self.config.classes + 1, device=masks.device)
        return certain.expand(masks.shape[0], -1, -1), masks
