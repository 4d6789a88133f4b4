"""The COCO panoptic format: a JSON file, and a PNG per image in which id = R + 256 G + 65536 B."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from libreseg.data.config import flag, whole
from libreseg.errors import DataError
from libreseg.files import read_json, write_json
from libreseg.labels import Labels
from libreseg.sources.images import opened, paste_into


@dataclass(frozen=True)
class Annotation:
    image_id: Any
    png: Path
    segments: list[dict[str, Any]]
    """Each with `id`, `iscrowd`, and `category_id` as the file gives it."""
    image: dict[str, Any] | None
    """The entry of `images`, if there is one."""

    @property
    def file_name(self) -> str:
        return str((self.image or {}).get("file_name", "")).replace("\\", "/")

    def __str__(self) -> str:
        return f"Image {self.image_id!r} ({self.png})"


class PanopticFile:
    """A checked JSON file. Its PNGs lie in `folder`, by default its own name without the extension."""

    def __init__(self, path: Path, folder: Path | None = None) -> None:
        self.path, self.folder = path, folder or path.with_suffix("")
        content = read_json(path)
        content = {"annotations": content} if isinstance(content, list) else content
        try:
            self.labels = _labels(content.get("categories") or [])
            images = {str(image["id"]): image for image in content.get("images") or []}
            if len(images) < len(content.get("images") or []):
                raise ValueError("two entries of `images` share an id")
            self.annotations: dict[str, Annotation] = {}
            for entry in content["annotations"]:
                key = str(entry["image_id"])
                segments = _segments(entry, self.labels)
                if key in self.annotations:
                    raise ValueError(f"image {entry['image_id']!r} has two annotation entries")
                png = self.folder / entry["file_name"].replace("\\", "/")
                self.annotations[key] = Annotation(entry["image_id"], png, segments, images.get(key))
        except (KeyError, TypeError, AttributeError) as error:
            cause = f"an entry lacks {error}" if isinstance(error, KeyError) else "an entry has the wrong type"
            raise DataError(f"{path} is not COCO panoptic JSON: {cause}. An instances file will not do.") from error
        except ValueError as error:
            raise DataError(f"{path}: {error}.") from error
        self.unannotated = len(images.keys() - self.annotations.keys())
        if not self.folder.is_dir():
            raise DataError(f"The PNG folder of {path} is not at {self.folder}. Move it there, or say where it is.")


def _labels(categories: list[dict[str, Any]]) -> Labels:
    categories = sorted(categories, key=lambda category: whole(category["id"]))
    ids = tuple(whole(category["id"]) for category in categories)
    if len(set(ids)) < len(ids):
        raise ValueError("two categories share an id")
    things = tuple(index for index, category in enumerate(categories) if flag(category.get("isthing")))
    names = tuple(str(category["name"]).strip() for category in categories)
    if "" in names:
        raise ValueError(f"category {ids[names.index('')]} has no name")
    return Labels(names, things, ids)


def _segments(entry: Mapping[str, Any], labels: Labels) -> list[dict[str, Any]]:
    segments: dict[int, dict[str, Any]] = {}
    for listed in entry["segments_info"]:
        id, category = whole(listed["id"]), whole(listed["category_id"])
        if id and labels.ids and category not in labels.ids:
            raise ValueError(
                f"segment {id} of image {entry['image_id']!r} has category {category}, which is not listed"
            )
        segment = {"id": id, "category_id": category, "iscrowd": flag(listed.get("iscrowd"))}
        if id and segments.setdefault(id, segment)["category_id"] != category:
            raise ValueError(f"segment {id} of image {entry['image_id']!r} is listed with two categories")
    return list(segments.values())


def read_ids(path: Path) -> np.ndarray:
    """Segment ids, int32 (H, W)."""
    with opened(path, str(path)) as image:
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode == "L" or image.mode.startswith("I"):
            return np.asarray(image).astype(np.int32)
        ids = np.empty(image.size[::-1], "<i4")
        paste_into(ids, image if image.mode in ("RGB", "RGBA") else image.convert("RGB"))
    ids &= 0xFFFFFF
    return ids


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
