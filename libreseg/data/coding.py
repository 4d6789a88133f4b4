"""What the values in a set of mask files mean. Training, val, check and score all read masks through this."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from libreseg.arrays import run_lengths
from libreseg.data.config import DatasetConfig
from libreseg.data.survey import MaskFile, MaskSurvey, survey_masks
from libreseg.errors import DataError, preview
from libreseg.formats.legends import Legend
from libreseg.formats.masks import COLOR, StoredMask, read_mask
from libreseg.formats.text import parse_flag, parse_int
from libreseg.labels import BACKGROUND, Labels, match_classes

_VOC_VOID_COLOR = 0xE0E0C0
_TWO_CLASSES = Labels((BACKGROUND, "foreground"))
_MOST_COLORS = 64
_GREY_LEVEL_GAP = 16
"""Values at least this far apart were chosen to be seen, and are no indices."""


@dataclass(frozen=True)
class MaskRules:
    """What the user has said about the masks."""

    ignore_index: int | None = None
    reduce_zero_label: bool = False
    label_mapping: dict[int, int] | None = None
    """Stored value to class index, or to -1 or the ignore index for no label."""

    def __post_init__(self) -> None:
        if self.label_mapping and self.reduce_zero_label:
            raise DataError("With label_mapping, reduce_zero_label would shift the labels a second time. Keep one.")


def read_rules(config: DatasetConfig) -> MaskRules:
    ignore, shifted = config.parsed("ignore_index", parse_int), config.parsed("reduce_zero_label", parse_flag)
    return MaskRules(ignore, bool(shifted), config.parsed("label_mapping", parse_mapping))


def parse_mapping(typed: Any) -> dict[int, int]:
    if not isinstance(typed, dict):
        raise ValueError("it must map each stored value to a class index")
    return {parse_int(value): -1 if to in ("ignore_label", "ignore") else parse_int(to) for value, to in typed.items()}


@dataclass(frozen=True)
class MaskCoding:
    labels: Labels
    class_of_value: dict[int, int]
    """The class index, or the labels' ignore index, of each stored value."""
    class_of_color: dict[int, int] | None = None
    """The same for each 0xRRGGBB, where a legend gives colours."""
    ignores_others: bool = False
    """If not, other values are an error."""
    by_brightness: bool = False
    """Two classes, of which the bright one is 1. It takes soft edges, JPEG and white-first palettes."""
    names_are_inferred: bool = False

    @classmethod
    def settle(
        cls,
        names: Sequence[str] | None,
        rules: MaskRules,
        legend: Legend | None,
        all_masks: Callable[[], Sequence[MaskFile]],
        more_values: frozenset[int] = frozenset(),
    ) -> "MaskCoding":
        """Decide once for a whole dataset. `all_masks` is called only if the rest leaves something open.

        `more_values` are classes too, where the classes have no names.
        """
        names = names or (tuple(legend.names.values()) if legend else None)
        if not names:
            return replace(_inferred(rules, survey_masks(all_masks()), more_values), names_are_inferred=True)
        labels = Labels((BACKGROUND, *names) if len(names) == 1 else tuple(names))
        coding = _stated(labels, rules)
        if rules.label_mapping or rules.reduce_zero_label:
            return coding
        if legend and not legend.is_plain_list:
            return coding._with_legend(legend)
        if len(labels) == 2:
            return two_class_coding(labels, rules, survey_masks(all_masks())) or coding
        return coding

    def read(self, file: MaskFile) -> np.ndarray:
        """Class indices (H, W), with the labels' ignore index."""
        mask = read_mask(*file)
        if self.by_brightness:
            brightness = mask.brightness()
            return (brightness > (0 if brightness.max() <= 1 else 127)).astype(np.uint8)
        if mask.is_lossy and mask.values.any():
            raise DataError(f"{file.path} is a JPEG, which can hold only a black and white mask. Save masks as PNG.")
        colors = mask.colors() if self.class_of_color else None
        if colors is not None and self.class_of_color:
            return self._looked_up(colors, self.class_of_color, lambda unknown: _unlisted_color(file.path, unknown))
        return self._looked_up(
            mask.values, self.class_of_value, lambda unknown: self._unknown(file.path, mask, unknown)
        )

    def _looked_up(
        self, stored: np.ndarray, table: dict[int, int], fault: Callable[[list[int]], DataError]
    ) -> np.ndarray:
        runs = run_lengths(stored)
        distinct, position = np.unique(runs.values[0], return_inverse=True)
        unknown = [value for value in distinct.tolist() if value not in table]
        if unknown and (not self.ignores_others or unknown[-1] >= COLOR):
            raise fault(unknown)
        ignore = self.labels.ignore_index
        classes = np.array([table.get(value, ignore) for value in distinct.tolist()], np.min_scalar_type(ignore))
        return classes[position].repeat(runs.lengths).reshape(stored.shape)

    def _unknown(self, path: Path, mask: StoredMask, values: list[int]) -> DataError:
        if mask.is_color_image and values[-1] >= COLOR:
            return DataError(f"{path} is a colour mask. Put a labelmap.txt of name:R,G,B lines beside the masks.")
        return DataError(
            f"{path} holds {preview(values)}, but there are {len(self.labels)} classes. "
            "Add the class to names, or set ignore_index, label_mapping or reduce_zero_label."
        )

    def _with_legend(self, legend: Legend) -> "MaskCoding":
        ignore = self.labels.ignore_index
        indices = match_classes(list(legend.names.values()), self.labels.names, str(legend.file), "names", True)
        listed = dict(zip(legend.names, indices, strict=True))
        if legend.by_color:  # a class whose index is the ignore value stays ignored
            colors = {color: self.class_of_value[index] for color, index in listed.items()}
            return replace(self, class_of_color={_VOC_VOID_COLOR: ignore} | colors)
        ignored = {value: ignore for value, index in self.class_of_value.items() if index == ignore}
        if 255 in listed:
            ignored.pop(255, None)
        return replace(self, class_of_value=listed | ignored)


