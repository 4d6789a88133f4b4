"""A split of a semantic dataset: images, and a mask of the same stem for each."""

from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from libreseg.arrays import areas
from libreseg.data.base import Dataset, LabelFacts
from libreseg.data.coding import MaskCoding, MaskRules
from libreseg.data.config import DatasetConfig
from libreseg.data.pairing import pair_masks
from libreseg.errors import DataError
from libreseg.files import PathLike
from libreseg.formats.images import read_image, upright_hw
from libreseg.formats.masks import find_legend
from libreseg.formats.text import parse_flag, parse_int
from libreseg.labels import Labels

_ASPECT_TOLERANCE = 0.02


class SemanticDataset(Dataset):
    """Item i is the upright RGB image and its class indices, with `labels.ignore_index` where there is no label."""

    unit = "pixels"

    def __init__(self, data: PathLike, split: str = "val") -> None:
        super().__init__(data, split)
        pairs = pair_masks(self.config, split)
        self.images = [pair.image for pair in pairs]
        self.masks = [pair.mask for pair in pairs]
        self.coding = self._settle_coding()
        self.labels = self.coding.labels

    def __getitem__(self, index: int) -> tuple[Image.Image, np.ndarray]:
        return read_image(self.images[index]), self.truth(index)

    def truth(self, index: int) -> np.ndarray:
        image, mask = self.images[index], self.masks[index]
        if not mask.exists():
            raise DataError(f"{image} has no mask: expected {mask}. Check masks_dir; JPEG will not do.")
        return self.coding.read(mask)

    def inspect(self, index: int) -> LabelFacts:
        truth = self.truth(index)
        (rows, columns), (height, width) = truth.shape, upright_hw(self.images[index])
        rounding = (width + height) / 2
        if abs(rows * width - columns * height) > max(_ASPECT_TOLERANCE * rows * width, rounding):
            raise DataError(
                f"{self.masks[index]} is {columns}x{rows}, another shape than {self.images[index]}, "
                f"which is {width}x{height} when upright."
            )
        pixels = Counter(areas(truth))
        del pixels[self.labels.ignore_index]
        return LabelFacts((rows, columns), pixels)

    def label_files(self) -> list[Path]:
        return self.masks

    def _settle_coding(self) -> MaskCoding:
        config, folder = self.config, self.masks[0].parent
        above = [parent for parent in folder.parents if parent.is_relative_to(config.root)]
        legend = find_legend([folder, *above, config.root])
        names = config.names() or (tuple(legend.names.values()) if legend else None)
        if not names:
            raise config.fault("names", "a semantic dataset needs it, unless there is a labelmap.txt or _classes.csv")
        labels = Labels(("background", *names) if len(names) == 1 else names)
        return MaskCoding.settle(labels, _read_rules(config, labels), legend, self._masks_of_all_splits)

    def _masks_of_all_splits(self) -> list[Path]:
        masks = set(self.masks)
        for split in set(self.config.splits()) - {self.split}:
            with suppress(DataError):  # a split that is not at hand has no say
                masks.update(pair.mask for pair in pair_masks(self.config, split))
        return sorted(filter(Path.exists, masks))


def _read_rules(config: DatasetConfig, labels: Labels) -> MaskRules:
    ignore = config.parsed("ignore_index", parse_int)
    shifted = bool(config.parsed("reduce_zero_label", parse_flag))
    mapping = config.parsed("label_mapping", lambda typed: _parse_mapping(typed, labels, ignore))
    if mapping and shifted:
        raise config.fault(
            "label_mapping", "reduce_zero_label would shift the labels a second time. Keep one of the two"
        )
    return MaskRules(ignore, shifted, mapping)


def _parse_mapping(typed: object, labels: Labels, ignore: int | None) -> dict[int, int | None]:
    if not isinstance(typed, dict):
        raise ValueError("it must map each stored value to a class index")
    mapping: dict[int, int | None] = {}
    for stored, target in typed.items():
        index = -1 if target in ("ignore_label", "ignore") else parse_int(target)
        is_ignored = index in (-1, ignore, labels.ignore_index)
        if not is_ignored and not 0 <= index < len(labels):
            raise ValueError(f"{stored} maps to {index}, but there are {len(labels)} classes")
        mapping[parse_int(stored)] = None if is_ignored else index
    return mapping
