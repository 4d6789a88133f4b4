"""Finding each image's mask."""

from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from libreseg.data.config import DatasetConfig
from libreseg.formats.masks import MASK_SUFFIXES

ROBOFLOW_SUFFIX = "_mask"


class Pair(NamedTuple):
    image: Path
    mask: Path
    """Where it should be, if it is missing."""


def pair_masks(config: DatasetConfig, split: str) -> list[Pair]:
    masks_in = cache(_masks_by_stem)
    pairs = []
    for place in config.places(split):
        mask_folder_of = cache(partial(_mask_folder, config, split, place))
        files = config.images(place)
        masks_among_images = {(file.parent, file.stem + ROBOFLOW_SUFFIX) for file in files}
        for image in files:
            if (image.parent, image.stem) in masks_among_images:
                continue
            folder, suffixed = mask_folder_of(image.parent), image.stem + ROBOFLOW_SUFFIX
            tried = [
                masks_in(folder).get(image.stem),
                masks_in(folder).get(suffixed),
                masks_in(image.parent).get(suffixed),
            ]
            expected = folder / f"{suffixed if folder == image.parent else image.stem}.png"
            pairs.append(Pair(image, next((mask for mask in tried if mask and mask != image), expected)))
    if not pairs:
        raise config.fault(split, "it holds no images")
    return pairs


def _mask_folder(config: DatasetConfig, split: str, place: Path, image_folder: Path) -> Path:
    """An image folder with its last `images` replaced; without one, the same place under `masks_dir`."""
    root = config.root
    masks_dir = str(config.get("masks_dir", split) or "masks").replace("\\", "/")
    for ancestor in (image_folder, *image_folder.parents):
        if ancestor in root.parents and image_folder.is_relative_to(root):
            break
        if ancestor.name.lower() == "images" and ancestor != root:
            return ancestor.parent / masks_dir / image_folder.relative_to(ancestor)
    base = place if place.is_dir() and image_folder.is_relative_to(place) else image_folder
    tried = [root / masks_dir / base.name, root / masks_dir, base.parent / masks_dir]
    return next(filter(Path.is_dir, tried), root / masks_dir) / image_folder.relative_to(base)


def _masks_by_stem(folder: Path) -> dict[str, Path]:
    """The mask files directly in a folder; where stems repeat, the better format wins."""
    files = [path for path in (folder.iterdir() if folder.is_dir() else ()) if path.suffix.lower() in MASK_SUFFIXES]
    files.sort(key=lambda path: MASK_SUFFIXES.index(path.suffix.lower()), reverse=True)
    return {path.stem: path for path in files}
