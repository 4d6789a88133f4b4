"""What a source holds, in order, with a name for each item's outputs."""

import io
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

from libreseg.errors import DataError, UsageError, require_count
from libreseg.files import folder_of
from libreseg.formats.depth import DEFAULT_RULE, PixelRule
from libreseg.formats.images import count_pages
from libreseg.sources import urls
from libreseg.sources.keys import Keys
from libreseg.sources.paths import images_in, is_pattern, listed_in, matching
from libreseg.sources.videos import holds_video, is_live, named_like_video


@dataclass(frozen=True, slots=True)
class Item:
    """One image or one video."""

    value: Any
    """A Path, a URL, a camera's number, bytes, a PIL image, an array or a tensor."""
    key: str
    """A relative path without extension, which no other item of the source has."""
    index: int | None = None
    """Its position in an iterator of frames, or in a stack of pages."""
    page: int = 0

    @property
    def path(self) -> str | None:
        """Where it came from, as it may be shown. None for an image in memory."""
        if isinstance(self.value, Path):
            return str(self.value)
        if isinstance(self.value, str):
            return urls.shown(self.value)
        return f"camera {self.value}" if isinstance(self.value, int) else None

    @property
    def name(self) -> str:
        """For messages."""
        return self.path or self.key

    @property
    def is_live(self) -> bool:
        return is_live(self.value)

    @property
    def is_url(self) -> bool:
        """Whether it is a file to download."""
        return isinstance(self.value, str) and not self.is_live


@dataclass(frozen=True)
class Source:
    items: list[Item] | Iterator[Item]
    color_format: str = "bgr"
    stride: int = 1
    root: str = ""
    """The folder that the keys are relative to."""
    single: bool = False
    """It is one image, and not a collection that happens to hold one."""
    search: str = ""
    """The folder, pattern or text file that the items came from, as an absolute path. No caller pairs such items
    with their results by position."""
    rule: PixelRule = DEFAULT_RULE

    @property
    def is_live(self) -> bool:
        return isinstance(self.items, list) and any(item.is_live for item in self.items)


def open_source(source: Any, color_format: str = "bgr", stride: int = 1, rule: PixelRule = DEFAULT_RULE) -> Source:
    """List what a user passed. Nothing is decoded yet, and an iterator is not advanced."""
    color_format = "bgr" if color_format == "auto" else color_format
    if color_format not in ("bgr", "rgb"):
        raise UsageError(f"color_format={color_format!r}: pass 'bgr' or 'rgb'.")
    require_count("vid_stride", stride)
    if isinstance(source, set | frozenset | dict):
        raise UsageError(f"source is a {type(source).__name__}, but results come in order. Pass a list.")
    if isinstance(source, Iterable) and not isinstance(source, list | tuple) and not _is_one_input(source):
        return Source(_lazy_items(source, stride, rule), color_format, rule=rule)

    values = list(_expand(source))
    search = ""
    if isinstance(source, str | os.PathLike) and values != [location := _location(source)]:
        search = os.path.abspath(str(location))
    root = _common_folder(values, search)
    keys = Keys(root)
    items = [item for value in values for item in _items_of(value, keys, rule)]
    single = _is_one_input(source) and not search and len(items) == 1 and not _is_video(values[0])
    if stride > 1 and not any(isinstance(value, str) or _is_video(value) for value in values):
        raise UsageError(f"vid_stride={stride} needs a video or an iterator of frames as the source.")
    return Source(items, color_format, stride, root, single, search, rule)


def _lazy_items(source: Iterable[Any], stride: int, rule: PixelRule) -> Iterator[Item]:
    keys = Keys(os.getcwd())
    for index, entry in itertools.islice(enumerate(source), 0, None, stride):
        for value in _expand(entry, nested=True):
            yield from _items_of(value, keys, rule, None if isinstance(value, Path | str) else index)


def _items_of(value: Any, keys: Keys, rule: PixelRule, index: int | None = None) -> list[Item]:
    """One, or one for each page of a stack."""
    key = keys.claim(value)
    page_count = count_pages(value, rule) if isinstance(value, Path | bytes) else 1
    if page_count == 1:
        return [Item(value, key, index)]
    return [Item(value, keys.claim_page(key, page), page, page) for page in range(page_count)]


def _common_folder(values: list[Any], search: str) -> str:
    """Empty where there are no files, or they lie on several drives."""
    if os.path.isdir(search):
        return search
    as_given = {folder_of(value) for value in values if isinstance(value, Path)}
    folders = set(map(os.path.abspath, as_given))
    return os.path.commonpath(folders) if len({Path(folder).anchor for folder in folders}) == 1 else ""


def _is_video(value: Any) -> bool:
    """A download cannot be looked into yet, so its name has to do."""
    if isinstance(value, Path | bytes):
        return holds_video(value, str(value) if isinstance(value, Path) else "")
    return is_live(value) or (isinstance(value, str) and named_like_video(urls.file_name(value)))


def _is_one_input(source: Any) -> bool:
    kinds = str | os.PathLike | bytes | bytearray | memoryview | Image.Image | io.IOBase
    return isinstance(source, kinds) or (hasattr(source, "ndim") and hasattr(source, "__array__"))


def _location(source: str | os.PathLike[str]) -> Path | str | int:
    """A path, a URL or a camera's number. A path that exists is taken literally."""
    text = os.fspath(source)
    if not text:
        raise UsageError("source is empty. Pass a path, a URL or an image.")
    if os.path.exists(text):
        return Path(text)
    if urls.scheme(text):
        return text
    return int(text) if re.fullmatch(r"[0-9]{1,2}", text) else Path(os.path.expanduser(text))


def _expand(source: Any, nested: bool = False) -> Iterator[Any]:
    """The values of the source's items."""
    if isinstance(source, list | tuple):
        for entry in source:
            yield from _expand(entry, nested=True)
    elif isinstance(source, str | os.PathLike):
        location = _location(source)
        yield from _files_at(location, nested) if isinstance(location, Path) else [location]
    elif isinstance(source, bytes | bytearray | memoryview):
        yield bytes(source)
    elif isinstance(source, io.RawIOBase | io.BufferedIOBase):
        yield source.read()
    elif _is_one_input(source) and not isinstance(source, io.IOBase):
        is_batch = getattr(source, "ndim", 0) == 4
        yield from source if is_batch else [source]
    elif type(source) is int and source >= 0 and not nested:
        yield source
    else:
        kind = type(source).__name__
        raise UsageError(f"A {kind} is no source. Pass a path, URL, PIL image, array, tensor or bytes.")


def _files_at(path: Path, nested: bool) -> list[Path | str]:
    files: list[Path | str]
    if os.path.isdir(path):
        files = list(images_in(path))
    elif os.path.exists(path):
        files = list(listed_in(path, (path.parent, Path()))) if path.suffix.lower() == ".txt" else [path]
    elif is_pattern(str(path)):
        files = list(matching(str(path)))
    elif nested:
        return [path]  # reported in its turn, like any file that cannot be read
    else:
        raise DataError(f"{path} does not exist. Check the path.")
    if not files:
        raise DataError(f"Found no images in {path}. Check the path, and pass a video by its own name.")
    return files
