"""Finding image files: in a folder, by a pattern, or from a list."""

import fnmatch
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from libreseg.errors import DataError
from libreseg.files import RUN_MARKER
from libreseg.formats.images import IMAGE_SUFFIXES
from libreseg.formats.text import read_lines
from libreseg.formats.video import VIDEO_SUFFIXES
from libreseg.sources.urls import scheme


def is_pattern(text: str) -> bool:
    return re.search(r"[*?[]", text) is not None


def images_in(folder: Path) -> Iterator[Path]:
    """The image files in a folder and below it, sorted."""
    return _search(folder, ("**", "*"), IMAGE_SUFFIXES)


def files_in(folder: Path, suffix: str) -> Iterator[Path]:
    return _search(folder, ("**", "*"), frozenset({suffix}))


def matching(pattern: str) -> Iterator[Path]:
    """The images and videos that a glob matches, its extension in any letter case."""
    stem, suffix = os.path.splitext(pattern)
    if suffix[1:].isalnum():
        pattern = f"{stem}." + "".join(f"[{letter.lower()}{letter.upper()}]" for letter in suffix[1:])
    root = next(parent for parent in Path(pattern).parents if os.path.isdir(parent))  # literal, brackets and all
    parts = Path(pattern).relative_to(root).parts
    return _search(root, (*parts, "*") if parts[-1] == "**" else parts, IMAGE_SUFFIXES | VIDEO_SUFFIXES)


def _search(root: Path, parts: Sequence[str], suffixes: frozenset[str]) -> Iterator[Path]:
    """The files under `root` whose path matches a glob's parts, in sorted order.

    Wildcards pass over hidden entries, `*` and `**` over earlier runs' outputs, and a folder that several links lead
    to is searched once. The folders are walked by hand because no library's glob can be told to pass over any.
    """
    searched: set[tuple[str, frozenset[int]]] = set()
    last, endings = len(parts) - 1, tuple(suffixes)

    def search(folder: Path, positions: frozenset[int]) -> Iterator[Path]:
        """`positions` are the parts that the folder's entries may match."""
        for position in range(last):
            if position in positions and parts[position] == "**":  # which may stand for no folder at all
                positions |= {position + 1}
        if (visit := (os.path.realpath(folder), positions)) in searched:
            return
        searched.add(visit)
        for name, is_folder in _entries(folder):
            if not is_folder:
                if last in positions and name.lower().endswith(endings) and _matches(name, parts[last]):
                    yield folder / name
                continue
            matched = [position for position in positions if _matches(name, parts[position])]
            if (folder / name / RUN_MARKER).exists():
                matched = [position for position in matched if parts[position] not in ("*", "**")]
            if following := {at if parts[at] == "**" else at + 1 for at in matched if at < last}:
                yield from search(folder / name, frozenset(following))

    return search(root, frozenset({0}))


def _entries(folder: Path) -> Iterator[tuple[str, bool]]:
    """Each entry's name, and whether it is a folder. A link that leads nowhere counts as a file."""
    try:
        with os.scandir(folder) as entries:
            is_folder = {
                entry.name: os.path.isdir(entry) if entry.is_symlink() else entry.is_dir() for entry in entries
            }
    except OSError as error:
        raise DataError(f"Cannot list {folder}: {error.strerror}.") from error
    return ((name, is_folder[name]) for name in sorted(is_folder))


def _matches(name: str, part: str) -> bool:
    if name.startswith(".") and not part.startswith("."):
        return False
    return part in ("*", "**") or fnmatch.fnmatch(name, part)


def lines_of(file: Path) -> list[str]:
    """A list file's entries, without the quotes that a file manager puts around a copied path."""
    return [line[1:-1] if line[0] == line[-1] and line[0] in "\"'" else line for line in read_lines(file)]


def listed_in(file: Path, roots: Sequence[Path]) -> Iterator[Path | str]:
    """A text file's paths and URLs, one a line. A path is taken under the first of `roots` that has it."""
    for line in lines_of(file):
        if scheme(line):
            yield line
        else:
            tried = candidates(line, roots)
            yield next(filter(os.path.exists, tried), tried[0])


def candidates(typed: str, roots: Sequence[Path]) -> list[Path]:
    """Where a path written in a file may lead: under each root, as typed or with Windows' separators."""
    spellings = (typed, typed.replace("\\", "/"))
    return list(dict.fromkeys(root / os.path.expanduser(spelling) for root in roots for spelling in spellings))
