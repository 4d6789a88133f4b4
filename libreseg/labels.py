"""A model's or a dataset's classes."""

import operator
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from libreseg.errors import DataError, UsageError, some, suggestion

Classes = int | str | Iterable[int | str]
Names = Sequence[str] | Mapping[Any, str]


@dataclass(frozen=True)
class Labels:
    names: tuple[str, ...]
    things: tuple[int, ...] | None = None
    """Indices of the countable classes; None where nobody has said."""
    ids: tuple[int, ...] | None = None
    """Each class's category id in COCO files, where that is not its index."""

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> "Labels":
        things, ids = (None if fields.get(key) is None else tuple(map(int, fields[key])) for key in ("things", "ids"))
        return cls(tuple(fields["names"]), things, ids)

    def __len__(self) -> int:
        return len(self.names)

    @property
    def ignore_index(self) -> int:
        """What a class map holds where no class applies."""
        return 255 if len(self) <= 255 else 65535

    def category_id(self, index: int) -> int:
        return self.ids[index] if self.ids else index

    def indices(self, classes: Classes, argument: str) -> tuple[int, ...]:
        """Resolve a user's class indices and names; `argument` names them in errors."""
        if hasattr(classes, "tolist"):
            classes = classes.tolist()
        found: set[int] = set()
        for item in classes if isinstance(classes, Iterable) and not isinstance(classes, str) else [classes]:
            if isinstance(item, str):
                named = [index for index, name in enumerate(self.names) if folded(name) == folded(item)]
                if named:
                    found.update(named)
                    continue
                if not item.strip().isdecimal():
                    raise UsageError(f"{argument}: there is no class {item!r}.{suggestion(item, self.names)}")
                item = int(item)
            if isinstance(item, bool) or not hasattr(item, "__index__") or not 0 <= item < len(self):
                raise UsageError(f"{argument}: {item!r} is not a class name or an index from 0 to {len(self) - 1}.")
            found.add(operator.index(item))
        return tuple(sorted(found))

    def positions_in(self, other: "Labels", mine: str, theirs: str) -> list[int]:
        """Each of these classes' index in `other`, by name.

        Lists that differ only in spelling (the same count, and every shared name at the same index) go by position.
        """
        ours, others = [folded(name) for name in self.names], [folded(name) for name in other.names]
        index = {name: position for position, name in enumerate(others)}
        if len(ours) == len(others) and all(a == b or a not in index for a, b in zip(ours, others, strict=True)):
            return list(range(len(ours)))
        if missing := [name for name, key in zip(self.names, ours, strict=True) if key not in index]:
            raise DataError(
                f"Classes of {mine} are missing from {theirs}: {some(missing)}.{suggestion(missing[0], other.names)}"
            )
        if repeated := sorted({name for name in ours if ours.count(name) > 1 or others.count(name) > 1}):
            raise DataError(f"Cannot match {mine} to {theirs}: several classes are named {some(repeated)}.")
        return [index[name] for name in ours]


def folded(name: str) -> str:
    """A name without the case, spacing, hyphens, underscores and Unicode forms that vary between tools."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold() or name


def ordered_names(names: Names) -> tuple[str, ...]:
    """Names from a list, or from a mapping whose keys count from 0. Raises ValueError otherwise."""
    if isinstance(names, Mapping):
        by_index = {int(key): name for key, name in names.items()}
        if sorted(by_index) != list(range(len(names))):
            raise ValueError(f"its keys must count from 0 without gaps, but are {some(sorted(by_index))}")
        names = [by_index[index] for index in range(len(names))]
    if isinstance(names, str) or not len(names) or not all(isinstance(name, str) and name.strip() for name in names):
        raise ValueError("it must be a list of names, or a mapping from index to name")
    return tuple(name.strip() for name in names)
