"""COCO's instances JSON: polygons and run-length masks for many images in one file."""

from pathlib import Path
from typing import Any, NamedTuple

from libreseg.files import open_regular
from libreseg.formats.coco import images_by_id, read_categories
from libreseg.formats.instances import Annotations, Instance, polygon_patch
from libreseg.formats.patches import Patch
from libreseg.formats.pixels import check_size
from libreseg.formats.rle import decode_rle
from libreseg.formats.text import parse_flag, parse_int, parsing, read_json

_FORMAT = "COCO instances JSON"
_SNIFFED_BYTES = 2**24


class CocoImage(NamedTuple):
    id: Any
    file_name: str
    hw: tuple[int, int] | None
    objects: list[dict[str, Any]]
    """Entries of `annotations`, each with its category's `name` added."""


class InstancesFile(NamedTuple):
    category_ids: dict[str, int]
    """By class name, in order."""
    images: list[CocoImage]


def is_panoptic_json(path: Path) -> bool:
    """Without parsing what may be hundreds of megabytes."""
    with parsing(path, _FORMAT), open_regular(path) as file:
        earlier = b""
        while chunk := file.read(_SNIFFED_BYTES):
            text = (earlier + chunk).replace(b"\0", b"")  # which UTF-16 has between the letters
            if b'"segments_info"' in text or b'"segmentation"' in text:
                return b'"segments_info"' in text
            earlier = chunk[-64:]
    return False


def is_results_json(path: Path) -> bool:
    """Whether it is a list of detections, rather than a file with sections or a list of panoptic annotations."""
    if not path.is_file():
        return False
    with parsing(path, _FORMAT), open_regular(path) as file:
        start = file.read(256).translate(None, b"\0\xef\xbb\xbf\xfe\xff").lstrip()
    return start.startswith(b"[") and not is_panoptic_json(path)


def read_instances_file(path: Path) -> InstancesFile:
    content = read_json(path)
    with parsing(path, _FORMAT):
        categories = read_categories(content["categories"])
        name_of_id = dict(zip(categories.ids or (), categories.names, strict=True))
        images = {id: _image(entry) for id, entry in images_by_id(content).items()}
        for entry in content["annotations"]:
            category, image = parse_int(entry["category_id"]), str(entry["image_id"])
            if category not in name_of_id or image not in images:
                raise ValueError(f"annotation {entry.get('id')!r} has a category_id or an image_id that is not listed")
            images[image].objects.append(entry | {"name": name_of_id[category]})
        objects = [entry for image in images.values() for entry in image.objects]
        if objects and not any(entry.get("segmentation") for entry in objects):
            raise ValueError("it has only boxes. Export the polygons or masks")
        # Roboflow lists the classes' common parent as one more category.
        parents = {
            entry.get("supercategory") for entry in content["categories"] if entry.get("supercategory") != entry["name"]
        }
        used = {entry["name"] for entry in objects}
        category_ids = {name: id for id, name in name_of_id.items() if name in used or name not in parents}
    return InstancesFile(category_ids, list(images.values()))


def read_objects(path: Path, image: CocoImage, hw: tuple[int, int]) -> Annotations:
    """`hw` is for an entry that does not state its size."""
    hw = image.hw or hw
    check_size(hw[::-1], f"{image.file_name} in {path}")
    with parsing(f"{path}, image {image.file_name}", _FORMAT):
        return Annotations(hw, [read_object(entry, entry["name"], hw) for entry in image.objects])


def read_object(entry: dict[str, Any], label: str | int, hw: tuple[int, int]) -> Instance:
    """An entry of `annotations`, or of a results file. Raises ValueError or KeyError."""
    x, y, width, height = map(float, entry.get("bbox") or (0, 0, 0, 0))
    return Instance(
        label,
        _parts(entry, hw),
        parse_flag(entry.get("iscrowd")),
        stated_area=float(entry.get("area") or 0) or None,
        stated_box=(x, y, width, height) if width and height else None,
    )


def _image(entry: dict[str, Any]) -> CocoImage:
    hw = (parse_int(entry["height"]), parse_int(entry["width"])) if entry.get("height") and entry.get("width") else None
    return CocoImage(entry["id"], str(entry["file_name"]).replace("\\", "/"), hw, [])


def _parts(entry: dict[str, Any], hw: tuple[int, int]) -> list[Patch]:
    segmentation = entry.get("segmentation")
    if isinstance(segmentation, dict):
        if tuple(segmentation["size"]) != hw:
            raise ValueError(f"a run-length mask has the size {segmentation['size']}, not the image's")
        return [decode_rle(segmentation)]
    if not segmentation:  # a rectangle among polygons
        x, y, width, height = entry["bbox"]
        segmentation = [[x, y, x + width, y, x + width, y + height, x, y + height]]
    polygons = segmentation if isinstance(segmentation[0], list) else [segmentation]
    return [polygon_patch(points, hw) for points in polygons if points]
