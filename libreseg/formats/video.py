"""Frames from a video container as a player shows them, through PyAV."""

import errno
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from typing import IO, Any

import numpy as np
from PIL import Image, ImageOps

from libreseg.errors import DataError, require_extra
from libreseg.formats import hdr
from libreseg.formats.images import ImageFile, open_stream
from libreseg.formats.pixels import check_size

VIDEO_SUFFIXES = frozenset(
    f".{suffix}"
    for suffix in "3gp asf avi flv m2ts m4v mkv mov mp4 mpeg mpg mts mxf ogv ts webm wmv".split()  # noqa: SIM905
)
"""Only a hint, for globs and messages: the content decides what is a video."""
_FILE_OPTIONS = {
    # Not playlists, which name other files and addresses, nor text, which FFmpeg would render.
    "format_whitelist": "asf,avi,dv,flv,h264,hevc,ivf,m4v,matroska,mov,mpeg,mpegts,mpegvideo,mxf,nut,ogg,yuv4mpegpipe",
    "protocol_whitelist": "none",
}
_FORMATS_THAT_STATE_A_DURATION = {"asf", "flv", "matroska"}
_MISSING_FRAMES_TOLERATED = 3
_HANGING_UP = (errno.EIO, errno.EPIPE, errno.ECONNRESET)
"""How FFmpeg reports that an RTMP server has ended its stream."""


@dataclass
class Clip:
    """The timing of the video that a frame came from."""

    rate: Fraction
    """Of the frames that are kept, per second."""
    count: int | None
    """Frames that will be kept, where the file says."""
    end: Fraction = Fraction(0)
    """When the last frame read so far leaves the screen, in seconds."""
    last_index: int | None = None
    """Of the last frame kept, once the video has been read to its end."""


@dataclass(frozen=True)
class VideoFrame:
    decoded: Any
    """PyAV's frame."""
    pixel_aspect: Fraction
    index: int
    time: Fraction
    """In seconds from the first frame."""
    clip: Clip

    def picture(self) -> Image.Image:
        """Upright RGB with square pixels, in standard dynamic range."""
        frame = self.decoded
        width = round(frame.width * self.pixel_aspect)
        if frame.color_trc in hdr.TRANSFERS:
            signal = frame.to_ndarray(format="rgb48le", width=width)
            return _as_displayed(hdr.tone_mapped(signal, frame.color_trc), frame)
        return _as_displayed(frame.to_image(width=width), frame)


@contextmanager
def open_video(file: ImageFile) -> Iterator[Any]:
    """A file's container. FFmpeg gets its bytes and not its name, so that only the content counts."""
    av = require_extra("av", "video")
    with open_stream(file) as stream, av.open(_Nameless(stream), "r", options=_FILE_OPTIONS) as container:
        yield container


def is_video(file: ImageFile) -> bool:
    av = require_extra("av", "video")
    try:
        with open_video(file) as container:
            return bool(container.streams.video)
    except (av.FFmpegError, OSError):
        return False


@contextmanager
def reading_video(name: str) -> Iterator[None]:
    """Turns FFmpeg's faults inside the block into a DataError."""
    av = require_extra("av", "video")
    try:
        yield
    except (av.FFmpegError, OSError) as error:  # str(error) would repeat the address, with its password
        raise DataError(f"Cannot read the video {name}: {error.strerror}. Check that it exists and plays.") from None


def video_frames(container: Any, name: str, stride: int = 1, live: bool = False) -> Iterator[VideoFrame]:
    """Every `stride`th frame. A file that ends early raises after the frames that it has."""
    if not container.streams.video:
        raise DataError(f"{name} has no video track.")
    stream = container.streams.video[0]
    if not (decoder := stream.codec_context):
        raise DataError(f"{name} has a video codec that FFmpeg cannot decode. Convert it to H.264.")
    decoder.thread_type = "SLICE" if live else "AUTO"  # decoding several frames at once holds them back
    if decoder.width:
        check_size((decoder.width, decoder.height), name)
    rate = Fraction(stream.average_rate or stream.guessed_rate or 30)
    clip = Clip(rate / stride, math.ceil(stream.frames / stride) or None)
    start = None
    for index, frame in enumerate(_decode(container, stream, name, live)):
        time = index / rate if frame.pts is None else frame.pts * stream.time_base
        start = time if start is None else start
        clip.end = time - start + (frame.duration * stream.time_base if frame.duration else 1 / rate)
        if index % stride == 0:
            yield VideoFrame(frame, stream.sample_aspect_ratio or Fraction(1), index, time - start, clip)
    if start is None:
        raise DataError(f"{name} has no frames that can be decoded.")
    clip.last_index = index - index % stride


def _decode(container: Any, video: Any, name: str, live: bool) -> Iterator[Any]:
    packets = 0
    seconds = 0.0  # of any track, since sound may outlast the picture
    try:
        for packet in container.demux():
            if (start := packet.dts if packet.pts is None else packet.pts) is not None:
                seconds = max(seconds, float((start + (packet.duration or 0)) * packet.time_base))
            if packet.stream.index == video.index:
                packets += bool(packet.size)
                yield from packet.decode()
    except OSError as error:
        if not live or error.errno not in _HANGING_UP:
            raise
        yield from video.decode(None)
    if not live and _ends_early(container, video, packets, seconds):
        raise DataError(f"{name} is cut off after {packets} frames. Replace it with a whole copy.")


def _ends_early(container: Any, video: Any, packets: int, seconds: float) -> bool:
    """FFmpeg ends a cut-off file quietly, so compare with its header's promise. A transport stream has none."""
    formats = set(container.format.name.split(","))
    rate = float(video.average_rate or video.guessed_rate or 30)
    if "mp4" in formats:
        return packets < min(video.frames or packets + 1, len(video.index_entries))
    if "avi" in formats:
        promised = float(video.frames * video.time_base)
    elif formats & _FORMATS_THAT_STATE_A_DURATION:
        promised = (container.duration or 0) / 1e6
    else:
        return False
    return seconds + _MISSING_FRAMES_TOLERATED / rate < promised


def _as_displayed(picture: Image.Image, frame: Any) -> Image.Image:
    """Apply the display matrix, which takes a stored point (x, y) to (a x + c y, b x + d y)."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return picture
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    if a * d < b * c:
        picture, a, b = ImageOps.mirror(picture), -a, -b
    return picture.rotate(-round(math.degrees(math.atan2(b, a))), expand=True)


class _Nameless:
    """A stream without its name, from which FFmpeg would guess a format."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.read, self.seek, self.tell = stream.read, stream.seek, stream.tell
