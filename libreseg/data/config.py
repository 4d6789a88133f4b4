"""A dataset's YAML file, or the fields that an export's folder would have in one."""

import difflib
import os
import re
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import Any, TypeVar

from libreseg.data import shapes
from libreseg.data.discovery import discover, discover_around
from libreseg.data.image_index import ImageIndex
from libreseg.data.names import sounds_like_labels, sounds_secondary
from libreseg.errors import DataError, UsageError, preview
from libreseg.files import PathLike
from libreseg.formats.text import parse_int, read_yaml
from libreseg.labels import ordered_names
from libreseg.sources.paths import candidates, images_in, lines_of

T = TypeVar("T")

SPLITS = ("train", "val", "test")
_KEYS = (
    *("path", "names", "nc", "annotations", "panoptic_dir", "things", "bands"),
    *("labels", "masks_dir", "mask_suffix", "missing_masks", "ignore_index", "label_mapping", "reduce_zero_label"),
)
_SYNONYMS = {"valid": "val", "validation": "val", "reduce_labels": "reduce_zero_label"}
_NOTHING = ("", "~", "null", "Null", "NULL", "None")


class DatasetConfig:
    """Values are text as typed. Paths resolve against `path`, which resolves against the file, never the caller."""

    def __init__(self, data: PathLike, for_objects: bool = False) -> None:
        self.for_objects = for_objects
        """Whether labels that tell objects apart are wanted, where it has class masks too."""
        self.file = _locate(data)
        """The YAML; else the folder or the COCO JSON that stands for one."""
        self.is_discovered = self.file.is_dir() or self.file.suffix.lower() == ".json"
        if self.file.is_dir():
            self.root, self.fields = self.file, discover(self.file)
        elif self.is_discovered:
            self.root, self.fields = discover_around(self.file)
        else:
            self.root, self.fields = self.file.parent, self._checked(read_yaml(self.file))
        if typed := self.get("path"):
            tried = self._candidates("path", typed)
            if PureWindowsPath(typed).name == self.root.name:  # the file lies in that folder, which has moved
                tried.append(self.root)
            self.root = self._existing("path", tried)

    def get(self, key: str, split: str | None = None) -> Any:
        """A key's value, or None. With `split`, a mapping gives that split's."""
        value = self.fields.get(key)
        if split and isinstance(value, dict):
            by_split = {_key(name): entry for name, entry in value.items()}
            if _key(split) not in by_split:
                raise self.fault(key, f"it has no entry for the split {split!r}")
            return by_split[_key(split)]
        return value

    def has(self, key: str, split: str) -> bool:
        value = self.fields.get(key)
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

    def has_split(self, split: str) -> bool:
        return bool(self.get(_key(split)))

    def places(self, split: str) -> list[Path]:
        """The folders and list files that hold a split's images."""
        value = self.get(_key(split))
        if not value:
            raise DataError(f"{self.file} has no split {split!r}. It has: {', '.join(self.splits()) or 'none'}.")
        return [self.locate(split, typed) for typed in (value if isinstance(value, list) else [value])]

    def images(self, place: Path) -> list[Path]:
        """The images in one of `places`. A list file has a path or a bare id on each line."""
        if place.is_dir():
            return list(images_in(place))
        listed = {line: self._listed_image(line, place) for line in lines_of(place)}
        if missing := [line for line, path in listed.items() if not path.is_file()]:
            raise DataError(f"{place} lists {preview(missing)}, which does not exist. Correct or remove the line.")
        return list(listed.values())

    def image_index(self, split: str) -> ImageIndex:
        places = self.places(split)
        return ImageIndex(places[0], lambda: (image for place in places for image in self.images(place)))

    def _listed_image(self, line: str, place: Path) -> Path:
        for path in candidates(line, (place.parent, self.root)):
            if path.is_file():
                return path
        name = line.replace("\\", "/")
        has_suffix = bool(self._photos.named_like(name))
        return self._photos.find(name if has_suffix else f"{name}.any", place)

    @cached_property
    def _photos(self) -> ImageIndex:
        """All the images under the root that are no labels."""

        def photos() -> Iterator[Path]:
            for image in images_in(self.root):
                top_folder = image.relative_to(self.root).parts[:-1][:1]
                if not any(sounds_like_labels(name) or sounds_secondary(name) for name in top_folder):
                    yield image

        return ImageIndex(self.root, photos)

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
        only_adds_to_its_folder = fields.keys().isdisjoint({*SPLITS, "path"}) and not fields.keys().isdisjoint(_KEYS)
        return discover(self.file.parent) | fields if only_adds_to_its_folder else fields


def _locate(data: PathLike) -> Path:
    if not isinstance(data, str | os.PathLike):
        raise UsageError(f"data={data!r}: pass a dataset's folder or YAML file, or 'shapes'.")
    path = Path(os.path.expanduser(data))
    if data == "shapes" and not path.is_file() and not (path / "data.yaml").exists():
        return shapes.dataset()
    path = Path(os.path.abspath(path))
    if not path.exists():
        raise DataError(f"The dataset {path} does not exist. Pass its folder or its YAML file as data=.")
    return _yaml_in(path) or path


def _yaml_in(folder: Path) -> Path | None:
    """The one with a usual name, or else the only one that lists classes."""
    files = sorted(file for file in folder.glob("[!.]*.y*ml") if file.is_file())
    if usual := [file for file in files if file.stem in ("data", "dataset")]:
        return usual[0]
    with_names = [file for file in files if re.search(rb"\bnames *:", file.read_bytes())]
    if len(with_names) > 1:
        raise DataError(f"{folder} has several YAML files: {preview(file.name for file in with_names)}. Pass one.")
    return with_names[0] if with_names else None


def _key(typed: str) -> str:
    key = typed.strip().lower().replace("-", "_").replace(" ", "_")
    return _SYNONYMS.get(key, key)
