"""Finding the label files of a folder of images: masks, YOLO text or LabelMe JSON."""

import os
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from libreseg.data.names import may_share_a_split, sounds_like_labels, sounds_like_objects, sounds_secondary
from libreseg.data.stems import pair_by_stem, shared_start
from libreseg.errors import DataError, preview
from libreseg.formats.masks import MASK_SUFFIXES
from libreseg.formats.yolo import is_yolo_text

Kind = Literal["masks", "yolo", "labelme", "coco"]

_SUFFIXES: dict[Kind, tuple[str, ...]] = {"masks": MASK_SUFFIXES, "labelme": (".json",), "yolo": (".txt",)}
_USUAL_FOLDERS = ("masks", "labels")


class Pairing(NamedTuple):
    kind: Kind
    folder: Path
    label_of: dict[Path, Path]


class LabelFinder:
    """Serves one search, and lists each folder only once."""

    def __init__(self, root: Path, mask_suffix: str | None = None, for_objects: bool = False) -> None:
        """`for_objects` prefers the labels that tell objects apart, where there are class masks too."""
        self._root, self._mask_suffix, self._for_objects = root, mask_suffix, for_objects
        self._entries = cache(_entries)

    def in_folder(self, images: Sequence[Path], folder: Path, only: Kind | None = None) -> Pairing | None:
        """The labels that `folder` has for images that all lie in one folder."""
        for kind, suffixes in _SUFFIXES.items():
            if only not in (None, kind):
                continue
            files = [path for path in self._entries(folder) if path.suffix.lower() in suffixes]
            files.sort(key=lambda path: suffixes.index(path.suffix.lower()))
            own_images = images
            if kind == "masks" and folder == images[0].parent:
                files = self._masks_among_images(files)
                own_images = sorted(set(images) - set(files))
            suffix = self._mask_suffix if kind == "masks" else None
            if files and own_images and (label_of := pair_by_stem(own_images, files, suffix)):
                return Pairing(kind, folder, label_of)
        return None

    def nearby(self, images: Sequence[Path]) -> Pairing | None:
        """The labels in a folder whose path differs from the images' in one name, or else among the images."""
        folder = images[0].parent
        if self._for_objects and (own := self.in_folder(images, folder, only="labelme")):
            return own
        for candidates in self._parallel_folders(folder):
            others = {name: path for name, path in candidates.items() if not self.has_photos_with_json(path)}
            found = {name: pairing for name, path in others.items() if (pairing := self.in_folder(images, path))}
            if found:
                return _only(_of_objects(found) if self._for_objects else found, folder)
        return self.in_folder(images, folder)

    def has_photos_with_json(self, folder: Path) -> bool:
        """As a folder that LabelMe has worked in does, whatever its name. Masks beside their JSON are not photos."""
        entries = self._entries(folder)
        json_stems = {path.stem for path in entries if path.suffix.lower() == ".json"}
        photo_suffixes = (".jpg", ".jpeg", ".png") if "labelme" in folder.name.lower() else (".jpg", ".jpeg")
        return any(path.stem in json_stems and path.suffix.lower() in photo_suffixes for path in entries)

    def without_masks(self, images: list[Path], pairing: Pairing) -> list[Path]:
        """Of one folder's images, those that are not the masks of others."""
        if pairing.kind != "masks" or pairing.folder != images[0].parent or not pairing.label_of:
            return images
        candidates = [path for path in self._entries(pairing.folder) if path.suffix.lower() in MASK_SUFFIXES]
        masks = set(self._masks_among_images(candidates))
        return [image for image in images if image not in masks]

    def _parallel_folders(self, folder: Path) -> Iterator[dict[str, Path]]:
        """By their differing names; the nearest first."""
        for ancestor in (folder, *folder.parents):
            if ancestor == self._root:
                break
            if not sounds_like_labels(ancestor.name):
                below = folder.relative_to(ancestor)
                siblings = self._label_folders_in(ancestor.parent)
                yield {
                    sibling.name: sibling / below if (sibling / below).is_dir() else sibling
                    for sibling in siblings
                    if may_share_a_split(ancestor.name, sibling.name)
                }
            if ancestor.name.lower() == "images" and not folder.is_relative_to(self._root):
                break
        yield {child.name: child for child in self._label_folders_in(folder)}

    def _label_folders_in(self, folder: Path) -> list[Path]:
        return [path for path in self._entries(folder) if self._sounds_wanted(path.name) and path.is_dir()]

    def _sounds_wanted(self, name: str) -> bool:
        return sounds_like_labels(name) or (self._for_objects and sounds_like_objects(name))

    def _masks_among_images(self, files: list[Path]) -> list[Path]:
        """Those with a label's word in their name that not all the files have."""
        if self._mask_suffix:
            return [path for path in files if path.stem.endswith(self._mask_suffix)]
        shared = shared_start([path.stem for path in files])
        stems = {path.stem for path in files}
        named = [path for path in files if sounds_like_labels(path.stem.removeprefix(shared))]
        if len(named) < len(files):
            return named
        return [path for path in files if path.stem.rpartition("_")[0] in stems and not path.stem[-1].isdecimal()]


def stated_folder(root: Path, place: Path, image_folder: Path, typed: str) -> Path:
    """An image folder with its last `images` replaced by `typed`; failing that, the same place under `typed`."""
    typed = typed.replace("\\", "/")
    tried = []
    for ancestor in (image_folder, *image_folder.parents):
        if ancestor in root.parents and image_folder.is_relative_to(root):
            break
        if ancestor.name.lower() == "images" and ancestor != root:
            tried.append(ancestor.parent / typed / image_folder.relative_to(ancestor))
            break
    base = place if place.is_dir() and image_folder.is_relative_to(place) else image_folder
    below = image_folder.relative_to(base)
    tried += [root / typed / base.name / below, root / typed / below, base.parent / typed / below]
    folder = next((path for path in tried if path.is_dir()), tried[0])
    return Path(os.path.normpath(folder))


def _of_objects(found: dict[str, Pairing]) -> dict[str, Pairing]:
    return {
        name: pairing
        for name, pairing in _readable(found).items()
        if pairing.kind != "masks" or sounds_like_objects(name)
    } or found


def _readable(found: dict[str, Pairing]) -> dict[str, Pairing]:
    """Without folders of text that is not YOLO's, such as Pascal's descriptions, unless there is nothing else."""
    return {
        name: pairing
        for name, pairing in found.items()
        if pairing.kind != "yolo" or is_yolo_text(next(iter(pairing.label_of.values())))
    } or found


def _only(found: dict[str, Pairing], image_folder: Path) -> Pairing:
    for name in _USUAL_FOLDERS:
        if name in found:
            return found[name]
    found = _readable(found)
    primary = [name for name in found if not sounds_secondary(name)] or list(found)
    if len(primary) > 1:
        raise DataError(
            f"The labels of {image_folder} could be those in any of {preview(primary)}. Choose in a YAML file, "
            f"with `labels: {primary[0]}`."
        )
    return found[primary[0]]


def _entries(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith(".")) if folder.is_dir() else []
