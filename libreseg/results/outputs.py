"""The files that predict writes for one frame."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from libreseg.arrays import as_numpy
from libreseg.data.coco import annotation, ids_picture
from libreseg.labels import Labels
from libreseg.results.colors import class_color
from libreseg.results.result import Result, save_picture
from libreseg.sources.listing import Frame

PANOPTIC = "panoptic"
_JPEG_SIDE = 65500


@dataclass(frozen=True)
class Outputs:
    """Holds no state, so any thread or machine can write with it."""

    folder: Path
    labels: Labels
    overlays: bool
    masks: bool
    coco: bool

    def write(self, frame: Frame, result: Result) -> tuple[dict[str, Any] | None, Image.Image | None]:
        """Returns the frame's COCO annotation if wanted, and a video's overlay, which the caller encodes in order."""
        key = frame.item.key
        name, entry, picture = f"{key}.mp4/{frame.index:06d}.png" if frame.clip else f"{key}.png", None, None
        if self.masks:
            save_picture(mask_picture(as_numpy(result.class_map().data), self.labels), self.folder / "masks" / name)
        if self.coco and result.panoptic:
            save_picture(ids_picture(as_numpy(result.panoptic.data)), self.folder / PANOPTIC / name)
            height, width = result.orig_shape
            entry = annotation(name, result.panoptic.segments_info, self.labels) | {"height": height, "width": width}
        if self.overlays and frame.clip:
            result.saved_path, picture = self.folder / f"{key}.mp4", result.plot(pil=True)
        elif self.overlays:
            result.saved_path = self.folder / f"{key}.{'jpg' if max(result.orig_shape) <= _JPEG_SIDE else 'tif'}"
            save_picture(result.plot(pil=True), result.saved_path)
        return entry, picture


def mask_picture(classes: np.ndarray, labels: Labels) -> Image.Image:
    """A picture whose values are class indices: with a palette, or 16-bit above 255 classes."""
    if len(labels) > 255:
        return Image.fromarray(classes.astype(np.uint16))
    picture = Image.fromarray(classes.astype(np.uint8))
    colors = [channel for index, name in enumerate(labels.names) for channel in class_color(index, name)]
    picture.putpalette(colors + [0] * (768 - len(colors)))
    return picture
