"""What the values in a set of mask files mean. Training, val, check and score all read masks through this."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from libreseg.arrays import areas, run_lengths
from libreseg.errors import DataError, preview
from libreseg.formats.masks import Legend, read_colors, read_values
from libreseg.labels import Labels, match_classes

_VOC_VOID_COLOR = 0xE0E0C0


@dataclass(frozen=True)
class MaskRules:
    """What the user has said about the masks."""

    ignore_index: int | None = None
    reduce_zero_label: bool = False
    label_mapping: dict[int, int | None] | None = None
    """Stored value to class index, or to None for no label."""


@dataclass(frozen=True)
class MaskCoding:
    labels: Labels
    class_of_value: dict[int, int]
    """The class index, or the labels' ignore index, of each stored value."""
    class_of_color: dict[int, int] | None = None
    """The same for each 0xRRGGBB, where masks are drawn in colour."""
    ignores_others: bool = False
    """If not, other values are an error."""

    @classmethod
    def settle(
        cls, labels: Labels, rules: MaskRules, legend: Legend | None, all_masks: Callable[[], Iterable[Path]]
    ) -> "MaskCoding":
        """Decide once for a whole dataset. `all_masks` is called only if the rules leave something open."""
        ignore = labels.ignore_index
        stored_ignore = ignore if rules.ignore_index is None else rules.ignore_index
        if rules.label_mapping:
            mapping = {value: ignore if index is None else index for value, index in rules.label_mapping.items()}
            return cls(labels, mapping, ignores_others=True)
        if rules.reduce_zero_label:
            return cls(labels, {0: ignore, stored_ignore: ignore} | {index + 1: index for index in range(len(labels))})
        plain = cls(labels, {index: index for index in range(len(labels))} | {stored_ignore: ignore})
        if legend:
            return plain._with_legend(legend)
        if len(labels) == 2 and all(areas(read_values(mask)).keys() <= {0, 255} for mask in all_masks()):
            return cls(labels, {0: 0, 255: 1})
        return plain

    def read(self, path: Path) -> np.ndarray:
        """Class indices (H, W), with the labels' ignore index."""
        colors = read_colors(path) if self.class_of_color else None
        stored = read_values(path) if colors is None else colors
        table = self.class_of_value if colors is None else self.class_of_color or {}
        runs = run_lengths(stored)
        distinct, position = np.unique(runs.values[0], return_inverse=True)
        unknown = [int(value) for value in distinct if value not in table]
        if unknown and colors is not None:
            shown = preview(tuple(color.to_bytes(3)) for color in unknown)
            raise DataError(f"{path} has the colour {shown}, which labelmap.txt does not list.")
        if unknown and not self.ignores_others:
            raise DataError(
                f"{path} holds {preview(unknown)}, but there are {len(self.labels)} classes. "
                "Add the class to names, or set ignore_index, label_mapping or reduce_zero_label."
            )
        ignore = self.labels.ignore_index
        classes = np.array([table.get(value, ignore) for value in distinct.tolist()], np.min_scalar_type(ignore))
        return classes[position].repeat(runs.lengths).reshape(stored.shape)

    def _with_legend(self, legend: Legend) -> "MaskCoding":
        ignore = self.labels.ignore_index
        indices = match_classes(list(legend.names.values()), self.labels.names, str(legend.file), "names")
        listed = dict(zip(legend.names, indices, strict=True))
        if legend.by_color:  # a class whose index is the ignore value stays ignored
            colors = {color: self.class_of_value[index] for color, index in listed.items()}
            return replace(self, class_of_color={_VOC_VOID_COLOR: ignore} | colors)
        ignored = {value: ignore for value, index in self.class_of_value.items() if index == ignore}
        if 255 in listed:
            ignored.pop(255, None)
        return replace(self, class_of_value=listed | ignored)
