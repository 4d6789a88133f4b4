"""Working out the YAML of a folder that a labelling tool exported."""

import itertools
import os
from pathlib import Path, PurePosixPath
from typing import Any

from libreseg.data.names import sounds_like_labels, sounds_secondary, split_named_in
from libreseg.data.pairing import LabelFinder
from libreseg.errors import DataError, preview
from libreseg.formats.coco_instances import is_panoptic_json
from libreseg.formats.text import read_json
from libreseg.sources.paths import files_in, images_in

Fields = dict[str, Any]

_MOST_JSON_FILES = 24
_EXAMPLE = """train: images/train
val: images/val              # without it, a part of train is held out
names: [background, crack]
labels: masks                # the folder of masks, YOLO text or LabelMe JSON; or for COCO:
# annotations: {train: train.json, val: val.json}"""


def discover(root: Path, json_file: Path | None = None) -> Fields:
    """The fields that the folder's YAML would have. With `json_file`, those labels are the ones to use."""
    images = list(images_in(root))
    if not images:
        raise _unclear(root, "it holds no images")
    coco_files = [json_file] if json_file else _coco_files(root, images)
    fields = _coco_fields(root, coco_files, images) or _split_files(root) or _labelled_folders(root, images)
    if not fields:
        raise _unclear(root, "no masks, YOLO text, LabelMe JSON or COCO JSON pair with its images")
    return fields


def discover_around(json_file: Path) -> tuple[Path, Fields]:
    """The root and the fields for a COCO file, whose images lie under its folder or under the one above."""
    try:
        return json_file.parent, discover(json_file.parent, json_file)
    except DataError:
        return json_file.parent.parent, discover(json_file.parent.parent, json_file)


def _unclear(root: Path, cause: str) -> DataError:
    return DataError(f"Cannot tell how {root} is laid out: {cause}. Write a data.yaml in it, like this:\n\n{_EXAMPLE}")


def _coco_files(root: Path, images: list[Path]) -> list[Path]:
    """Those with instances; failing that, the panoptic ones."""
    stems = {image.stem for image in images}  # LabelMe's files are named as their images
    candidates = (path for path in files_in(root, ".json") if path.stem not in stems)
    files = [path for path in itertools.islice(candidates, _MOST_JSON_FILES) if _is_coco(path)]
    instances = [path for path in files if not is_panoptic_json(path)]
    return [path for path in instances if "instances" in path.name] or instances or files


def _is_coco(path: Path) -> bool:
    content = path.read_bytes().replace(b"\0", b"")
    return all(key in content for key in (b'"images"', b'"annotations"', b'"categories"'))


def _coco_fields(root: Path, files: list[Path], images: list[Path]) -> Fields:
    fields: Fields = {}
    for file in files:
        split = split_named_in(_relative(file, root)) or "train"
        if split in fields:
            raise _unclear(
                root, f"the {split} labels could be any of {preview(_relative(file, root) for file in files)}"
            )
        fields[split] = _relative(_image_folder(file, split, root, images), root)
        fields.setdefault("annotations", {})[split] = _relative(file, root)
    return fields


def _image_folder(json_file: Path, split: str, root: Path, images: list[Path]) -> Path:
    """Where the first of the file's images lies."""
    try:
        name = PurePosixPath(read_json(json_file)["images"][0]["file_name"].replace("\\", "/"))
    except (LookupError, TypeError, AttributeError) as error:
        raise _unclear(root, f"{json_file.name} lists no images") from error
    if (json_file.parent / name).is_file() and not name.is_absolute() and ".." not in name.parts:
        return json_file.parent
    folders = [image.parent for image in images if image.name == name.name]
    folders = [folder for folder in folders if split_named_in(_relative(folder, root)) == split] or folders
    folders = [folder for folder in folders if not _sounds_derived(folder, root)] or folders
    if len(folders) != 1:
        raise _unclear(root, f"{json_file.name} names the image {name}, and {len(folders)} folders have it")
    depth = len(name.parts) - 1
    return folders[0].parents[depth - 1] if depth and folders[0].parts[-depth:] == name.parts[:-1] else folders[0]


def _split_files(root: Path) -> Fields:
    """Pascal VOC's, which CVAT writes too."""
    files = sorted(root.glob("ImageSets/Segmentation/*.txt"))
    named = {split: _relative(file, root) for file in files if (split := split_named_in(file.stem))}
    return named or ({"train": [_relative(file, root) for file in files]} if files else {})


def _labelled_folders(root: Path, images: list[Path]) -> Fields:
    finder, object_finder = LabelFinder(root), LabelFinder(root, for_objects=True)
    images_by_folder: dict[Path, list[Path]] = {}
    for image in images:
        images_by_folder.setdefault(image.parent, []).append(image)
    pairings = {
        folder: pairing
        for folder, own in images_by_folder.items()
        if (pairing := finder.nearby(own) or object_finder.nearby(own))
    }
    fields: Fields = {}
    owner_of_label: dict[Path, str] = {}
    originals = [
        folder for folder in pairings if not _sounds_derived(folder, root) or finder.has_photos_with_json(folder)
    ]
    for folder in originals or pairings:
        name = _relative(folder, root)
        for label in pairings[folder].label_of.values():
            if (owner := owner_of_label.setdefault(label, name)) != name:
                raise _unclear(root, f"the image of {_relative(label, root)} could be in {owner} or in {name}")
        fields.setdefault(split_named_in(name) or "train", []).append(name)
    return {split: names if len(names) > 1 else names[0] for split, names in fields.items()}


def _sounds_derived(folder: Path, root: Path) -> bool:
    return any(sounds_like_labels(name) or sounds_secondary(name) for name in folder.relative_to(root).parts)


def _relative(path: Path, root: Path) -> str:
    return Path(os.path.relpath(path, root)).as_posix()
