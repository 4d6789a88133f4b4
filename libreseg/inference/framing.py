"""Choosing an image's geometry."""

from dataclasses import dataclass, replace

from PIL import Image

from libreseg.inference.geometry import Geometry
from libreseg.inference.options import Fit
from libreseg.inference.view import TrainedView
from libreseg.sources.frames import Frame


@dataclass(frozen=True)
class Framing:
    side: int
    fit: Fit
    view: TrainedView | None = None
    """Of a model that was trained here."""
    tile: bool | None = None

    def __call__(self, frame: Frame, image: Image.Image) -> Geometry:
        image_hw, view, is_tiled = (image.height, image.width), self.view, self.tile
        if is_tiled is None and view and view.is_unusual(image):
            is_tiled = view.shows_other_area(image)
        zoom = self.side / view.window if view else 1  # for an `imgsz` other than the model's own
        if is_tiled:
            geometry = Geometry.tiled(image_hw, self.side, zoom * view.scale if view else 1, frame.map_hw)
        elif view and view.short_side > view.window:
            geometry = Geometry.tiled(image_hw, self.side, zoom * view.short_side / min(image_hw), frame.map_hw)
        else:
            geometry = Geometry.fitted(image_hw, self.side, self.fit, frame.map_hw)
        return replace(geometry, is_tiled=is_tiled)
