"""The COCO panoptic format: a JSON file, and a PNG per image in which id = R + 256 G + 65536 B."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from libreseg.files import write_json
from libreseg.labels import Labels


def ids_picture(ids: np.ndarray) -> Image.Image:
    return Image.frombytes("RGB", ids.shape[::-1], np.ascontiguousarray(ids, "<i4").data, "raw", "RGBX")


def annotation(file_name: str, segments: Iterable[Mapping[str, Any]], labels: Labels) -> dict[str, Any]:
    """An entry of `annotations`, but for its `image_id`, from segments whose categories index `labels`."""
    listed = [
        {key: segment[key] for key in ("id", "area", "bbox", "score") if key in segment}
        | {"category_id": labels.category_id(segment["category_id"]), "iscrowd": 0}
        for segment in segments
    ]
    return {"file_name": file_name, "segments_info": listed}


def write_panoptic_json(path: Path, images: list[Any], annotations: list[Any], labels: Labels) -> None:
    categories = [
        {"id": labels.category_id(index), "name": name, "isthing": int(index in (labels.things or ()))}
        for index, name in enumerate(labels.names)
    ]
    write_json(path, {"images": images, "annotations": annotations, "categories": categories})
