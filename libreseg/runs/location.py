"""Which folder a run gets: `project/name`, or `name2`, `name3` and so on."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from libreseg.errors import UsageError
from libreseg.files import PathLike, writing
from libreseg.runs.journal import JOURNAL


@dataclass(frozen=True)
class RunLocation:
    project: PathLike
    name: str
    exist_ok: bool = False

    @property
    def first(self) -> Path:
        """The folder without a number."""
        name = Path(self.name)
        if not self.name or name.is_absolute() or ".." in name.parts:
            raise UsageError(f"name={self.name!r} must name a folder inside project=. Use project= to save elsewhere.")
        project = Path(self.project).expanduser()
        if any(folder.is_file() for folder in (project, *project.parents)):
            raise UsageError(f"project={str(self.project)!r} is a file, or lies in one. Pass a folder.")
        return project / name

    def redirected(self, output_path: PathLike) -> tuple["RunLocation", Path | None]:
        """The location for a folder; or for a name with an extension, this location and that file."""
        path = Path(output_path).expanduser()
        if path.suffix and not path.is_dir():
            return self, path
        path = Path(os.path.abspath(path)) if path.name in ("", "..") else path
        return RunLocation(path.parent, path.name, exist_ok=True), None

    def create(self) -> Path:
        """A folder that did not exist, unless `exist_ok`."""
        first = self.first
        with writing(first):
            first.parent.mkdir(parents=True, exist_ok=True)
            if self.exist_ok:
                first.mkdir(exist_ok=True)
                return first
            while True:
                folder = _numbered(first, _free_number(first))
                try:
                    folder.mkdir()
                except FileExistsError:  # another process was quicker
                    continue
                return folder

    def earlier(self) -> list[Path]:
        """The folders that runs of this name have used, the last used first."""
        first = self.first
        if self.exist_ok or not first.parent.is_dir():
            return [first] if first.is_dir() else []
        pattern = re.compile(re.escape(first.name) + r"([2-9]|[1-9][0-9]+)?")
        folders = [first.parent / name for name in os.listdir(first.parent) if pattern.fullmatch(name)]
        return sorted(filter(Path.is_dir, folders), key=_last_use, reverse=True)


def _numbered(first: Path, number: int) -> Path:
    return first if number == 1 else Path(f"{first}{number}")


def _free_number(first: Path) -> int:
    """One whose folder does not exist, though the one before it does. Found by doubling, then halving."""
    taken, free = 0, 1
    while os.path.lexists(_numbered(first, free)):
        taken, free = free, 2 * free
    while free - taken > 1:
        middle = (taken + free) // 2
        taken, free = (middle, free) if os.path.lexists(_numbered(first, middle)) else (taken, middle)
    return free


def _last_use(folder: Path) -> tuple[int, int, str]:
    """Where the clock is too coarse to tell, the higher number counts as later."""
    journal = folder / JOURNAL
    return (journal if journal.exists() else folder).stat().st_mtime_ns, len(folder.name), folder.name
