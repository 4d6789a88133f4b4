"""Frames from video files, cameras and network streams, through PyAV."""

import io
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

from PIL import Image

from libreseg.errors import DataError, require_extra
from libreseg.sources import urls
from libreseg.sources.images import check_size

VIDEO_SUFFIXES = frozenset((".3gp", ".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".webm", ".wmv"))
STREAM_SCHEMES = ("rtsp", "rtsps", "rtmp")


@dataclass
class Clip:
    """The timing of the video that a frame came from."""

    rate: Fraction
    """Of the frames that are kept, per second."""
    count: int | None
    """Frames that will be kept, where the file says."""
    end: Fraction = Fraction(0)
    """When the last frame read so far leaves the screen, in seconds."""
    last: int | None = None
    """The index of the last frame kept, once the video has been read to its end."""


def read_video(source: Path | str | int, name: str, stride: int) -> Iterator[tuple[Image.Image, int, Fraction, Clip]]:
    """Every `stride`th frame, upright, with its index and its time in seconds."""
    av = require_extra("av", "video")
    try:
        with _open(av, source) as container:
            if not container.streams.video:
                raise DataError(f"{name} has no video track.")
            stream = container.streams.video[0]
            stream.thread_type = "AUTO" if isinstance(source, Path) else "SLICE"
            if stream.width:
                check_size((stream.width, stream.height), name)
            rate = Fraction(stream.average_rate or stream.guessed_rate or 30)
            clip, start = Clip(rate / stride, -(-stream.frames // stride) or None), None
            for index, frame in enumerate(_decoded(container, stream, name)):
                stamp = index / rate if frame.pts is None else frame.pts * stream.time_base
                start = stamp if start is None else start
                clip.end = stamp - start + (frame.duration * stream.time_base if frame.duration else 1 / rate)
                if index % stride == 0:
                    image = frame.to_image(width=round(frame.width * (stream.sample_aspect_ratio or 1)))
                    yield image.rotate(frame.rotation, expand=True), index, stamp - start, clip
            if start is None:
                raise DataError(f"{name} has no frames that can be decoded.")
            clip.last = index - index % stride
    except (av.FFmpegError, OSError) as error:  # str(error) would repeat the address, with its password
        raise DataError(f"Cannot read the video {name}: {error.strerror}. Check that it exists and plays.") from None


def _decoded(container: Any, stream: Any, name: str) -> Iterator[Any]:
    """FFmpeg ends a cut-off file quietly, so compare with the frames that its index promises."""
    packets = 0
    for packet in container.demux(stream):
        packets += bool(packet.size)
        yield from packet.decode()
    if packets < stream.frames and "mp4" in container.format.name and packets < len(stream.index_entries):
        raise DataError(f"{name} ends after {packets} of its {stream.frames} frames. Replace it with a whole copy.")


def _open(av: Any, source: Path | str | int) -> Any:
    files_only = {"protocol_whitelist": "file"}  # a playlist under a video's name must not reach the network
    if isinstance(source, Path):
        return av.open(os.path.abspath(source), options=files_only)
    if isinstance(source, int):
        if sys.platform == "win32":
            raise DataError("Cameras by number work on Linux and macOS. On Windows, pass an iterable of frames.")
        if sys.platform == "darwin":
            return av.open(str(source), format="avfoundation", options={"framerate": "30"})
        return av.open(f"/dev/video{source}", format="v4l2")
    if urls.scheme(source) in STREAM_SCHEMES:
        return av.open(source, options={"rtsp_transport": "tcp"}, timeout=urls.SILENCE_SECONDS)
    return av.open(io.BytesIO(urls.download(source)), options={"protocol_whitelist": "none"})
