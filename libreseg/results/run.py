"""A predict run's folder, and the journal that lets a killed run go on."""

import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from PIL import Image

from libreseg.data.coco import write_panoptic_json
from libreseg.errors import UsageError
from libreseg.files import PathLike, earlier_runs, new_run, stamp
from libreseg.results.movie import Movie
from libreseg.results.outputs import PANOPTIC, Outputs
from libreseg.sources.listing import Frame, Item, Source

_JOURNAL = ".journal.jsonl"


class Run:
    """The journal's first line holds the settings. Each further line is an item whose files are in place."""

    def __init__(self, project: PathLike, name: str, exist_ok: bool, resume: bool, settings: dict[str, Any]) -> None:
        header = json.dumps(settings) + "\n"
        earlier = (folder for folder in earlier_runs(project, name) if _header(folder / _JOURNAL) == header)
        resumed = next(earlier, None) if resume else None
        self.folder = resumed or new_run(project, name, exist_ok)
        self._header, self._resumed, self._reused = header, bool(resumed), bool(resumed) or exist_ok
        self._journal, self._root = self.folder / _JOURNAL, settings["root"]
        self._done = {line["key"]: line["done"] for line in self._lines()} if resumed else {}
        self._movie: Movie | None = None
        self._video: Frame | None = None
        self._entries: list[dict[str, Any]] = []

    def remaining(self, source: Source) -> Source:
        """The source without the items that are done. Refuses one that this run's outputs could overwrite."""
        items = (item for item in map(self._outside, source.items) if source.single or not self._is_done(item))
        return replace(source, items=list(items) if isinstance(source.items, list) else items)

    def begin(self) -> None:
        if not self._resumed:
            self._journal.write_text(self._header)
            return
        os.truncate(self._journal, self._journal.read_bytes().rfind(b"\n") + 1)  # a line that a kill cut short
        for leftover in self.folder.rglob(".*.partial.*"):
            leftover.unlink()

    def add(self, frame: Frame, entry: dict[str, Any] | None, picture: Image.Image | None) -> None:
        """Take, in order, what `Outputs.write` returned."""
        if self._video and self._video.item is not frame.item:
            self._end_video()
        self._entries += [entry] if entry else []
        if not frame.clip:
            self._record(frame.item, whole=True)
            return
        self._video = frame
        if picture:
            self._movie = self._movie or Movie(self.folder / f"{frame.item.key}.mp4", frame.clip, picture.size)
            self._movie.add(picture, frame.time)

    def _end_video(self) -> None:
        if (last := self._video) and last.clip:
            whole = last.index == last.clip.last
            if self._movie:
                self._movie.close(whole)
            self._record(last.item, whole)
        self._movie = self._video = None

    def end(self, outputs: Outputs) -> None:
        """Also after an interruption, which is how a camera ends: what was written stays usable."""
        self._end_video()
        if not outputs.coco:
            return
        lines = {line["key"]: line for line in self._lines()}.values()
        frames = [(line["file_name"], entry) for line in lines for entry in line["entries"]]
        stems = [Path(entry["file_name"]).stem for _, entry in frames]
        numbered = all(stem.isdecimal() and len(stem) < 19 for stem in stems) and len({*map(int, stems)}) == len(stems)
        ids: Iterable[int] = map(int, stems) if numbered else range(1, len(frames) + 1)
        images, annotations = [], []
        for id, (source, entry) in zip(ids, frames, strict=True):
            images.append({"id": id, "file_name": source, "height": entry.pop("height"), "width": entry.pop("width")})
            annotations.append({"image_id": id, **entry})
        write_panoptic_json(self.folder / f"{PANOPTIC}.json", images, annotations, outputs.labels)

    def _record(self, item: Item, whole: bool) -> None:
        line = {
            "key": item.key,
            "file_name": self._file_name(item),
            "done": whole and _identity(item),
            "entries": self._entries,
        }
        with self._journal.open("a") as journal:
            journal.write(json.dumps(line) + "\n")
        self._entries = []

    def _lines(self) -> Iterator[dict[str, Any]]:
        with self._journal.open() as journal:
            next(journal)
            yield from (json.loads(line) for line in journal if line.endswith("\n"))

    def _is_done(self, item: Item) -> bool:
        return item.path is not None and not item.is_live and self._done.get(item.key) == _identity(item)

    def _file_name(self, item: Item) -> str:
        if isinstance(item.value, Path) and self._root:
            return Path(os.path.relpath(item.value, self._root)).as_posix()
        return item.path or item.key

    def _outside(self, item: Item) -> Item:
        if self._reused and isinstance(item.value, Path) and item.value.resolve().is_relative_to(self.folder.resolve()):
            raise UsageError(f"{item.value} lies in the output folder {self.folder}. Pass another project= or name=.")
        return item


def _identity(item: Item) -> str | None:
    """A file that has changed since is done again, as is an image in memory, which nothing identifies."""
    return f"{item.value.name} {stamp(item.value)}" if isinstance(item.value, Path) else item.path


def _header(journal: Path) -> str:
    if not journal.is_file():
        return ""
    with journal.open() as lines:
        return lines.readline()
