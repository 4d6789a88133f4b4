"""What every task's dataset provides."""

from abc import ABC, abstractmethod
from collections import Counter
from pathlib import Path
from typing import ClassVar, NamedTuple

from libreseg.data.config import DatasetConfig
from libreseg.files import PathLike
from libreseg.labels import Labels
from libreseg.parallel import THREADS, ordered_map
from libreseg.progress import bar


class LabelFacts(NamedTuple):
    """Of one image's labels."""

    hw: tuple[int, int]
    amounts: Counter[int]
    """By class, in the dataset's `unit`."""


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

    def __init__(self, data: PathLike, split: str = "val") -> None:
        """
        Args:
            data: The dataset's YAML file, a folder that holds it as data.yaml, or "shapes".
            split: "train", "val" or "test".
        """
        self.config = DatasetConfig(data)
        self.split = split

    @property
    def names(self) -> dict[int, str]:
        return self.labels.by_index

    def __len__(self) -> int:
        return len(self.images)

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
        """What `check` should say, though it stops nothing."""
        return []

    def scan_labels(self, verbose: bool) -> LabelScan:
        """Read every label once, so that a fault shows before any long work."""
        scan = LabelScan([], Counter())
        inspected = ordered_map(self.inspect, range(len(self)), 2 * THREADS)
        for facts in bar("check", len(self), verbose, iterable=inspected, leave=False):
            scan.sizes_hw.append(facts.hw)
            scan.amounts.update(facts.amounts)
        return scan
