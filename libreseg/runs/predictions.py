"""Saving predictions in a run's folder, so that its files, its journal and its index always agree."""

import hashlib
import itertools
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, cast

from PIL import Image

from libreseg.errors import OutputError, UsageError
from libreseg.files import first_inside, stamp, writing
from libreseg.formats.movie import Movie
from libreseg.labels import Labels
from libreseg.progress import note
from libreseg.results.result import Result
from libreseg.runs.items import ItemRecord, content_digest, item_id, record_id, stale_records
from libreseg.runs.journal import has_job
from libreseg.runs.location import RunLocation
from libreseg.runs.run import Run
from libreseg.runs.writers import IndexEntry, Output, Writer
from libreseg.sources.frames import Frame
from libreseg.sources.source import Item, Source

_ITEM_GROUP = "item:"


class Encoded(NamedTuple):
    """A frame's result, with all that is to be saved of it."""

    frame: Frame
    result: Result
    outputs: dict[str, list[Output]]
    digest: str = ""


def encode(writers: Mapping[str, Writer], frame: Frame, result: Result) -> Encoded:
    """The work of saving that any thread or machine can do."""
    outputs = {name: writer.encode(result, frame) for name, writer in writers.items()}
    begins_item = not (frame.clip and frame.index)
    return Encoded(frame, result, outputs, content_digest(frame.item, result.image) if writers and begins_item else "")


@dataclass(frozen=True)
class SavePlan:
    location: RunLocation
    resume: bool
    labels: Labels
    writers: Mapping[str, Writer]
    """All that the task has, by name."""
    wanted: Sequence[str]
    settings: Any
    """All that shapes the results, as JSON values."""


@dataclass
class _OpenItem:
    """The image or video whose frames are coming in."""

    record: ItemRecord
    last_frame: Frame
    entries: dict[str, list[tuple[str, Any]]] = field(default_factory=dict)
    movie: Movie | None = None
    movie_file: ExitStack = field(default_factory=ExitStack)


