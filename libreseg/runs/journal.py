"""A run folder's record of the files that libreseg wrote in it.

It is a file of JSON lines that is only appended to, so a kill can damage no more than its last line.
"""

import json
import os
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from libreseg.files import open_regular, stamp, write_whole

JOURNAL = ".libreseg-journal"
_SPARE_LINES = 1000


class Fingerprint(NamedTuple):
    """Tells a file that we wrote from one that someone has changed or put in its place."""

    stamp: str
    size: int
    checksum: int

    @classmethod
    def of(cls, path: Path, content: bytes | None = None) -> "Fingerprint":
        """`content` spares reading the file."""
        return cls(stamp(path), path.stat().st_size, _checksum(path) if content is None else zlib.crc32(content))

    def matches(self, path: Path) -> bool:
        """The checksum is needed only where the folder has been copied, which changes the files' times."""
        return stamp(path) == self.stamp or (path.stat().st_size == self.size and _checksum(path) == self.checksum)


@dataclass
class Group:
    """Files that are made, and go stale, together."""

    files: dict[str, list[Fingerprint]] = field(default_factory=dict)
    """By path in the folder. A file is recorded before it is put in place, so its earlier version is kept too."""
    facts: dict[str, Any] = field(default_factory=dict)
    """What their writer wants to know about them later."""


class Journal:
    """Use it only while holding the folder's lock."""

    _last_closed: "tuple[str, Journal] | None" = None
    """With its file's stamp. A loop that saves into one folder would otherwise parse a longer file at each call."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.groups: dict[str, Group] = {}
        self.was_interrupted = False
        """Whether the last run was killed."""
        self._jobs: set[str] = set()
        self._line_count = 0
        self._damaged = False
        if path.exists():
            self._read()

    @classmethod
    def open(cls, folder: Path) -> "Journal":
        path = folder / JOURNAL
        closed, cls._last_closed = cls._last_closed, None
        journal = closed[1] if closed and (closed[1].path, closed[0]) == (path, stamp(path)) else cls(path)
        journal._start_appending()
        return journal

    def close(self) -> None:
        """Never raises: a journal that could not be ended only looks interrupted."""
        with suppress(OSError), self._file:
            self._append({"running": False})
            Journal._last_closed = (stamp(self.path), self)

    def add_job(self, job: str) -> None:
        if job not in self._jobs:
            self._append({"job": job})

    def add_file(self, group: str, name: str, versions: list[Fingerprint]) -> None:
        self._append({"group": group, "file": name, "versions": versions})

    def set_facts(self, group: str, facts: dict[str, Any]) -> None:
        self._append({"group": group, "facts": facts})

    def drop(self, group: str) -> None:
        self._append({"drop": group})

    def _read(self) -> None:
        with open_regular(self.path) as file:
            for text in file:
                self._damaged |= not text.endswith(b"\n")
                try:
                    self._apply(json.loads(text))
                except (ValueError, LookupError, TypeError, RecursionError):
                    self._damaged = True

    def _start_appending(self) -> None:
        lines_needed = sum(len(group.files) + 1 for group in self.groups.values())
        is_bloated = self._line_count > 2 * lines_needed + _SPARE_LINES
        if self._damaged or is_bloated or self.path.is_symlink():
            lines = list(self._lines())
            write_whole(self.path, b"".join(map(_encoded, lines)))
            self._line_count, self._damaged = len(lines), False
        interrupted = self.was_interrupted
        self._file = self.path.open("ab")
        self._append({"running": True})
        self.was_interrupted = interrupted

    def _append(self, line: dict[str, Any]) -> None:
        try:
            self._file.write(_encoded(line))
            self._file.flush()
        except OSError:
            self._damaged = True
            raise
        self._apply(line)

    def _apply(self, line: dict[str, Any]) -> None:
        self._line_count += 1
        if "running" in line:
            self.was_interrupted = line["running"]
        elif "job" in line:
            self._jobs.add(line["job"])
        elif "drop" in line:
            self.groups.pop(line["drop"], None)
        elif "facts" in line:
            self.groups.setdefault(line["group"], Group()).facts = line["facts"]
        elif _stays_inside(line["file"]):
            versions = [Fingerprint(*version) for version in line["versions"]]
            self.groups.setdefault(line["group"], Group()).files[line["file"]] = versions

    def _lines(self) -> Iterator[dict[str, Any]]:
        """The fewest that give the same state."""
        yield {"running": self.was_interrupted}
        yield from ({"job": job} for job in self._jobs)
        for name, group in self.groups.items():
            yield from ({"group": name, "file": file, "versions": versions} for file, versions in group.files.items())
            yield {"group": name, "facts": group.facts}


def has_job(folder: Path, job: str) -> bool:
    """Whether a run of that job has used the folder. It needs no lock."""
    path = folder / JOURNAL
    return path.is_file() and _encoded({"job": job}) in path.read_bytes()


def _encoded(line: dict[str, Any]) -> bytes:
    return json.dumps(line).encode() + b"\n"


def _stays_inside(name: str) -> bool:
    """A journal may have come with a folder from elsewhere."""
    path = PurePosixPath(name.replace(os.sep, "/"))
    return not path.is_absolute() and ".." not in path.parts and not os.path.splitdrive(name)[0]


def _checksum(path: Path) -> int:
    checksum = 0
    with open_regular(path) as file:
        while chunk := file.read(2**20):
            checksum = zlib.crc32(chunk, checksum)
    return checksum
