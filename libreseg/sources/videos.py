"""Where video comes from: files, cameras and network streams."""

import importlib.util
import os
import sys
import threading
from collections.abc import Generator
from pathlib import Path
from typing import Any

from PIL import Image

from libreseg.errors import DataError, require_extra
from libreseg.formats.images import ImageFile, NotAnImageError, open_file
from libreseg.formats.video import VIDEO_SUFFIXES, VideoFrame, is_video, open_video, reading_video, video_frames
from libreseg.sources import urls

_STREAM_OPTIONS = {"rtsp_transport": "tcp", "analyzeduration": "1000000"}  # FFmpeg would first watch for five seconds


def is_live(value: Any) -> bool:
    return isinstance(value, int) or (isinstance(value, str) and urls.scheme(value) in urls.STREAM_SCHEMES)


def named_like_video(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in VIDEO_SUFFIXES


def holds_video(file: ImageFile, name: str) -> bool:
    """The content decides. The name only chooses the message for a file that is neither image nor video."""
    try:
        with open_file(file, name or "the source"):
            return False
    except NotAnImageError:
        return named_like_video(name) or (importlib.util.find_spec("av") is not None and is_video(file))
    except DataError:
        return False


def file_frames(file: ImageFile, name: str, stride: int) -> Generator[VideoFrame, None, None]:
    with reading_video(name), open_video(file) as container:
        yield from video_frames(container, name, stride)


def live_frames(source: str | int, name: str, stride: int) -> Generator[VideoFrame, None, None]:
    with reading_video(name), _open_live(source) as container:
        yield from video_frames(container, name, stride, live=True)


def _open_live(source: str | int) -> Any:
    av = require_extra("av", "video")
    if isinstance(source, str):
        urls.require_valid(source)
        return av.open(source, options=_STREAM_OPTIONS, timeout=urls.SILENCE_SECONDS)
    if sys.platform == "win32":
        raise DataError("Cameras by number work on Linux and macOS. On Windows, pass an iterable of frames.")
    if sys.platform == "darwin":
        return av.open(str(source), format="avfoundation", options={"framerate": "30"})
    return av.open(f"/dev/video{source}", format="v4l2")


class VideoReplay:
    """A video file's frames again, by index. Going forward costs only the frames between; going back starts over."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._frames: Generator[VideoFrame, None, None] | None = None
        self._current: VideoFrame | None = None

    def picture(self, index: int) -> Image.Image:
        with self._lock:
            if self._frames is None or self._current is None or index < self._current.index:
                self._frames = file_frames(self._path, str(self._path), stride=1)
                self._current = next(self._frames)
            while self._current.index < index:
                self._current = next(self._frames)
            return self._current.picture()

    def __reduce__(self) -> tuple[Any, ...]:
        return VideoReplay, (self._path,)
