"""A source's items as frames: pictures that can be loaded in any thread, and whose size is known beforehand."""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

from PIL import Image

from libreseg.errors import DataError
from libreseg.files import stamp
from libreseg.formats.depth import PixelRule
from libreseg.formats.images import ImageFile, NotAnImageError, from_pil, load_pil, read_header, read_image
from libreseg.formats.pixels import BYTES_PER_PIXEL, from_array
from libreseg.formats.video import Clip, VideoFrame
from libreseg.parallel import THREADS
from libreseg.sources import urls
from libreseg.sources.source import Item, Source
from libreseg.sources.videos import VideoReplay, file_frames, holds_video, live_frames

ImageLoader = Callable[[], Image.Image]


@dataclass(frozen=True)
class Frame:
    item: Item
    load: ImageLoader
    """Gives upright RGB, or raises DataError."""
    nbytes: int = 0
    """Of the picture once it is loaded."""
    index: int | None = None
    """Its number in a video or an iterator."""
    time: Fraction = Fraction(0)
    clip: Clip | None = None
    """The video that it belongs to."""
    stamp: str = ""
    """Its file's, from before the file was read."""
    reload: ImageLoader | None = None
    """Gives the picture again later, for a frame that need not be kept in memory for that."""
    map_hw: tuple[int, int] | None = None
    """The height and width to give the map, if not the picture's own."""


def frames_of(source: Source) -> Generator[Frame, None, None]:
    """In order. An item that cannot be read gives a frame that raises when it is loaded."""
    is_list = isinstance(source.items, list)
    for item, download in _with_downloads(source.items, ahead=THREADS if is_list else 0):
        try:
            if item.is_live:
                yield from _video_frames(item, live_frames(item.value, item.name, source.stride))
            elif download:
                yield from _file_frames(item, download.result(), source)
            elif isinstance(item.value, Path | bytes):
                yield from _file_frames(item, item.value, source)
            else:
                yield _memory_frame(item, source, copy_now=not is_list)
        except DataError as error:
            yield Frame(item, partial(_raise, error))


def image_frame(item: Item, file: ImageFile, rule: PixelRule, map_hw: tuple[int, int] | None = None) -> Frame:
    """The frame of an image file. Reads its header, and raises DataError if that fails."""
    file_stamp = stamp(file) if isinstance(file, Path) else ""
    header = read_header(file, item.name, rule)
    if header.page_count > 1 and item.index is None:
        raise DataError(f"{item.name} is a stack of {header.page_count} pages. Pass it as a local file named .tif.")
    nbytes = BYTES_PER_PIXEL * math.prod(header.hw)
    load = partial(read_image, file, item.name, rule, item.page)
    reload = load if isinstance(file, bytes) else None
    if isinstance(file, Path):
        reload = partial(
            _if_unchanged, file.absolute(), file_stamp, partial(read_image, file.absolute(), "", rule, item.page)
        )
    return Frame(item, load, nbytes, item.index, stamp=file_stamp, reload=reload, map_hw=map_hw)


def _file_frames(item: Item, file: ImageFile, source: Source) -> Iterator[Frame]:
    try:
        frame = image_frame(item, file, source.rule)
    except NotAnImageError:
        if not holds_video(file, urls.file_name(item.value) if item.is_url else item.name):
            raise
    else:
        yield frame
        return
    yield from _video_frames(item, file_frames(file, item.name, source.stride))


def _video_frames(item: Item, frames: Iterable[VideoFrame]) -> Iterator[Frame]:
    path = item.value.absolute() if isinstance(item.value, Path) else None
    file_stamp = stamp(path) if path else ""
    replay = VideoReplay(path) if path else None
    for frame in frames:
        reload = (
            partial(_if_unchanged, path, file_stamp, partial(replay.picture, frame.index)) if path and replay else None
        )
        nbytes = BYTES_PER_PIXEL * frame.decoded.width * frame.decoded.height
        yield Frame(item, frame.picture, nbytes, frame.index, frame.time, frame.clip, file_stamp, reload)


def _memory_frame(item: Item, source: Source, copy_now: bool) -> Frame:
    """`copy_now` is for an iterator, which may overwrite this image with its next."""
    image: Any = item.value
    if isinstance(image, Image.Image):
        load_pil(image, item.name)
        load, pixels = partial(from_pil, image, item.name, source.rule), image.width * image.height
    else:
        load, pixels = (
            partial(from_array, image, source.color_format, item.name, source.rule),
            math.prod(sorted(image.shape)[-2:]),
        )
    if not copy_now:
        return Frame(item, load, BYTES_PER_PIXEL * pixels)
    picture = load()
    return Frame(item, lambda: picture, BYTES_PER_PIXEL * pixels, item.index)


def _with_downloads(items: Iterable[Item], ahead: int) -> Iterator[tuple[Item, urls.Download | None]]:
    """Each item with its download, if it needs one, which starts up to `ahead` items early."""
    upcoming: deque[tuple[Item, urls.Download | None]] = deque()
    try:
        for item in items:
            upcoming.append((item, urls.Download(item.value) if item.is_url else None))
            if len(upcoming) > ahead:
                yield upcoming.popleft()
        while upcoming:
            yield upcoming.popleft()
    finally:
        for _, download in upcoming:
            if download:
                download.cancel()


def _if_unchanged(path: Path, expected_stamp: str, load: ImageLoader) -> Image.Image:
    if stamp(path) != expected_stamp:
        raise DataError(
            f"{path} has changed or gone since it was segmented. The results in a long list read their pictures "
            "from their files; pass stream=True to get each with its picture."
        )
    return load()


def _raise(error: DataError) -> Image.Image:
    raise error
