"""A split of a semantic dataset: images, and a mask of the same stem for each."""

from collections import Counter
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

from libreseg.arrays import areas
from libreseg.data.config import DatasetConfig, flag, whole
from libreseg.data.masks import Legend, MaskCoding, masks_by_stem
from libreseg.errors import DataError
from libreseg.files import PathLike
from libreseg.labels import Labels
from libreseg.sources.images import read_image, upright_size

_ASPECT_TOLERANCE = 0.02


class SemanticDataset:
    """Item i is the upright RGB image and its class indices, with `labels.ignore_index` where there is no label."""

    unit = "pixels"

    def __init__(self, data: PathLike, split: str = "val") -> None:
        self.config = DatasetConfig(data)
        self.images, self.masks = self._pairs(split)
        self.coding = self._coding()
        self.labels = self.coding.labels

    @property
    def names(self) -> dict[int, str]:
        return dict(enumerate(self.labels.names))

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[Image.Image, np.ndarray]:
        return read_image(self.images[index], str(self.images[index])), self.truth(index)

    def truth(self, index: int) -> np.ndarray:
        if not self.masks[index].exists():
            raise DataError(
                f"{self.images[index]} has no mask: expected {self.masks[index]}. Check masks_dir; JPEG will not do."
            )
        return self.coding.read(self.masks[index])

    def inspect(self, index: int) -> tuple[tuple[int, int], Counter[int]]:
        """The mask's height and width, and each class's pixels. Raises on any fault short of damaged pixels."""
        truth, (height, width) = self.truth(index), upright_size(self.images[index])
        rows, columns = truth.shape
        if abs(rows * width - columns * height) > max(_ASPECT_TOLERANCE * rows * width, (width + height) / 2):
            raise DataError(
                f"{self.masks[index]} is {columns}x{rows}, another shape than {self.images[index]}, "
                f"which is {width}x{height} when upright."
            )
        return (rows, columns), Counter({at: n for at, n in areas(truth).items() if at != self.labels.ignore_index})

    def _pairs(self, split: str) -> tuple[list[Path], list[Path]]:
        """A mask that is missing is given as the path where it should be."""
        listing, mask_folder = cache(masks_by_stem), cache(self._mask_folder)
        images, masks = [], []
        for place in self.config.places(split):
            found = self.config.images(place)
            beside = {(image.parent, f"{image.stem}_mask") for image in found}  # Roboflow's layout
            for image in found:
                if (image.parent, image.stem) in beside:
                    continue
                folder, suffixed = mask_folder(image.parent, place, split), f"{image.stem}_mask"
                same_stem = listing(folder).get(image.stem)
                mask = None if same_stem == image else same_stem
                mask = mask or listing(folder).get(suffixed) or listing(image.parent).get(suffixed)
                images.append(image)
                masks.append(mask or folder / f"{suffixed if folder == image.parent else image.stem}.png")
        if not images:
            raise self.config.fault(split, "it holds no images")
        return images, masks

    def _mask_folder(self, folder: Path, place: Path, split: str) -> Path:
        """An image folder with its last `images` replaced; without one, the same place under `masks_dir`."""
        root, typed = self.config.root, self.config.get("masks_dir", split) or "masks"
        masks_dir = str(typed).replace("\\", "/")
        for ancestor in (folder, *folder.parents):
            if ancestor in root.parents and folder.is_relative_to(root):
                break
            if ancestor.name.lower() == "images" and ancestor != root:
                return ancestor.parent / masks_dir / folder.relative_to(ancestor)
        base = place if place.is_dir() and folder.is_relative_to(place) else folder
        tried = [root / masks_dir / base.name, root / masks_dir, base.parent / masks_dir]
        return next((path for path in tried if path.is_dir()), tried[1]) / folder.relative_to(base)

    def _coding(self) -> MaskCoding:
        config, folder = self.config, self.masks[0].parent
        legend = Legend.find([folder, *(up for up in folder.parents if up.is_relative_to(config.root)), config.root])
        names = config.names() or (tuple(legend.names.values()) if legend else None)
        if not names:
            raise config.fault("names", "a semantic dataset needs it, unless there is a labelmap.txt or _classes.csv")
        labels = Labels(("background", *names) if len(names) == 1 else names)
        try:
            key = "ignore_index"
            ignore = whole(config.get(key) or labels.ignore_index)
            key = "reduce_zero_label"
            shifted = flag(config.get(key))
            key = "label_mapping"
            if mapping := config.get(key):
                if shifted:
                    raise ValueError("reduce_zero_label would shift the labels a second time. Keep one of the two")
                return MaskCoding(labels, _mapping(mapping, labels, ignore), strict=False)
        except ValueError as error:
            raise config.fault(key, error) from error
        if shifted:
            meanings = {0: labels.ignore_index, ignore: labels.ignore_index}
            return MaskCoding(labels, meanings | {index + 1: index for index in range(len(labels))})
        coding = MaskCoding.plain(labels, ignore)
        if legend:
            return coding.with_legend(legend)
        if len(labels) != 2:
            return coding
        masks = set(self.masks)
        for split in config.splits():
            with suppress(DataError):  # a split that is not at hand has no say
                masks.update(self._pairs(split)[1])
        return coding.for_binary(sorted(filter(Path.exists, masks)))


def _mapping(typed: object, labels: Labels, ignore: int) -> dict[int, int]:
    if not isinstance(typed, dict):
        raise ValueError("it must map each stored value to a class index")
    meanings = {}
    for stored, target in typed.items():
        index = -1 if target in ("ignore_label", "ignore") else whole(target)
        if index not in (-1, ignore, labels.ignore_index) and not 0 <= index < len(labels):
            raise ValueError(f"{stored} maps to {index}, but there are {len(labels)} classes")
        meanings[whole(stored)] = index if index != ignore and 0 <= index < len(labels) else labels.ignore_index
    return meanings
