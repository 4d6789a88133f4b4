"""A dataset's YAML file."""

import difflib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from libreseg.data import shapes
from libreseg.errors import DataError, UsageError, preview
from libreseg.files import PathLike
from libreseg.formats.text import parse_int, read_yaml
from libreseg.labels import ordered_names
from libreseg.sources.paths import candidates, images_in, listed_in

T = TypeVar("T")

SPLITS = ("train", "val", "test")
_KEYS = (
    *("path", "names", "nc", "annotations", "panoptic_dir", "things"),
    *("masks_dir", "ignore_index", "label_mapping", "reduce_zero_label"),
)
_SYNONYMS = {"valid": "val", "validation": "val", "reduce_labels": "reduce_zero_label"}
_NOTHING = ("", "~", "null", "Null", "NULL", "None")


class DatasetConfig:
    """Values are text as typed. Paths resolve against `path`, which resolves against the file, never the caller."""

    def __init__(self, data: PathLike) -> None:
        if not isinstance(data, str | os.PathLike):
            raise UsageError(f"data={data!r}: pass the path of a dataset's YAML file, or 'shapes'.")
        file = Path(os.path.expanduser(data))
        if data == "shapes" and not file.is_file() and not (file / "data.yaml").exists():
            file = shapes.dataset()
        self.file = Path(os.path.abspath(file / "data.yaml" if file.is_dir() else file))
        if not self.file.is_file():
            raise DataError(f"The dataset file {self.file} does not exist. Pass its YAML as data=.")
        self._fields = self._checked(read_yaml(self.file))
        self.root = self.file.parent
        if typed := self.get("path"):
            tried = self._candidates("path", typed)
            if Path(typed).parts == (self.root.name,):  # the file itself lies in the folder that it names
                tried.append(self.root)
            self.root = self._existing("path", tried)

    def get(self, key: str, split: str | None = None) -> Any:
        """A key's value, or None. With `split`, a mapping gives that split's."""
        value = self._fields.get(key)
        if split and isinstance(value, dict):
            by_split = {_key(name): entry for name, entry in value.items()}
            if _key(split) not in by_split:
                raise self.fault(key, f"it has no entry for the split {split!r}")
            return by_split[_key(split)]
        return value

    def has(self, key: str, split: str) -> bool:
        value = self._fields.get(key)
        return _key(split) in map(_key, value) if isinstance(value, dict) else bool(value)

    def parsed(self, key: str, parse: Callable[[Any], T]) -> T | None:
        """A key's value through `parse`, which raises ValueError; None if it is not given."""
        try:
            return parse(self.get(key)) if self.get(key) else None
        except ValueError as error:
            raise self.fault(key, error) from error

    def fault(self, key: str, cause: object) -> DataError:
        return DataError(f"{self.file}, key '{key}': {str(cause).rstrip('.')}.")

    def names(self) -> tuple[str, ...] | None:
        if self.get("names") is None:
            return None
        try:
            names = ordered_names(self.get("names"))
            if parse_int(self.get("nc") or len(names)) != len(names):
                raise ValueError(f"it has {len(names)} names, but nc is {self.get('nc')}")
        except ValueError as error:
            raise self.fault("names", error) from error
        return names

    def locate(self, key: str, typed: Any) -> Path:
        return self._existing(key, self._candidates(key, typed))

    def splits(self) -> list[str]:
        return [split for split in SPLITS if self.get(split)]

    def places(self, split: str) -> list[Path]:
        """The folders and list files that hold a split's images."""
        value = self.get(_key(split))
        if not value:
            raise DataError(f"{self.file} has no split {split!r}. It has: {', '.join(self.splits()) or 'none'}.")
        return [self.locate(split, typed) for typed in (value if isinstance(value, list) else [value])]

    def images(self, place: Path) -> list[Path]:
        """The images in one of `places`."""
        if place.is_dir():
            return list(images_in(place))
        listed = [Path(entry) for entry in listed_in(place, (place.parent, self.root))]
        if missing := [str(path) for path in listed if not path.exists()]:
            raise DataError(f"{place} lists {preview(missing)}, which does not exist. Correct or remove the line.")
        return listed

    def _candidates(self, key: str, typed: Any) -> list[Path]:
        if not isinstance(typed, str):
            raise self.fault(key, "it must be a path")
        spellings = dict.fromkeys((typed, typed.strip(), typed.removeprefix("../")))  # Roboflow adds a stray ../
        return [path for spelling in spellings for path in candidates(spelling, [self.root])]

    def _existing(self, key: str, tried: list[Path]) -> Path:
        for path in tried:
            if os.path.exists(path):
                return Path(os.path.abspath(path))
        raise self.fault(key, f"nothing is there. Tried {preview(map(str, tried))}")

    def _checked(self, fields: Any) -> dict[str, Any]:
        """Other tools' keys pass, but not a near miss of ours, which would silently change the score."""
        if not isinstance(fields, dict):
            raise DataError(f"{self.file} is not a dataset YAML: it needs keys such as val and names.")
        fields = {_key(key): value for key, value in fields.items() if value not in _NOTHING}
        unused = [key for key in _KEYS if key not in fields]
        for key in fields.keys() - {*SPLITS, *_KEYS}:
            if near := difflib.get_close_matches(key, unused, n=1, cutoff=0.8):
                raise self.fault(key, f"this key is unknown. Rename it to {near[0]!r}, or remove it")
        return fields


def _key(typed: str) -> str:
    key = typed.strip().lower().replace("-", "_").replace(" ", "_")
    return _SYNONYMS.get(key, key)
