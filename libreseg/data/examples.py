"""The labelled images of a split, in any of the label formats."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from libreseg.data.config import DatasetConfig
from libreseg.data.pairing import Kind, LabelFinder, Pairing, stated_folder
from libreseg.errors import DataError, preview
from libreseg.formats.coco_instances import CocoImage, is_panoptic_json, read_instances_file
from libreseg.formats.depth import PixelRule
from libreseg.formats.images import count_pages

ALL = "all"
"""As a split: every image of every split."""
HELD_OUT_SHARE = 0.2


class Example(NamedTuple):
    image: Path
    label: Path
    """Where it should be, if it is missing."""
    page: int = 0
    coco: CocoImage | None = None


@dataclass
class Examples:
    kind: Kind = "masks"
    items: list[Example] = field(default_factory=list)
    category_ids: dict[str, int] = field(default_factory=dict)
    """By class name, where the label file lists its classes."""
    notes: list[str] = field(default_factory=list)

    def add(self, other: "Examples") -> None:
        if self.items and other.items and self.kind != other.kind:
            shown = preview([str(self.items[0].label), str(other.items[0].label)])
            raise DataError(
                f"The labels are in two formats, as {shown} show. Choose one with `labels:` in a YAML file."
            )
        self.kind = other.kind if other.items else self.kind
        self.items += other.items
        self.category_ids |= other.category_ids
        self.notes += other.notes


def holds_out_val(config: DatasetConfig) -> bool:
    return config.has_split("train") and not config.has_split("val")


def labelled_splits(config: DatasetConfig) -> list[str]:
    return ["train", "val", *config.splits()[1:]] if holds_out_val(config) else config.splits()


def examples_of_all_splits(config: DatasetConfig, rule: PixelRule) -> Examples:
    examples = Examples()
    for split in config.splits():
        with suppress(DataError):  # a split that is not at hand has no say
            examples.add(stated_examples(config, split, rule))
    return examples


def find_examples(config: DatasetConfig, split: str, rule: PixelRule) -> Examples:
    """Without a val split, a part of train stands for it."""
    if split == ALL:
        examples = Examples()
        for name in config.splits():
            examples.add(stated_examples(config, name, rule))
        return examples
    if not holds_out_val(config) or split not in ("train", "val"):
        return stated_examples(config, split, rule)
    examples = stated_examples(config, "train", rule)
    if len(examples.items) < 2:
        raise DataError(f"{config.file} has no val split, and its one image leaves none to hold out.")
    by_chance = sorted(examples.items, key=_seeded_rank)
    held_out = {example[:3] for example in by_chance[: max(1, round(HELD_OUT_SHARE * len(by_chance)))]}
    if split == "val":
        shown = preview(sorted({image.name for image, _, _ in held_out}), 3)
        examples.notes = [
            f"there is no val split, so {len(held_out)} of {len(by_chance)} images are held out: {shown}."
        ]
    examples.items = [example for example in examples.items if (example[:3] in held_out) == (split == "val")]
    return examples


def stated_examples(config: DatasetConfig, split: str, rule: PixelRule) -> Examples:
    examples = _from_coco(config, split) or _from_files(config, split)
    if not examples.items:
        raise config.fault(split, "it holds no labelled images")
    examples.items = [page for example in examples.items for page in _pages(example, examples.kind, rule)]
    return examples


def _seeded_rank(example: Example) -> bytes:
    """By name, so that the same images are held out wherever the dataset lies, and mostly as it grows."""
    return hashlib.sha256(f"{example.image.name} {example.page}".encode(errors="replace")).digest()


def _from_coco(config: DatasetConfig, split: str) -> Examples | None:
    """A YAML that names masks too, or has them in the usual place, gives its semantic labels by those."""
    places = config.places(split)
    has_masks = config.get("masks_dir") or stated_folder(config.root, places[0], places[0], "masks").is_dir()
    prefers_masks = has_masks and not config.is_discovered and not config.for_objects
    if not config.has("annotations", split) or config.get("labels") or prefers_masks:
        return None
    path = config.locate("annotations", config.get("annotations", split))
    if is_panoptic_json(path):
        return None
    file, index = read_instances_file(path), config.image_index(split)
    entries = file.images
    is_shared = isinstance(config.get("annotations"), str) and len(config.splits()) > 1
    if is_shared or places[0].is_file():  # the split chooses among the file's images
        entries = [entry for entry in entries if index.named_like(entry.file_name)]
    return Examples(
        "coco", [Example(index.find(entry.file_name, path), path, coco=entry) for entry in entries], file.category_ids
    )


def _from_files(config: DatasetConfig, split: str) -> Examples:
    finder = LabelFinder(config.root, config.get("mask_suffix"), config.for_objects)
    images_by_folder: dict[Path, dict[Path, None]] = {}
    place_of: dict[Path, Path] = {}
    for place in config.places(split):
        for image in config.images(place):
            images_by_folder.setdefault(image.parent, {})[image] = None
            place_of.setdefault(image.parent, place)
    pairings = {
        folder: _pair(config, split, place_of[folder], list(images), finder)
        for folder, images in images_by_folder.items()
    }
    label_folders = {
        pairing.folder for folder, pairing in pairings.items() if pairing.label_of and pairing.folder != folder
    }
    found = [pairing for pairing in pairings.values() if pairing.label_of]

    examples = Examples()
    for folder, pairing in pairings.items():
        if folder not in label_folders:
            kind = pairing.kind if pairing.label_of or not found else found[0].kind
            images = finder.without_masks(list(images_by_folder[folder]), pairing)
            examples.add(_examples(images, pairing._replace(kind=kind), config.get("missing_masks")))
    return examples


def _pair(config: DatasetConfig, split: str, place: Path, images: list[Path], finder: LabelFinder) -> Pairing:
    """Where there are no labels, an empty pairing with the folder in which they were expected."""
    labels = config.get("labels", split) if isinstance(config.get("labels"), str | dict) else None
    masks_dir = config.get("masks_dir", split)
    folder = stated_folder(config.root, place, images[0].parent, str(labels or masks_dir or "masks"))
    pairing = finder.in_folder(images, folder, only=None if labels else "masks")
    if config.for_objects and not labels and not masks_dir:
        pairing = finder.nearby(images) or pairing
    elif masks_dir:
        pairing = pairing or finder.in_folder(images, images[0].parent, only="masks")
    elif not labels:
        pairing = pairing or finder.nearby(images)
    return pairing or Pairing("masks", folder, {})


def _examples(images: list[Path], pairing: Pairing, missing_masks: str | None) -> Examples:
    """LabelMe writes no file for an image until it is labelled, so those without one are left out."""
    notes = []
    if pairing.kind == "labelme" and not missing_masks and (unlabelled := len(set(images) - pairing.label_of.keys())):
        images = [image for image in images if image in pairing.label_of]
        notes.append(f"{unlabelled} images have no JSON in {pairing.folder} and are left out.")
    expected_suffix = "_mask.png" if images and pairing.folder == images[0].parent else ".png"
    items = [
        Example(image, pairing.label_of.get(image, pairing.folder / (image.stem + expected_suffix))) for image in images
    ]
    return Examples(pairing.kind, items, notes=notes)


def _pages(example: Example, kind: Kind, rule: PixelRule) -> list[Example]:
    count = count_pages(example.image, rule)
    mask_count = count_pages(example.label, PixelRule()) if kind == "masks" else 1
    if count != mask_count and example.label.exists():
        raise DataError(
            f"{example.image} has {count} pages, but {example.label} has labels for {mask_count}. If the pages are "
            "bands, choose three with `bands:` in the YAML."
        )
    return [example._replace(page=page) for page in range(count)]
