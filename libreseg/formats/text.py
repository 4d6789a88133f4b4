"""YAML, JSON and lists of lines, as people write them."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from libreseg.errors import DataError
from libreseg.files import open_regular

MAX_YAML_DEPTH = 50
MAX_YAML_VALUES = 1_000_000
_FLAGS = {"1": True, "true": True, "yes": True, "on": True, "0": False, "false": False, "no": False, "off": False}
_YAML_LOADER: Any = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


class _TextLoader(_YAML_LOADER):
    """Leaves every scalar as typed, so that `no` and `010` stay names, but follows merge keys."""

    flatten_mapping = yaml.SafeLoader.flatten_mapping

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        for key, _ in node.value:
            if key.value == "<<":
                key.tag = "tag:yaml.org,2002:merge"
        self.flatten_mapping(node)  # type: ignore[misc]
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> Any:
    """A YAML file, with every scalar as text."""
    try:
        content = _read_bytes(path)
        _check_yaml_size(content)
        return yaml.load(content, _TextLoader)
    except (OSError, yaml.YAMLError, RecursionError) as error:
        raise DataError(f"Cannot read {path} as YAML in UTF-8: {' '.join(str(error).split())}") from error


def _check_yaml_size(content: bytes) -> None:
    """Counts values as aliases would expand them, without building any."""
    total = 0
    unclosed: list[tuple[str | None, int]] = []  # each open collection's anchor, and the total before it
    size_of_anchor: dict[str | None, int] = {}
    for event in yaml.parse(content, _YAML_LOADER):
        if isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((event.anchor, total))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, total_before = unclosed.pop()
            size_of_anchor[anchor] = total - total_before
        total += size_of_anchor.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(unclosed) > MAX_YAML_DEPTH:
            raise yaml.YAMLError(f"it is nested past the limit of {MAX_YAML_DEPTH} levels")
        if total > MAX_YAML_VALUES:
            raise yaml.YAMLError(f"it expands past the limit of {MAX_YAML_VALUES:,} values")


def read_json(path: Path) -> Any:
    try:
        return json.loads(_read_bytes(path))
    except (OSError, ValueError) as error:
        raise DataError(f"Cannot read {path} as JSON: {error}") from error
    except RecursionError:
        raise DataError(f"Cannot read {path} as JSON: it is nested too deeply.") from None


@contextmanager
def parsing(where: object, format_name: str) -> Iterator[None]:
    """Turns a fault in a file's entries, inside the block, into a DataError that names the file."""
    try:
        yield
    except (LookupError, TypeError, AttributeError) as error:
        cause = f"an entry lacks {error}" if isinstance(error, KeyError) else "an entry has the wrong type"
        raise DataError(f"{where} is not {format_name}: {cause}.") from error
    except (ValueError, OSError) as error:
        raise DataError(f"{where}: {str(error).rstrip('.')}.") from error


def read_lines(path: Path) -> list[str]:
    """A text file's lines, trimmed, without blank lines and # comments."""
    try:
        lines = [line.strip() for line in _read_bytes(path).decode("utf-8-sig").splitlines()]
    except (OSError, UnicodeError) as error:
        raise DataError(f"Cannot read {path} as UTF-8 text: {error}") from error
    return [line for line in lines if line and not line.startswith("#")]


def _read_bytes(path: Path) -> bytes:
    with open_regular(path) as file:
        return file.read()


def to_json(value: Any, indent: int | None = None) -> str:
    """Strict JSON, in which NaN is null.

    Args:
        value: Dicts, lists, numbers and text, such as the scores that `val` returns.
        indent: Spaces per level. By default, all is on one line.
    """
    return json.dumps(_without_nan(value), indent=indent)


def _without_nan(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nan(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_without_nan(entry) for entry in value]
    return None if isinstance(value, float) and math.isnan(value) else value


def parse_flag(value: Any) -> bool:
    """A truth value as YAML and JSON files spell it. Raises ValueError."""
    word = str(value or 0).strip().lower().removesuffix(".0")
    if word not in _FLAGS:
        raise ValueError(f"{value!r} is neither true nor false")
    return _FLAGS[word]


def parse_name(value: Any) -> str:
    """A class's name in a label file. Raises ValueError."""
    if value is None or not str(value).strip():
        raise ValueError("a class has no name")
    return str(value).strip()


def parse_int(value: Any) -> int:
    """An integer, also when it is spelled 7.0 or "7". Raises ValueError."""
    return value if type(value) is int else int(str(value).strip().removesuffix(".0"))
