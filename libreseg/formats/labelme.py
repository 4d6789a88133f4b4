"""LabelMe's JSON: a file of shapes for each image, painted as LabelMe itself paints them."""

import base64
import math
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ImageDraw

from libreseg.formats.images import read_image
from libreseg.formats.instances import Annotations, Instance, drawn_patch
from libreseg.formats.patches import Patch
from libreseg.formats.pixels import check_size
from libreseg.formats.text import parse_int, parse_name, parsing, read_json

_FORMAT = "LabelMe JSON"
_LINE_WIDTH = 10
_POINT_RADIUS = 5


def read_labels(path: Path) -> set[str]:
    content = read_json(path)
    with parsing(path, _FORMAT):
        return {parse_name(shape["label"]) for shape in content["shapes"]}


def read_labelme(path: Path, hw: tuple[int, int]) -> Annotations:
    """Shapes of one label and one group_id are one object. `hw` is for a file that does not state its size."""
    content = read_json(path)
    with parsing(path, _FORMAT):
        if content.get("imageHeight") and content.get("imageWidth"):
            hw = (parse_int(content["imageHeight"]), parse_int(content["imageWidth"]))
            check_size(hw[::-1], str(path))
        instances: dict[tuple[str, Any], Instance] = {}
        for position, shape in enumerate(content["shapes"]):
            label = parse_name(shape["label"])
            group = ("alone", position) if shape.get("group_id") is None else shape["group_id"]
            instances.setdefault((label, group), Instance(label, [])).parts.append(_patch(shape, hw))
    return Annotations(hw, list(instances.values()))


def _patch(shape: dict[str, Any], hw: tuple[int, int]) -> Patch:
    kind, points = shape.get("shape_type") or "polygon", shape["points"]
    if kind == "mask":
        return _embedded_mask(shape, hw)
    radius = math.dist(*points) if kind == "circle" else _POINT_RADIUS

    def draw(pen: ImageDraw.ImageDraw, corners: list[tuple[float, float]]) -> None:
        if kind in ("circle", "point", "points"):
            for x, y in corners[:1] if kind == "circle" else corners:
                pen.ellipse((x - radius, y - radius, x + radius, y + radius), 1, 1)
        elif kind == "rectangle":  # dragged from any corner
            pen.rectangle((*np.min(corners, 0), *np.max(corners, 0)), 1, 1)
        elif kind in ("line", "linestrip"):
            pen.line(corners, 1, _LINE_WIDTH)
        elif kind in ("polygon", "oriented_rectangle", "rotation"):
            if len(corners) > 1:
                pen.polygon(corners, 1, 1)
        else:
            raise ValueError(f"the shape type {kind!r} is unknown")

    return drawn_patch(points, hw, max(radius, _LINE_WIDTH), draw)


def _embedded_mask(shape: dict[str, Any], hw: tuple[int, int]) -> Patch:
    """A PNG of the box between its two points."""
    left, top = (int(coordinate) for coordinate in shape["points"][0])
    mask = np.asarray(read_image(base64.b64decode(shape["mask"]), "a shape's mask"))[..., 0] > 0
    mask = mask[max(0, -top) : max(0, hw[0] - top), max(0, -left) : max(0, hw[1] - left)]
    return Patch(max(0, top), max(0, left), mask)
