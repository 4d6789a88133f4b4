"""What a predict run's journal knows about each image or video in it, and which of that has gone stale."""

import hashlib
import os
import uuid
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple, TypedDict

from PIL import Image

from libreseg.files import open_regular, stamp
from libreseg.sources.source import Item

_DIGEST_BYTES = 2**18


class ItemRecord(TypedDict):
    source: str
    """An absolute path, or the digest of an address or of an image in memory."""
    wanted_key: str
    key: str
    """Names its files. It differs from `wanted_key` where an earlier call's item has that."""
    shown_as: str
    root: str
    search: str
    stamp: str
    digest: str
    """Of a file's first bytes, by which it is known after a rename."""
    settings: str
    classes: str
    writers: list[str]
    """Those whose files are all in place."""
    entries: dict[str, str]
    """By index file: a JSON list of the item's file names and entries."""


class ItemId(NamedTuple):
    """A list may hold one source twice, under two keys."""

    source: str
    wanted_key: str


def item_id(item: Item, digest: str = "") -> ItemId:
    """An image in memory needs its `content_digest`. A live source is never the same twice."""
    if isinstance(item.value, Path):
        return ItemId(os.path.abspath(item.value), item.key)
    if item.is_url:
        return ItemId(hashlib.sha256(os.fsencode(item.value)).hexdigest(), item.key)
    return ItemId(uuid.uuid4().hex if item.is_live else digest, item.key)


def record_id(record: ItemRecord) -> ItemId:
    return ItemId(record["source"], record["wanted_key"])


def content_digest(item: Item, image: Image.Image) -> str:
    if isinstance(item.value, Path):
        return _file_digest(item.value)
    if item.path:
        return ""
    return hashlib.sha256(item.value if isinstance(item.value, bytes) else image.tobytes()).hexdigest()


def stale_records(
    records: Sequence[ItemRecord], items: Sequence[Item], search: str, resume: bool
) -> Iterator[ItemRecord]:
    """Those whose outputs do not match the sources as they are now listed.

    That is so when a file has changed or been renamed, and when it has gone from a folder or pattern that is run again.
    A folder that has none of its earlier files is a new batch, not a rerun, unless it is resumed.
    """
    if not records:
        return
    # Only a file with a record's name can be its source, which spares making every path of a large folder absolute.
    known_names = {os.path.basename(record["source"]) for record in records}
    listed = {item_id(item) for item in items if not isinstance(item.value, Path) or item.value.name in known_names}
    sources = {source for source, _ in listed}

    @cache
    def files_by_stamp() -> dict[str, list[Path]]:
        by_stamp: dict[str, list[Path]] = {}
        for path in (item.value for item in items if isinstance(item.value, Path)):
            by_stamp.setdefault(stamp(path), []).append(path)
        return by_stamp

    def was_renamed(record: ItemRecord) -> bool:
        if not record["stamp"] or os.path.exists(record["source"]):
            return False
        alike = files_by_stamp().get(record["stamp"], [])
        return any(_file_digest(path) == record["digest"] for path in alike)

    is_rerun = resume or any(record["source"] in sources or was_renamed(record) for record in records)
    for record in records:
        if record["source"] in sources:
            if record_id(record) not in listed or record["stamp"] != stamp(record["source"]):
                yield record
        elif (search and is_rerun and record["search"] == search) or was_renamed(record):
            yield record


def _file_digest(path: Path) -> str:
    try:
        with open_regular(path) as file:
            return hashlib.sha256(file.read(_DIGEST_BYTES)).hexdigest()[:16]
    except OSError:
        return ""