def two_class_coding(labels: Labels, rules: MaskRules, survey: MaskSurvey) -> MaskCoding | None:
    """For masks that show an object on black, and do not simply hold 0 and 1."""
    if survey.is_soft:
        return MaskCoding(labels, {0: 0, 255: 1}, by_brightness=True)
    if survey.white_first_files:
        if len(survey.white_first_files) == survey.file_count and survey.pixels[255] > survey.pixels[0]:
            raise DataError(
                f"{survey.white_first_files[0]} has white as its index 0, and is mostly white, so either colour may be "
                "the object. Add `label_mapping: {0: 0, 1: 1}` if it is black, or `{0: 1, 1: 0}` if it is white."
            )
        return MaskCoding(labels, {0: 0, 255: 1}, by_brightness=True) if survey.pixels.keys() <= {0, 1, 255} else None
    _refuse_odd_one_out(survey, rules)
    others = survey.pixels.keys() - {0}
    if others == {255} or (len(others) == 1 and not others & {1, rules.ignore_index}):
        return MaskCoding(labels, {0: 0, others.pop(): 1})
    return None


def _refuse_odd_one_out(survey: MaskSurvey, rules: MaskRules) -> None:
    """Masks of 0 and 255 among masks of 0 and 1 may show the object too, or only what to ignore."""
    with_1, with_255 = survey.files_with_1, survey.files_with_255
    if not with_1 or not with_255 or set(with_1) & set(with_255) or len(with_1) == len(with_255):
        return
    if len(with_255) > len(with_1) or rules.ignore_index is None:
        odd, value, usual = (with_1, 1, 255) if len(with_1) < len(with_255) else (with_255, 255, 1)
        raise DataError(
            f"{preview(map(str, odd))} hold {value} where the other masks hold {usual}. If both are the object, add "
            "`label_mapping: {0: 0, 1: 1, 255: 1}`; if 255 is no label, `label_mapping: {0: 0, 1: 1}`."
        )


def _stated(labels: Labels, rules: MaskRules) -> MaskCoding:
    ignore = labels.ignore_index
    stored_ignore = ignore if rules.ignore_index is None else rules.ignore_index
    if rules.label_mapping:
        table = {value: ignore if to in (-1, stored_ignore) else to for value, to in rules.label_mapping.items()}
        for value, index in table.items():
            if index != ignore and not 0 <= index < len(labels):
                raise DataError(f"In label_mapping, {value} maps to {index}, but there are {len(labels)} classes.")
        return MaskCoding(labels, table, ignores_others=True)
    if rules.reduce_zero_label:
        shifted = {index + 1: index for index in range(len(labels))}
        return MaskCoding(labels, {0: ignore, stored_ignore: ignore} | shifted)
    return MaskCoding(labels, {index: index for index in range(len(labels))} | {stored_ignore: ignore})


def _inferred(rules: MaskRules, survey: MaskSurvey, more_values: frozenset[int]) -> MaskCoding:
    """Classes that are named by their values: all up to the largest where those are indices, else those that occur."""
    if rules.label_mapping:
        targets = set(rules.label_mapping.values()) - {-1, 255, rules.ignore_index}
        return _stated(_numbered(max({1, *targets})), rules)
    values = survey.pixels.keys() - {rules.ignore_index}
    if rules.reduce_zero_label:
        return _stated(_numbered(max({2, *values} - {255}) - 1), rules)
    looks_binary = survey.shows_object_on_black or values <= {0, 1, 255}
    may_have_two = survey.is_soft or (looks_binary and more_values <= {0, 1, 255, *values})
    if may_have_two and (coding := two_class_coding(_TWO_CLASSES, rules, survey)):
        return coding
    if not more_values <= set(range(len(values))):
        values |= more_values - {rules.ignore_index}
    ordered = sorted(values - {65535})
    are_grey_levels = len(ordered) > 2 and all(b - a >= _GREY_LEVEL_GAP for a, b in itertools.pairwise(ordered))
    if not are_grey_levels and max(values - {255, 65535}, default=0) < 255:
        largest = max({1, *ordered} - {255})
        return _stated(_TWO_CLASSES if largest == 1 else _numbered(largest), rules)
    if sum(value >= COLOR for value in ordered) > _MOST_COLORS:
        raise DataError(f"The masks have over {_MOST_COLORS} colours, as photos do. Are they masks, and saved as PNG?")
    labels = Labels(tuple(f"#{value - COLOR:06x}" if value >= COLOR else str(value) for value in ordered))
    ignored = {value: labels.ignore_index for value in (rules.ignore_index, 65535) if value is not None}
    return MaskCoding(labels, {value: index for index, value in enumerate(ordered)} | ignored)


def _numbered(largest: int) -> Labels:
    return Labels(tuple(map(str, range(largest + 1))))


def _unlisted_color(path: Path, colors: list[int]) -> DataError:
    shown = preview(tuple(color.to_bytes(3)) for color in colors)
    return DataError(f"{path} has the colour {shown}, which labelmap.txt does not list.")
