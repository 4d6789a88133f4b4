"""What a source holds, in order, with a name for each item's outputs."""

import io
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from pathlib import Path, PurePath, PurePosixPath
from typing import Any
from urllib.parse import unquote

from PIL import Image

from libreseg.errors import DataError, UsageError, require_count
from libreseg.sources import urls
from libreseg.sources.images import decoded, from_array, from_pil, read_image
from libreseg.sources.paths import images_in, listed_in, matching
from libreseg.sources.video import STREAM_SCHEMES, VIDEO_SUFFIXES, Clip, read_video

_NAME_BYTES = 200


@dataclass(frozen=True)
class Item:
    """One image or one video."""

    value: Any
    """A Path, a URL, a camera's number, bytes, a PIL image, an array or a tensor."""
    key: str
    """A relative path without extension, which no other item of the source has."""
    index: int | None = None

    @property
    def path(self) -> str | None:
        if isinstance(self.value, Path | str):
            return urls.without_login(str(self.value))
        return f"camera {self.value}" if isinstance(self.value, int) else None

    @property
    def is_live(self) -> bool:
        return isinstance(self.value, int) or (
            isinstance(self.value, str) and urls.scheme(self.value) in STREAM_SCHEMES
        )

    @property
    def is_video(self) -> bool:
        place = _relative(self.value, "") if isinstance(self.value, str) else self.value
        return self.is_live or (isinstance(place, PurePath) and place.suffix.lower() in VIDEO_SUFFIXES)


@dataclass(frozen=True)
class Frame:
    item: Item
    load: Callable[[], Image.Image]
    """Gives upright RGB or raises DataError, in any thread."""
    index: int | None = None
    time: Fraction = Fraction(0)
    clip: Clip | None = None
    size: tuple[int, int] | None = None
    """The height and width to give the map, if not the image's own."""


@dataclass(frozen=True)
class Source:
    items: list[Item] | Iterator[Item]
    color_format: str = "bgr"
    stride: int = 1
    root: str = ""
    """The folder that the keys are relative to."""
    single: bool = False
    searched: bool = False
    """The items come from a folder, pattern or text file, so no caller pairs them with results by position."""

    @classmethod
    def of(cls, source: Any, color_format: str = "bgr", stride: int = 1) -> "Source":
        if color_format not in ("bgr", "rgb"):
            raise UsageError(f"color_format={color_format!r}: pass 'bgr' or 'rgb'.")
        require_count("vid_stride", stride)
        if isinstance(source, Iterable) and not isinstance(source, list | tuple) and not _is_one(source):
            if isinstance(source, set | frozenset | dict):
                raise UsageError(f"source is a {type(source).__name__}, but results come in order. Pass a list.")
            entries = itertools.islice(enumerate(source), 0, None, stride)
            keys = _Keys(os.getcwd())
            lazy = (
                Item(value, keys.claim(value), None if isinstance(value, Path | str) else at)
                for at, entry in entries
                for value in _expand(entry, nested=True)
            )
            return cls(lazy, color_format)

        values = list(_expand(source))
        searched = isinstance(source, str | os.PathLike) and values != [_location(source)]
        folders = {os.path.dirname(os.path.abspath(value)) for value in values if isinstance(value, Path)}
        if searched and os.path.isdir(source):
            folders.add(os.path.abspath(source))
        keys = _Keys(os.path.commonpath(folders) if len({Path(folder).anchor for folder in folders}) == 1 else "")
        items = [Item(value, keys.claim(value)) for value in values]
        if stride > 1 and not any(item.is_video for item in items):
            raise UsageError(f"vid_stride={stride} needs a video or an iterator of frames as the source.")
        single = _is_one(source) and not searched and len(items) == 1 and not items[0].is_video
        return cls(items, color_format, stride, keys.root, single, searched)

    def frames(self) -> Iterator[Frame]:
        for item in self.items:
            value, name = item.value, item.path or item.key
            try:
                if item.is_video:
                    for image, index, time, clip in read_video(value, name, self.stride):
                        yield Frame(item, partial(_given, image), index, time, clip)
                elif isinstance(value, Path | bytes | str):
                    yield Frame(item, partial(_read, value, name), item.index)
                elif isinstance(self.items, list):
                    yield Frame(item, partial(_converted, decoded(value, name), self.color_format, name))
                else:  # an iterator may overwrite this image with its next frame
                    yield Frame(item, partial(_given, _converted(value, self.color_format, name)), item.index)
            except DataError as error:
                yield Frame(item, partial(_given, error))


