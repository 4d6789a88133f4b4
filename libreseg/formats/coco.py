"""The COCO panoptic format: a JSON file, and a PNG per image in which id = R + 256 G + 65536 B."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from libreseg.errors import DataError
from libreseg.formats.images import encode_image, open_file
from libreseg.formats.pixels import paste_into
from libreseg.formats.text import parse_flag, parse_int, parse_name, read_json, to_json
from libreseg.labels import Labels


@dataclass(frozen=True)
class Annotation:
    """One image's labels."""

    image_id: Any
    png: Path
    segments: list[dict[str, Any]]
    """Each with `id`, `category_id` as the file gives it, and in a file that was read, `iscrowd`."""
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
        self.path = path
        self.folder = folder or path.with_suffix("")
        content = read_json(path)
        if isinstance(content, list):
            content = {"annotations": content}
        try:
            self.labels = read_categories(content.get("categories") or [])
            images = images_by_id(content)
            self.annotations = self._read_annotations(content["annotations"], images)
        except (KeyError, TypeError, AttributeError) as error:
            cause = f"an entry lacks {error}" if isinstance(error, KeyError) else "an entry has the wrong type"
            raise DataError(f"{path} is not COCO panoptic JSON: {cause}. An instances file will not do.") from error
        except ValueError as error:
            raise DataError(f"{path}: {error}.") from error
        self.unannotated = len(images.keys() - self.annotations.keys())
        """How many entries of `images` have no annotation."""
        if not self.folder.is_dir():
            raise DataError(f"The PNG folder of {path} is not at {self.folder}. Move it there, or say where it is.")

    def _read_annotations(self, entries: list[dict[str, Any]], images: dict[str, Any]) -> dict[str, Annotation]:
        annotations = {}
        for entry in entries:
            key = str(entry["image_id"])
            segments = _read_segments(entry, self.labels)
            if key in annotations:
                raise ValueError(f"image {entry['image_id']!r} has two annotation entries")
            png = self.folder / entry["file_name"].replace("\\", "/")
            annotations[key] = Annotation(entry["image_id"], png, segments, images.get(key))
        return annotations


def images_by_id(content: Mapping[str, Any]) -> dict[str, Any]:
    """The entries of `images`, by their ids as text. Raises ValueError."""
    entries = content.get("images") or []
    images = {str(image["id"]): image for image in entries}
    if len(images) < len(entries):
        raise ValueError("two entries of `images` share an id")
    return images


def read_categories(categories: list[dict[str, Any]]) -> Labels:
    """The classes in the order of their ids. Raises ValueError."""
    categories = sorted(categories, key=lambda category: parse_int(category["id"]))
    ids = tuple(parse_int(category["id"]) for category in categories)
    if len(set(ids)) < len(ids):
        raise ValueError("two categories share an id")
    things = tuple(index for index, category in enumerate(categories) if parse_flag(category.get("isthing")))
    names = tuple(parse_name(category["name"]) for category in categories)
    return Labels(names, things, ids)


def _read_segments(entry: Mapping[str, Any], labels: Labels) -> list[dict[str, Any]]:
    segments: dict[int, dict[str, Any]] = {}
    for listed in entry["segments_info"]:
        id, category = parse_int(listed["id"]), parse_int(listed["category_id"])
        if id == 0:  # void
            continue
        which = f"segment {id} of image {entry['image_id']!r}"
        if labels.ids and category not in labels.ids:
            raise ValueError(f"{which} has category {category}, which is not listed")
        segments.setdefault(id, {"id": id, "category_id": category, "iscrowd": parse_flag(listed.get("iscrowd"))})
        if segments[id]["category_id"] != category:
            raise ValueError(f"{which} is listed with two categories")
    return list(segments.values())


def read_ids(path: Path) -> np.ndarray:
    """Segment ids, int32 (H, W)."""
    with open_file(path) as opened:
        image = opened.upright()
        if image.mode == "L" or image.mode.startswith("I"):
            return np.asarray(image).astype(np.int32)
        ids = np.empty((image.height, image.width), "<i4")
        paste_into(ids, image if image.mode in ("RGB", "RGBA") else image.convert("RGB"))
    ids &= 0xFFFFFF
    return ids


def encode_ids(ids: np.ndarray) -> bytes:
    """Segment ids (H, W) as a PNG."""
    height, width = ids.shape
    picture = Image.frombytes("RGB", (width, height), np.ascontiguousarray(ids, "<i4").data, "raw", "RGBX")
    return encode_image(picture, "PNG")


def coco_segments(segments: Iterable[Mapping[str, Any]], labels: Labels) -> list[dict[str, Any]]:
    """A `segments_info` list, from segments whose categories index `labels`."""
    return [
        {key: segment[key] for key in ("id", "area", "bbox", "score", "instance") if key in segment}
        | {"category_id": labels.category_id(segment["category_id"]), "iscrowd": 0}
        for segment in segments
    ]


def encode_panoptic_json(annotations: Sequence[Annotation], labels: Labels) -> bytes:
    """The JSON file. Each annotation's `png` is relative to the PNG folder."""
    content = {
        "images": [annotation.image for annotation in annotations],
        "annotations": [
            {"image_id": one.image_id, "file_name": one.png.as_posix(), "segments_info": one.segments}
            for one in annotations
        ],
        "categories": [
            {"id": labels.category_id(index), "name": name, "isthing": int(labels.is_thing(index))}
            for index, name in enumerate(labels.names)
        ],
    }
    return to_json(content).encode()


def image_ids(file_names: Sequence[str]) -> list[int]:
    """The names' own numbers where all are distinct numbers, as in COCO; else a count from 1."""
    stems = [Path(name).stem for name in file_names]
    if all(stem.isdecimal() and len(stem) < 19 for stem in stems):  # within 64 bits
        numbers = [int(stem) for stem in stems]
        if len(set(numbers)) == len(numbers):
            return numbers
    return list(range(1, len(stems) + 1))
