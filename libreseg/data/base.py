"""What every task's dataset provides."""

from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np
from PIL import Image

from libreseg.data.config import DatasetConfig
from libreseg.errors import DataError
from libreseg.files import PathLike
from libreseg.formats.depth import PixelRule, parse_bands
from libreseg.formats.images import read_header, read_image
from libreseg.labels import Labels, match_classes
from libreseg.parallel import THREADS, ordered_map
from libreseg.progress import bar

_ASPECT_TOLERANCE = 0.02


class LabelFacts(NamedTuple):
    """Of one image's labels."""

    hw: tuple[int, int]
    amounts: Counter[int]
    """By class, in the dataset's `unit`."""
    ignored: int = 0
    """Pixels with no label."""


@dataclass
class LabelScan:
    """Of all a split's labels."""

    sizes_hw: list[tuple[int, int]] = field(default_factory=list)
    amounts: Counter[int] = field(default_factory=Counter)
    most_of_a_class: int = 0
    """The greatest amount in one image."""


class Dataset(ABC):
    """One split."""

    unit: ClassVar[str]
    """What a class's amount counts."""
    has_objects: ClassVar[bool] = False
    """Whether its labels must tell objects apart."""
    images: list[Path]
    labels: Labels
    description: str
    """Of its labels' format."""

    def __init__(self, data: PathLike, split: str = "val") -> None:
        """
        Args:
            data: The dataset's folder or YAML file, or "shapes".
            split: "train", "val" or "test".
        """
        self.config = DatasetConfig(data, self.has_objects)
        self.split = split
        self.rule = PixelRule(self.config.parsed("bands", parse_bands))
        """How its images are read. A model puts its own here."""

    @property
    def names(self) -> dict[int, str]:
        return self.labels.by_index

    def __len__(self) -> int:
        return len(self.images)

    def page(self, index: int) -> int:
        """Of the image's file, if that is a stack."""
        return 0

    def image(self, index: int) -> Image.Image:
        """Upright RGB."""
        return read_image(self.images[index], rule=self.rule, page=self.page(index))

    def image_hw(self, index: int) -> tuple[int, int]:
        return read_header(self.images[index], rule=self.rule).hw

    def model_classes(self, model: Labels) -> list[int | None]:
        """Each class's index in a model, or None for one that stands for all that the dataset does not name."""
        return [*match_classes(self.labels.names, model.names, "the dataset", "the model")]

    @classmethod
    def labelled_splits(cls, config: DatasetConfig) -> list[str]:
        """The splits for which the YAML gives labels of this kind."""
        return config.splits()

    @abstractmethod
    def inspect(self, index: int) -> LabelFacts:
        """Raises DataError on any fault of an image's labels, short of damaged pixels in the image."""

    def require_shape_of_image(self, index: int, label_hw: tuple[int, int], label: Path) -> None:
        """Labels may be larger or smaller than their image, but not of another shape."""
        (rows, columns), (height, width) = label_hw, self.image_hw(index)
        rounding = (width + height) / 2
        if abs(rows * width - columns * height) > max(_ASPECT_TOLERANCE * rows * width, rounding):
            raise DataError(
                f"{label} is {columns}x{rows}, another shape than {self.images[index]}, "
                f"which is {width}x{height} when upright."
            )

    def label_files(self) -> list[Path]:
        return []

    def notes(self) -> list[str]:
        """What a user should know, though it stops nothing."""
        return []

    def scan_labels(self, verbose: bool) -> LabelScan:
        """Read every label once, so that a fault shows before any long work."""
        scan = LabelScan()
        inspected = ordered_map(self.inspect, range(len(self)), 2 * THREADS)
        for facts in bar("check", len(self), verbose, iterable=inspected, leave=False):
            scan.sizes_hw.append(facts.hw)
            scan.amounts.update(facts.amounts)
            scan.most_of_a_class = max(scan.most_of_a_class, *facts.amounts.values(), 0)
        return scan


class TrainingDataset(Dataset):
    """One whose labels a network can learn."""

    ignored_value: int
    """What a target holds where there is no label."""
    padding_value: int
    """What it should hold beyond the image's edge."""

    @abstractmethod
    def target(self, index: int) -> np.ndarray:
        """The labels as whole numbers (H, W), which can be cut, mirrored and resized like a class map."""

    @abstractmethod
    def require_something_to_learn(self, scan: LabelScan) -> None:
        """Raises DataError otherwise."""
