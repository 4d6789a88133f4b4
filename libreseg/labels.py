"""A model's or a dataset's classes, and how two lists of classes meet."""

import operator
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from libreseg.errors import DataError, UsageError, preview, suggestion

Classes = int | str | Iterable[int | str]
Names = Sequence[str] | Mapping[Any, str]

BACKGROUND = "background"


@dataclass(frozen=True)
class Labels:
    names: tuple[str, ...]
    things: tuple[int, ...] | None = None
    """Indices of the countable classes; None where nobody has said."""
    ids: tuple[int, ...] | None = None
    """Each class's category id in COCO files, where that is not its index."""

    def __len__(self) -> int:
        return len(self.names)

    @property
    def by_index(self) -> dict[int, str]:
        return dict(enumerate(self.names))

    @property
    def ignore_index(self) -> int:
        """What a class map holds where no class applies."""
        return ignore_index_for(len(self))

    def is_thing(self, index: int) -> bool:
        return index in (self.things or ())

    def category_id(self, index: int) -> int:
        return self.ids[index] if self.ids else index

    def indices(self, classes: Classes, argument: str) -> tuple[int, ...]:
        """Resolve a user's class indices and names; `argument` names them in errors."""
        return tuple(sorted({index for typed in flattened([classes]) for index in self._indices_of(typed, argument)}))

    def called(self, typed: str) -> list[int]:
        """The classes of that name; else those that the overlay calls so, as it does `sky-other-merged` `sky`."""
        wanted = folded(typed)
        named = [index for index, name in enumerate(self.names) if folded(name) == wanted]
        return named or [index for index, name in enumerate(self.names) if folded(plain_name(name)) == wanted]

    def _indices_of(self, typed: Any, argument: str) -> list[int]:
        if isinstance(typed, str):
            if named := self.called(typed):
                return named
            if not typed.strip().isdecimal():
                raise UsageError(
                    f"{argument}: there is no class {typed!r}.{suggestion(typed, map(plain_name, self.names))}"
                )
            typed = int(typed)
        if isinstance(typed, float) and typed.is_integer():  # as `boxes.cls` has them
            typed = int(typed)
        if isinstance(typed, bool) or not hasattr(typed, "__index__") or not 0 <= typed < len(self):
            raise UsageError(f"{argument}: {typed!r} is not a class name or an index from 0 to {len(self) - 1}.")
        return [operator.index(typed)]


def flattened(arguments: Iterable[Any]) -> list[Any]:
    """Each one that is a list, an array or a tensor as its entries."""
    plain = (argument.tolist() if hasattr(argument, "tolist") else argument for argument in arguments)
    lists = (one if isinstance(one, Iterable) and not isinstance(one, str) else [one] for one in plain)
    return [entry for entries in lists for entry in entries]


def ignore_index_for(class_count: int) -> int:
    return 255 if class_count <= 255 else 65535


def folded(name: str) -> str:
    """A name without the case, spacing, hyphens, underscores and Unicode forms that vary between tools."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold() or name


def plain_name(name: str) -> str:
    """On one line, and without COCO's suffixes."""
    return re.sub(r"(?<=.)(-other|-merged|-stuff)+$", "", " ".join(name.split()))


def is_background(name: str) -> bool:
    return folded(name) in (BACKGROUND, "bg")


def same_classes(names: Sequence[str], others: Sequence[str]) -> bool:
    return list(map(folded, names)) == list(map(folded, others))


def find_classes(names: Sequence[str], among: Sequence[str]) -> list[int | None]:
    """Each name's index in `among`, or None."""
    if same_classes(names, among):  # so that classes which share a name stay apart
        return list(range(len(names)))
    index_of = {folded(name): index for index, name in enumerate(among)}
    return [index_of.get(folded(name)) for name in names]


def match_classes(
    names: Sequence[str], among: Sequence[str], owner: str, other_owner: str, trust_order: bool = False
) -> list[int]:
    """Each name's index in `among`, by name, in the singular or the plural. The owners name the two lists in errors.

    Two lists of one length go by position if every shared name is at the same index in both, and most are shared.
    With `trust_order`, none need be.
    """
    matches = find_classes(names, among)
    loose_matches = find_classes(list(map(_singular, names)), list(map(_singular, among)))
    matches = [
        loose if match is None and loose not in matches else match
        for match, loose in zip(matches, loose_matches, strict=True)
    ]
    is_aligned = len(names) == len(among) and all(match in (None, index) for index, match in enumerate(matches))
    if is_aligned and (trust_order or 2 * matches.count(None) < len(names)):
        return list(range(len(names)))
    if missing := [name for name, match in zip(names, matches, strict=True) if match is None]:
        raise DataError(
            f"Classes of {owner} are missing from {other_owner}: {preview(missing)}.{suggestion(missing[0], among)} "
            f"To pair them, give either one `names` that the other has, in the order of its own: {preview(among)}."
        )
    uses = Counter(map(folded, names)) | Counter(map(folded, among))
    if repeated := sorted({folded(name) for name in names if uses[folded(name)] > 1}):
        raise DataError(f"Cannot match {owner} to {other_owner}: several classes are named {preview(repeated)}.")
    return [match for match in matches if match is not None]


def _singular(name: str) -> str:
    """Not a real word, but the same for cat and cats, bus and buses, or berry and berries."""
    return re.sub(r"(ies|y|[es]+)$", "", folded(name)) or name


def ordered_names(names: Names) -> tuple[str, ...]:
    """Names from a list, or from a mapping whose keys count from 0. Raises ValueError otherwise."""
    if isinstance(names, Mapping):
        by_index = {int(key): name for key, name in names.items()}
        if sorted(by_index) != list(range(len(names))):
            raise ValueError(f"its keys must count from 0 without gaps, but are {preview(sorted(by_index))}")
        names = [by_index[index] for index in range(len(names))]
    if isinstance(names, str) or not len(names) or not all(isinstance(name, str) and name.strip() for name in names):
        raise ValueError("it must be a list of names, or a mapping from index to name")
    return tuple(name.strip() for name in names)
