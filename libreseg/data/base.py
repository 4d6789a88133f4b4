"""What every task's dataset provides."""

from abc import ABC, abstractmethod
from collections import Counter
from pathlib import Path
from typing import ClassVar, NamedTuple

from PIL import Image

from libreseg.data.config import DatasetConfig
from libreseg.files import PathLike
from libreseg.formats.depth import PixelRule, parse_bands
from libreseg.formats.images import read_header, read_image
from libreseg.labels import Labels, match_classes
from libreseg.parallel import THREADS, ordered_map
from libreseg.progress import bar


class LabelFacts(NamedTuple):
    """Of one image's labels."""

    hw: tuple[int, int]
    amounts: Counter[int]
    """By class, in the dataset's `unit`."""
    ignored: int = 0
    """Pixels with no label."""


class LabelScan(NamedTuple):
    """Of all a split's labels."""

    sizes_hw: list[tuple[int, int]]
    amounts: Counter[int]


class Dataset(ABC):
    """One split."""

    unit: ClassVar[str]
    """What a class's amount counts."""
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
        self.config = DatasetConfig(data)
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

    def label_files(self) -> list[Path]:
        return []

    def notes(self) -> list[str]:
        """What a user should know, though it stops nothing."""
        return []

    def scan_labels(self, verbose: bool) -> LabelScan:
        """Read every label once, so that a fault shows before any long work."""
        scan = LabelScan([], Counter())
        inspected = ordered_map(self.inspect, range(len(self)), 2 * THREADS)
        for facts in bar("check", len(self), verbose, iterable=inspected, leave=False):
            scan.sizes_hw.append(facts.hw)
            scan.amounts.update(facts.amounts)
        return scan
