"""What a runtime is: windows in, queries out."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from libreseg.errors import ModelError
from libreseg.families.network import MaskStep
from libreseg.formats.pixels import paste_into


@dataclass(frozen=True)
class Window:
    """One network input: a square of an RGB image, black where it passes the image's right or lower edge."""

    image: Image.Image
    top: int
    left: int
    side: int
    resized_hw: tuple[int, int] | None = None
    """The size in which the square is placed, if `image` has not been resized to that yet."""
    is_mirrored: bool = False
    """Whether its content is turned left for right. The padding stays where it is."""

    @property
    def content_hw(self) -> tuple[int, int]:
        """The height and width that are not padding."""
        height, width = self.resized_hw or (self.image.height, self.image.width)
        return min(self.side, height - self.top), min(self.side, width - self.left)

    def paste_into(self, array: np.ndarray) -> None:
        if not self.resized_hw:
            paste_into(array, self.image, self.top, self.left)
            return
        (height, width), (full_height, full_width) = self.content_hw, self.resized_hw
        left, right = (x * self.image.width / full_width for x in (self.left, self.left + width))
        top, bottom = (y * self.image.height / full_height for y in (self.top, self.top + height))
        paste_into(array, self.image.resize((width, height), Image.Resampling.BILINEAR, (left, top, right, bottom)))


@dataclass(frozen=True)
class Queries:
    """The network's answer for one window."""

    probs: np.ndarray
    """float32 (Q, C): class probabilities, without "no object"."""
    masks: Tensor
    """(Q, h, w) logits on the device, covering at least the window's content. With `last_step`, what that takes."""
    stride: int
    """Window pixels per mask cell."""
    last_step: MaskStep | None = None
    """Only a network that predicts classes, and not objects, has one."""

    def logits_of(self, part: Tensor) -> Tensor:
        """float32 (Q, h, w), for a rectangle of `masks`."""
        part = part.float().contiguous()
        return self.last_step(part) if self.last_step else part


class Runtime(ABC):
    """Runs the forward pass and nothing else. One instance serves any number of threads."""

    passes_ahead = 0
    """How many more passes are worth having under way while one is decoded."""

    @abstractmethod
    def __call__(self, windows: Sequence[Window], least_score: float | None) -> list[Queries]:
        """An answer for each window. Queries with no class likelier than `least_score` may be left out."""

    def default_batch(self, side: int) -> int:
        """How many windows of that side make a good pass just now."""
        return 1

    def release_memory(self) -> None:  # noqa: B027
        """Give back what is only cached, after running out."""

    def decoding(self) -> AbstractContextManager[None]:
        """The context in which to work on the answers."""
        return nullcontext()


def stack_windows(windows: Sequence[Window], pinned: bool = False) -> Tensor:
    """uint8 (B, S, S, 4): RGB and a spare byte, as Pillow lays pixels out."""
    side = windows[0].side
    batch = torch.empty(len(windows), side, side, 4, dtype=torch.uint8, pin_memory=pinned)
    arrays = batch.numpy()
    arrays[:] = 0
    for window, array in zip(windows, arrays, strict=True):
        window.paste_into(array)
        if window.is_mirrored:
            content = array.view(np.uint32)[:, : window.content_hw[1]]
            content[:] = content[:, ::-1]
    return batch


def class_probabilities(class_logits: Tensor, masks: Tensor) -> Tensor:
    """The softmax, but NaN for an image whose masks are not finite: so one download shows a fault in either."""
    return class_logits.softmax(-1) + 0 * masks.sum((2, 3), dtype=torch.float32).sum(1)[:, None, None]


def split_batch(probs: Tensor, masks: Tensor, stride: int, last_step: MaskStep | None = None) -> list[Queries]:
    """Each window's queries, from a batch's `class_probabilities` and mask logits."""
    on_host = probs.cpu().numpy()
    if np.isnan(on_host[..., 0]).any():
        raise ModelError("The network gave NaN. Try precision='fp32'; if that does too, the weights are damaged.")
    return [Queries(own[:, :-1], own_masks, stride, last_step) for own, own_masks in zip(on_host, masks, strict=True)]


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """Only CUDA has copied the array by the time that a non-blocking transfer returns; MPS may read it once freed."""
    return torch.from_numpy(array).to(device, non_blocking=device.type == "cuda")
