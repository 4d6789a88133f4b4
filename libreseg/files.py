"""Reading settings, and writing files that are never seen half done."""

import itertools
import json
import math
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from libreseg.errors import DataError, UsageError

PathLike = str | os.PathLike[str]

RUN_MARKER = ".libreseg-run"
"""Lies in every folder of outputs, so that a search for images can pass over the folder."""


def read_yaml(path: Path) -> Any:
    """Parse YAML with every scalar left as typed, so that `no` and `010` stay names."""
    try:
        return yaml.load(path.read_bytes(), getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    except (OSError, yaml.YAMLError) as error:
        raise DataError(f"Cannot read {path} as YAML in UTF-8: {' '.join(str(error).split())}") from error


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise DataError(f"Cannot read {path} as JSON: {error}") from error


def read_lines(path: Path) -> list[str]:
    """A text file's lines, trimmed, without blank lines and # comments."""
    try:
        lines = [line.strip() for line in path.read_text("utf-8-sig").splitlines()]
    except (OSError, UnicodeError) as error:
        raise DataError(f"Cannot read {path} as UTF-8 text: {error}") from error
    return [line for line in lines if line and not line.startswith("#")]


def to_json(value: Any, indent: int | None = None) -> str:
    """Strict JSON, in which NaN is null."""

    def strict(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: strict(entry) for key, entry in item.items()}
        if isinstance(item, list | tuple):
            return [strict(entry) for entry in item]
        return None if isinstance(item, float) and math.isnan(item) else item

    return json.dumps(strict(value), indent=indent)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a hidden sibling to write; it becomes `path` only if the block finishes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial{path.suffix}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    with atomic(path) as partial:
        partial.write_text(to_json(value))


def stamp(path: PathLike) -> str:
    """Changes when the file does; empty if there is none."""
    try:
        status = os.stat(path)
    except OSError:
        return ""
    return f"{status.st_size}@{status.st_mtime_ns}"


def new_run(project: PathLike, name: str, exist_ok: bool) -> Path:
    """Create `project/name`, or the first free one of `name2`, `name3`, ..."""
    for folder in _run_folders(project, name):
        try:
            folder.mkdir(parents=True)
            (folder / RUN_MARKER).touch()
        except FileExistsError:
            if not exist_ok:
                continue
        break
    return folder


def earlier_runs(project: PathLike, name: str) -> list[Path]:
    """The folders that `new_run` made for this name, newest first."""
    return list(itertools.takewhile(Path.exists, _run_folders(project, name)))[::-1]


def _run_folders(project: PathLike, name: str) -> Iterator[Path]:
    if not name or Path(name).is_absolute() or ".." in Path(name).parts:
        raise UsageError(f"name={name!r} must name a folder inside project=. Use project= to save elsewhere.")
    root = Path(project).expanduser()
    if any(folder.is_file() for folder in (root, *root.parents)):
        raise UsageError(f"project={str(project)!r} is a file, or lies in one. Pass a folder.")
    yield root / name
    yield from (root / f"{name}{number}" for number in itertools.count(2))
