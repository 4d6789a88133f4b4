"""A part of a picture on a clear ground."""

import math

import numpy as np
from PIL import Image, ImageFilter

from libreseg.formats.patches import Patch

_SIDE_PER_BLUR = 700


def cut_out(image: Image.Image, patch: Patch, smooth: bool) -> Image.Image:
    """RGBA, of the patch's size. Clear pixels keep nothing of the photo, and smoothing takes in none from outside."""
    alpha = _faded(patch, image) if smooth else Image.fromarray(patch.mask).convert("L")
    piece = Image.new("RGBA", alpha.size)
    piece.paste(image, (-patch.left, -patch.top))
    piece.putalpha(alpha)
    return Image.composite(piece, Image.new("RGBA", alpha.size), alpha.point(lambda level: 255 * bool(level)))


def _faded(patch: Patch, image: Image.Image) -> Image.Image:
    """The mask, fading in from its edge. It stays solid where the picture itself ends."""
    radius = max(1, math.sqrt(image.width * image.height) / _SIDE_PER_BLUR)
    margin = math.ceil(3 * radius)
    top, left = min(margin, patch.top), min(margin, patch.left)
    margins = (top, min(margin, image.height - patch.bottom)), (left, min(margin, image.width - patch.right))
    blurred = Image.fromarray(np.pad(patch.mask, margins)).convert("L").filter(ImageFilter.GaussianBlur(radius))
    height, width = patch.mask.shape
    faded = blurred.crop((left, top, left + width, top + height)).point(lambda level: max(0, 3 * level // 2 - 127))
    return Image.fromarray(np.asarray(faded) * patch.mask)
