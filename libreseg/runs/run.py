"""The Run seam: the one owner of an output folder. predict, val, train and export all write through it."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from libreseg.errors import OutputError
from libreseg.files import PARTIAL_SUFFIX, RUN_MARKER, fill, partial_file, write_whole, writing
from libreseg.formats.images import is_cut_short
from libreseg.runs.journal import Fingerprint, Group, Journal

LOCK_SECONDS = 10.0
"""How long a run waits for another to leave its folder."""
_LOCK = ".libreseg-lock"


class Run:
    """Holds a folder's lock until it is closed, and keeps to three rules:

    - A file appears only when it is whole, and the journal knows of it before then.
    - It replaces or removes only a file that the journal has in the same group, and that nobody has changed since.
    - A group's facts are recorded after its files, so facts that are there are true.

    Names are relative to the folder, with forward slashes.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._root = folder.absolute()  # the working folder may change while a stream is read
        with writing(folder), ExitStack() as held:
            if not (self._root / RUN_MARKER).exists() and not os.listdir(self._root):
                (self._root / RUN_MARKER).touch()
            held.enter_context(self._locked())
            self._journal = Journal.open(self._root)
            held.callback(self._journal.close)
            if self._journal.was_interrupted:
                for leftover in self._root.rglob(f".*{PARTIAL_SUFFIX}"):
                    leftover.unlink()
            self._held = held.pop_all()

    def close(self) -> None:
        self._held.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def groups(self) -> Mapping[str, Group]:
        return self._journal.groups

    def facts(self, group: str) -> dict[str, Any]:
        return self.groups[group].facts if group in self.groups else {}

    def record_job(self, job: str) -> None:
        """So that `has_job` finds this folder for a resume."""
        with writing(self.folder):
            self._journal.add_job(job)

    def record_facts(self, group: str, facts: dict[str, Any]) -> None:
        with writing(self.folder):
            self._journal.set_facts(group, facts)

    def write(self, group: str, name: str, content: bytes) -> Path:
        with partial_file(self._root / name) as partial, writing(self.folder / name):
            fill(partial, content)
            self._publish(group, name, partial, Fingerprint.of(partial, content))
        return self.folder / name

    @contextmanager
    def streaming(self, group: str, name: str) -> Iterator[Path]:
        """For a file too large to hold in memory: a path to write, which is published if the block finishes."""
        self.require_free(group, [name])
        with partial_file(self._root / name) as partial, writing(self.folder / name):
            yield partial
            self._publish(group, name, partial, Fingerprint.of(partial))

    def require_free(self, group: str, names: Iterable[str]) -> None:
        """Raise now what writing these files would raise later."""
        for name in names:
            self._version_to_replace(group, name)

    def adopt(self, group: str, name: str) -> None:
        """Take a file that is there for one of ours."""
        if (path := self._root / name).is_file():
            with writing(self.folder):
                self._journal.add_file(group, name, [Fingerprint.of(path)])

    def is_complete(self, group: str) -> bool:
        """Whether all of a group's files are there. One that someone has edited counts, and is theirs."""
        for name in self.groups[group].files:
            path = self._root / name
            if not path.exists() or (not self._own_version(group, name) and is_cut_short(path)):
                return False
        return True

    def discard(self, group: str) -> None:
        """Remove a group's files, except those that someone has edited, and forget it."""
        if group not in self.groups:
            return
        self.record_facts(group, {})
        for name in self.groups[group].files:
            path = self._root / name
            with writing(self.folder / name):
                if self._own_version(group, name) or self._is_damaged(group, name):
                    path.unlink()
            with suppress(OSError):
                for parent in Path(name).parents[:-1]:
                    (self._root / parent).rmdir()
        with writing(self.folder):
            self._journal.drop(group)

    def first_output_among(self, paths: Iterable[Path]) -> Path | None:
        """The first of `paths` that is one of this folder's recorded files, by whatever way it is reached."""
        outputs = {_identity(self._root / name) for group in self.groups.values() for name in group.files} - {None}
        return next((path for path in paths if _identity(path) in outputs), None) if outputs else None

    @contextmanager
    def _locked(self) -> Iterator[None]:
        import filelock

        lock = filelock.FileLock(self._root / _LOCK, thread_local=False)
        try:
            lock.acquire(LOCK_SECONDS)
        except filelock.Timeout:
            raise OutputError(
                f"Another run is writing in {self.folder}. Let it finish, or close its stream, or pass another name=."
            ) from None
        try:
            yield
        finally:
            lock.release()

    def _publish(self, group: str, name: str, partial: Path, fingerprint: Fingerprint) -> None:
        earlier = self._version_to_replace(group, name)
        self._journal.add_file(group, name, [fingerprint, earlier] if earlier else [fingerprint])
        partial.replace(self._root / name)

    def _version_to_replace(self, group: str, name: str) -> Fingerprint | None:
        """Of the file that is there, if any. Raises unless it may be replaced."""
        if not os.path.lexists(self._root / name):
            return None
        version = self._own_version(group, name)
        if version or self._is_damaged(group, name):
            return version
        raise OutputError(
            f"{self.folder / name} is in the way: this command did not write it, or it has been edited since. "
            "Move it away, or pass another name=."
        )

    def _own_version(self, group: str, name: str) -> Fingerprint | None:
        path = self._root / name
        if not self._is_recorded(group, name) or path.is_symlink() or not path.is_file():
            return None
        return next((version for version in self.groups[group].files[name] if version.matches(path)), None)

    def _is_damaged(self, group: str, name: str) -> bool:
        """As after a power cut. Nobody's work is in such a file."""
        path = self._root / name
        return self._is_recorded(group, name) and not path.is_symlink() and is_cut_short(path)

    def _is_recorded(self, group: str, name: str) -> bool:
        return group in self.groups and name in self.groups[group].files


def write_named_file(path: Path, content: bytes, may_replace: Callable[[Path], bool]) -> None:
    """Write one file where the user said, outside any run."""
    require_replaceable(path, may_replace)
    write_whole(path, content)


def require_replaceable(path: Path, may_replace: Callable[[Path], bool]) -> None:
    """A file that is there must be empty, or pass `may_replace`."""
    if path.exists() and not (path.is_file() and (path.stat().st_size == 0 or may_replace(path))):
        raise OutputError(
            f"{path} exists, and is not this command's to replace. Delete it first, or pass another path."
        )


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
