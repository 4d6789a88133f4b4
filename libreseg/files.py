"""Writing files that are never seen half done, and telling when a file has changed."""

import itertools
import os
import stat
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from libreseg.errors import OutputError

PathLike = str | os.PathLike[str]

RUN_MARKER = ".libreseg-run"
"""Lies in every folder that holds only outputs, so that a search for images can pass over the folder."""
PARTIAL_SUFFIX = ".libreseg-partial"
_SYNCED_BYTES = 2**20
_MANY_FILES = 1000


def open_regular(path: Path) -> BinaryIO:
    """Open a file to read. Raises OSError for a pipe or a device, which could block for ever."""
    if not stat.S_ISREG(path.stat().st_mode):
        raise OSError("it is not a regular file")
    return path.open("rb")


def stamp(path: PathLike) -> str:
    """Changes when the file does, but not when it is renamed. Empty if there is no file."""
    try:
        status = os.stat(path)
    except OSError:
        return ""
    return f"{status.st_size}@{status.st_mtime_ns}"


def folder_of(path: Path) -> str:
    """Empty, or with its last separator. It is several times as quick as `parent`, which counts in a long list."""
    return str(path).removesuffix(path.name)


def first_inside(files: Iterable[Path], folder: Path) -> Path | None:
    """A file that really lies in `folder` or below, by whatever links either is reached."""
    real_folder = os.path.realpath(folder)
    by_parent: dict[str, list[Path]] = {}
    for file in files:
        by_parent.setdefault(folder_of(file), []).append(file)
    for parent, siblings in by_parent.items():
        if Path(os.path.realpath(parent)).is_relative_to(real_folder):
            return siblings[0]
        if len(siblings) < _MANY_FILES or _may_hold_links(parent):
            for link in filter(os.path.islink, siblings):
                if Path(os.path.realpath(link)).is_relative_to(real_folder):
                    return link
    return None


def _may_hold_links(folder: str) -> bool:
    """One listing is far quicker than asking about each of many files."""
    with suppress(OSError), os.scandir(folder or os.curdir) as entries:
        return any(entry.is_symlink() for entry in entries)
    return True


def free_name(stem: str, suffix: str) -> str:
    """With a number, if a file has that name."""
    names = itertools.chain([stem + suffix], (f"{stem}-{number}{suffix}" for number in itertools.count(2)))
    return next(name for name in names if not os.path.lexists(name))


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Names `path` in any fault of the file system inside the block."""
    try:
        yield
    except OutputError:
        raise
    except OSError as error:
        raise OutputError(f"Cannot write {path}: {error.strerror or error}.") from error


@contextmanager
def partial_file(path: Path) -> Iterator[Path]:
    """A hidden sibling to write and then rename to `path`. If the block leaves it there, it is removed."""
    partial = path.absolute().with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    with writing(path):
        partial.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield partial
    finally:
        with suppress(OSError):
            partial.unlink()


def fill(partial: Path, content: bytes) -> None:
    """Write all of `content`, or raise OSError. Large files, such as weights, are on the disk when this returns."""
    with partial.open("wb") as file:
        file.write(content)
        if len(content) >= _SYNCED_BYTES:
            file.flush()
            os.fsync(file.fileno())
    if partial.stat().st_size != len(content):
        raise OSError("only a part of it was stored")


def write_whole(path: Path, content: bytes) -> None:
    """`path` either holds all of `content`, or is as it was."""
    with partial_file(path) as partial, writing(path):
        fill(partial, content)
        partial.replace(path)