class PredictionRun:
    """Takes frames in order. Later calls add to a folder, and replace only the outputs of their own sources."""

    def __init__(self, plan: SavePlan, source: Source, verbose: bool) -> None:
        self._plan, self._source = plan, source
        self._settings, self._classes = _digest(plan.settings), _digest(repr(plan.labels))
        self._items = source.items if isinstance(source.items, list) else []
        self._open: _OpenItem | None = None
        self._image_numbers = itertools.count()
        self._rank_of_key = {item.key: rank for rank, item in enumerate(self._items)}
        self._rank_of_group: dict[str, int] = {}
        self._outdated_indices = {name for writer in plan.wanted if (name := plan.writers[writer].index_name)}

        self._run = self._claim_folder()
        self.folder = self._run.folder
        try:
            self._records = {record_id(record): record for record in self._stored_records()}
            self._prepare_folder(verbose)
        except BaseException:
            self._run.close()
            raise

    def remaining(self) -> Source:
        """The source without the items that a resumed run has done."""
        if isinstance(self._source.items, list):
            return replace(self._source, items=[item for item in self._items if not self._is_done(item)])
        checked = map(self._checked, self._source.items)
        return replace(self._source, items=(item for item in checked if not self._is_done(item)))

    def add(self, encoded: Encoded) -> None:
        frame = encoded.frame
        if self._open and self._open.last_frame.item.key != frame.item.key:
            self._end_item()
        item = self._open or self._begin_item(frame, encoded.digest)
        self._open = None  # if a write fails, the item is not recorded
        with item.movie_file as abandoned_on_fault:
            for writer_name, outputs in encoded.outputs.items():
                writer = self._plan.writers[writer_name]
                paths = [self._write(item, frame, writer, output) for output in outputs]
                if writer.is_overlay:
                    encoded.result.saved_path = paths[0]
            item.movie_file = abandoned_on_fault.pop_all()
        self._open, item.last_frame = item, frame
        if not frame.clip:
            self._end_item()

    def close(self) -> None:
        """Also after an interruption, which is how a camera ends: what was written stays usable."""
        with self._run:
            self._end_item()
            for writer in self._plan.writers.values():
                if writer.index_name in self._outdated_indices:
                    self._write_index(writer)

    def _claim_folder(self) -> Run:
        plan = self._plan
        job = _digest([self._settings, self._source.search or self._source.root, sorted(plan.wanted)])
        resumable = (folder for folder in plan.location.earlier() if has_job(folder, job)) if plan.resume else iter(())
        resumed = next(resumable, None)
        if resumed or plan.location.exist_ok:
            _require_outside(self._items, resumed or plan.location.first)
        run = Run(resumed or plan.location.create())
        run.record_job(job)
        return run

    def _checked(self, item: Item) -> Item:
        _require_outside([item], self.folder)
        return item

    def _stored_records(self) -> list[ItemRecord]:
        groups = self._run.groups.items()
        return [cast(ItemRecord, group.facts) for name, group in groups if name.startswith(_ITEM_GROUP) and group.facts]

    def _prepare_folder(self, verbose: bool) -> None:
        """Refuses before it removes anything."""
        stale = list(stale_records(list(self._records.values()), self._items, self._source.search, self._plan.resume))
        for index_name in self._outdated_indices:
            self._run.require_free(index_name, [index_name])
            self._require_same_classes(index_name, stale)
        for index_name in self._outdated_indices:
            self._run.discard(index_name)  # so that a kill leaves none, rather than a wrong one
        groups = self._run.groups.items()
        cut_short_by_a_kill = [name for name, group in groups if name.startswith(_ITEM_GROUP) and not group.facts]
        for name in cut_short_by_a_kill:
            self._run.discard(name)
        for record in stale:
            self._discard(record)
        note(f"Removed the outputs of {len(stale)} sources that have changed or gone.", verbose and bool(stale))

    def _require_same_classes(self, index_name: str, stale: Iterable[ItemRecord]) -> None:
        others = {id for id, record in self._records.items() if self._lists_other_classes(record, index_name)}
        if others and others - {*map(record_id, stale), *map(item_id, self._items)}:
            raise OutputError(f"{self.folder / index_name} lists the classes of another model. Pass another name=.")

    def _lists_other_classes(self, record: ItemRecord, index_name: str) -> bool:
        return index_name in record["entries"] and record["classes"] != self._classes

    def _is_done(self, item: Item) -> bool:
        record = self._records.get(item_id(item)) if self._plan.resume and not self._source.single else None
        if not record or record["settings"] != self._settings or not set(self._plan.wanted) <= set(record["writers"]):
            return False
        if isinstance(item.value, Path) and record["stamp"] != stamp(item.value):
            return False
        self._rank(record, item)
        return self._run.is_complete(_group(record["key"]))

    def _rank(self, record: ItemRecord, item: Item) -> None:
        """Its place in an index: after the items of earlier calls, in the source's order."""
        self._rank_of_group.setdefault(_group(record["key"]), self._rank_of_key.get(item.key, len(self._rank_of_group)))

    def _begin_item(self, frame: Frame, digest: str) -> _OpenItem:
        item = frame.item
        id = item_id(item, digest)
        earlier = self._records.get(id)
        key = earlier["key"] if earlier else self._free_key(item)
        # What other writers saved of an unchanged image stays true.
        kept = earlier if earlier and (earlier["stamp"], earlier["settings"]) == (frame.stamp, self._settings) else None
        if earlier and (not kept or item.is_url or not earlier["writers"]):
            self._discard(earlier)
            kept = None
        record = ItemRecord(
            source=id.source,
            wanted_key=id.wanted_key,
            key=key,
            shown_as=item.path or key,
            root=self._source.root if isinstance(item.value, Path) else "",
            search=self._source.search,
            stamp=frame.stamp,
            digest=digest,
            settings=self._settings,
            classes=self._classes,
            writers=kept["writers"] if kept else [],
            entries=kept["entries"] if kept else {},
        )
        self._rank(record, item)
        return _OpenItem(record, frame)

    def _free_key(self, item: Item) -> str:
        if item.path:
            others = (f"{item.key}-{number}" for number in itertools.count(2))
        else:
            others = (f"image{number}" for number in self._image_numbers)
        return next(key for key in itertools.chain([item.key], others) if _group(key) not in self._run.groups)

    def _write(self, item: _OpenItem, frame: Frame, writer: Writer, output: Output) -> Path:
        key = item.record["key"]
        in_movie = isinstance(output.content, Image.Image)
        file_name = (
            f"{key}.mp4/{frame.index:06d}{output.suffix}" if frame.clip and not in_movie else key + output.suffix
        )
        name = str(PurePosixPath(writer.folder, output.subfolder, file_name))
        if isinstance(output.content, bytes):
            self._run.write(_group(key), name, output.content)
        elif callable(output.content):
            self._run.write(_group(key), name, output.content(PurePosixPath(name).stem))
        elif output.content is not None:
            self._add_to_movie(item, frame, name, output.content)
        if writer.index_name:
            item.entries.setdefault(writer.index_name, []).append((file_name, output.entry))
        return self.folder / name

    def _add_to_movie(self, item: _OpenItem, frame: Frame, name: str, picture: Image.Image) -> None:
        assert frame.clip
        if not item.movie:
            partial = item.movie_file.enter_context(self._run.streaming(_group(item.record["key"]), name))
            item.movie = Movie(partial, frame.clip, picture.size)
        with writing(self.folder / name):
            item.movie.add(picture, frame.time)

    def _end_item(self) -> None:
        item, self._open = self._open, None
        if not item:
            return
        record, last = item.record, item.last_frame
        whole = not last.clip or last.index == last.clip.last_index
        with item.movie_file:
            if item.movie:
                item.movie.close(whole)
        record["writers"] = sorted({*record["writers"], *self._plan.wanted}) if whole else []
        record["entries"] = record["entries"] | {name: json.dumps(entries) for name, entries in item.entries.items()}
        self._run.record_facts(_group(record["key"]), dict(record))
        self._records[record_id(record)] = record

    def _discard(self, record: ItemRecord) -> None:
        for index_name in record["entries"]:
            self._run.discard(index_name)
            self._outdated_indices.add(index_name)
        self._run.discard(_group(record["key"]))
        del self._records[record_id(record)]

    def _write_index(self, writer: Writer) -> None:
        name = writer.index_name or ""
        records = [record for record in self._records.values() if name in record["entries"]]
        records = [record for record in records if not self._lists_other_classes(record, name)]
        if not records:
            return
        records.sort(key=lambda record: self._rank_of_group.get(_group(record["key"]), -1))
        roots = {record["root"] for record in records if record["root"]}
        root = os.path.commonpath(roots) if len({Path(root).anchor for root in roots}) == 1 else ""
        entries = [
            IndexEntry(_source_name(record, root), file_name, entry)
            for record in records
            for file_name, entry in json.loads(record["entries"][name])
        ]
        self._run.write(name, name, writer.encode_index(entries))


def _require_outside(items: Iterable[Item], folder: Path) -> None:
    if inside := first_inside((item.value for item in items if isinstance(item.value, Path)), folder):
        raise UsageError(f"{inside} lies in the output folder {folder}. Pass another project= or name=.")


def _group(key: str) -> str:
    """Keys that differ only in case would be one file on some systems."""
    return _ITEM_GROUP + key.casefold()


def _source_name(record: ItemRecord, root: str) -> str:
    return Path(os.path.relpath(record["source"], root)).as_posix() if root and record["root"] else record["shown_as"]


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]