def _read(value: Path | bytes | str, name: str) -> Image.Image:
    return read_image(urls.download(value) if isinstance(value, str) else value, name)


def _converted(value: Any, color_format: str, name: str) -> Image.Image:
    return from_pil(value, name) if isinstance(value, Image.Image) else from_array(value, color_format, name)


def _given(outcome: Image.Image | DataError) -> Image.Image:
    if isinstance(outcome, DataError):
        raise outcome
    return outcome


def _is_one(source: Any) -> bool:
    kinds = str | os.PathLike | bytes | bytearray | memoryview | Image.Image
    return isinstance(source, kinds | io.IOBase) or (hasattr(source, "ndim") and hasattr(source, "__array__"))


def _location(source: str | os.PathLike[str]) -> Path | str | int:
    text = os.fspath(source)
    if not text:
        raise UsageError("source is empty. Pass a path, a URL or an image.")
    if os.path.exists(text):
        return Path(text)
    if urls.scheme(text):
        return text
    return int(text) if re.fullmatch(r"[0-9]{1,2}", text) else Path(os.path.expanduser(text))


def _expand(source: Any, nested: bool = False) -> Iterator[Any]:
    if isinstance(source, list | tuple):
        for entry in source:
            yield from _expand(entry, nested=True)
    elif isinstance(source, str | os.PathLike):
        place = _location(source)
        yield from _files(place, nested) if isinstance(place, Path) else [place]
    elif isinstance(source, bytes | bytearray | memoryview):
        yield bytes(source)
    elif isinstance(source, io.RawIOBase | io.BufferedIOBase):
        yield source.read()
    elif _is_one(source) and not isinstance(source, io.IOBase):
        yield from source if getattr(source, "ndim", 0) == 4 else [source]
    elif type(source) is int and source >= 0 and not nested:
        yield source
    else:
        raise UsageError(
            f"A {type(source).__name__} is no source. Pass a path, URL, PIL image, array, tensor or bytes."
        )


def _files(path: Path, nested: bool) -> list[Path | str]:
    found: list[Path | str]
    if os.path.isdir(path):
        found = list(images_in(path))
    elif os.path.exists(path):
        found = list(listed_in(path, (path.parent, Path()))) if path.suffix.lower() == ".txt" else [path]
    elif re.search(r"[*?[]", str(path)):
        found = list(matching(str(path)))
    elif nested:
        return [path]  # reported in its turn, like any file that cannot be read
    else:
        raise DataError(f"{path} does not exist. Check the path.")
    if not found:
        raise DataError(f"Found no images in {path}. Check the path, and pass a video by its own name.")
    return found


def _relative(value: Path | str, root: str) -> PurePosixPath:
    if isinstance(value, str):
        name = unquote(re.split(r"[?#]", urls.without_login(value))[0].rstrip("/").rpartition("/")[2])
        return PurePosixPath(re.sub(r"[^\w.-]+", "_", name).lstrip(".") or "download")
    whole, prefix = os.path.abspath(value), os.path.join(root, "")
    return PurePosixPath(whole[len(prefix) :].replace(os.sep, "/") if root and whole.startswith(prefix) else value.name)


class _Keys:
    """Names that mirror the source's folders and differ even where file names ignore case."""

    def __init__(self, root: str) -> None:
        self.root = root
        self._uses: dict[str, int] = {}
        self._unnamed = 0

    def claim(self, value: Any) -> str:
        if not isinstance(value, Path | str):  # numbered, not recorded, since an iterator may never end
            self._unnamed += 1
            key = f"camera{value}" if isinstance(value, int) else f"image{self._unnamed - 1}"
            return self._free(key) if key in self._uses else key
        path = _relative(value, self.root)
        key = str(path.with_name(os.fsencode(path.stem)[:_NAME_BYTES].decode(errors="ignore") or "image"))
        if key.casefold() in self._uses or (re.fullmatch(r"image\d+", key, re.I) and int(key[5:]) < self._unnamed):
            key += path.suffix[:8].replace(".", "_") or "_"
        return self._free(key)

    def _free(self, key: str) -> str:
        base = key
        while key.casefold() in self._uses:
            self._uses[base.casefold()] += 1
            key = f"{base}-{self._uses[base.casefold()]}"
        self._uses[key.casefold()] = 1
        return key
