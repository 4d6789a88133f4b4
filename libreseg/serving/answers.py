"""What a request to /predict may ask for, and the answer."""

import base64
from typing import Annotated, Any, Literal

import numpy as np
from fastapi import Response
from pydantic import BaseModel, ConfigDict, Field

from libreseg.drawing.overlay import region_colors, without_background
from libreseg.formats.images import encode_image
from libreseg.formats.text import to_json
from libreseg.inference.options import Options
from libreseg.labels import Labels
from libreseg.results.result import Result
from libreseg.runs.writers import encode_class_map


class Question(BaseModel):
    model_config = ConfigDict(extra="forbid")

    conf: Annotated[float | None, Field(ge=0, le=1, description="As in predict.")] = None
    classes: Annotated[list[str], Field(description="Names or indices to keep: repeated, or with commas.")] = []
    format: Annotated[
        Literal["json", "overlay", "class_map"],
        Field(description="The segments; a JPEG of the overlay; or a PNG whose values are class indices."),
    ] = "json"
    masks: Annotated[Literal["rle", "polygons"], Field(description="The form of the masks in JSON.")] = "rle"
    picture: Annotated[bool, Field(description="Add the upright image to JSON, as a JPEG in base64.")] = False

    def options(self, labels: Labels) -> Options:
        """A class's own name may have commas in it."""
        typed = [name for text in self.classes for name in ([text] if labels.called(text) else text.split(","))]
        typed = [name for name in typed if name.strip()]
        return Options(conf=self.conf, classes=labels.indices(typed, "classes") if typed else None)

    def answer(self, result: Result) -> Response:
        if self.format == "overlay":
            return Response(encode_image(result.plot(pil=True), "JPEG"), media_type="image/jpeg")
        if self.format == "class_map":
            return Response(encode_class_map(result), media_type="image/png")
        return Response(to_json(self._content(result)), media_type="application/json")

    def _content(self, result: Result) -> dict[str, Any]:
        regions, rows = result.map.regions(), result.summary(masks=self.masks)
        colors = region_colors(np.asarray(result.map), without_background(regions, result.names), result.names)
        segments = [row | {"color": colors.get(region.value)} for row, region in zip(rows, regions, strict=True)]
        height, width = result.orig_shape
        content = {"width": width, "height": height, "segments": segments, "speed": result.speed}
        if self.picture:
            content["picture"] = base64.b64encode(encode_image(result.image, "JPEG")).decode()
        return content
