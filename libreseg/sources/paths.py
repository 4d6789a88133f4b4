"""Finding image files: in a folder, by a pattern, or from a list."""

import glob
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from libreseg.errors import DataError
from libreseg.files import RUN_MARKER, read_lines
from libreseg.sources.images import IMAGE_SUFFIXES
from libreseg.sources.urls import scheme
from libreseg.sources.video import VIDEO_SUFFIXES


def images_in(folder: Path, above: tuple[str, ...] = ()) -> Iterator[Path]:
    """Recursive and sorted. Passes over hidden entries, other files, earlier runs' outputs and looping links."""
    real = os.path.realpath(folder)
    if real in above or (above and (folder / RUN_MARKER).exists()):
        return
    try:
        with os.scandir(folder) as found:
            entries = sorted((entry.name, entry.is_dir()) for entry in found if not entry.name.startswith("."))
    except OSError as error:
        raise DataError(f"Cannot list {folder}: {error.strerror}.") from error
    for name, is_folder in entries:
        if is_folder:
            yield from images_in(folder / name, (*above, real))
        elif os.path.splitext(name)[1].lower() in IMAGE_SUFFIXES:
            yield folder / name


def matching(pattern: str) -> Iterator[Path]:
    """The images and videos that a glob matches, its extension in any letter case."""
    stem, suffix = os.path.splitext(pattern)
    if suffix[1:].isalnum():
        pattern = f"{stem}." + "".join(f"[{letter.lower()}{letter.upper()}]" for letter in suffix[1:])
    root = next(parent for parent in Path(pattern).parents if os.path.isdir(parent))  # literal, brackets and all
    for name in sorted(glob.glob(str(Path(pattern).relative_to(root)), root_dir=root, recursive=True)):
        if (root / name).suffix.lower() in IMAGE_SUFFIXES | VIDEO_SUFFIXES and (root / name).is_file():
            yield root / name


def listed_in(file: Path, roots: Sequence[Path]) -> Iterator[Path | str]:
    """A text file's paths and URLs, one a line."""
    for line in read_lines(file):
        line = line[1:-1] if line[0] == line[-1] and line[0] in "\"'" else line
        if scheme(line):
            yield line
        else:
            tried = candidates(line, roots)
            yield next(filter(os.path.exists, tried), tried[0])


def candidates(typed: str, roots: Sequence[Path]) -> list[Path]:
    """Where a path written in a file may lead: under each root, as typed or with Windows' separators."""
    spellings = (typed, typed.replace("\\", "/"))
    return list(dict.fromkeys(root / os.path.expanduser(spelling) for root in roots for spelling in spellings))
