"""Writing pictures as an H.264 file that browsers play."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from libreseg.arrays import round_up
from libreseg.errors import require_extra
from libreseg.formats.video import Clip

_TICK = Fraction(1, 90000)
_BT601 = 6  # FFmpeg's code for the matrix that it converts RGB with
_ENCODER_OPTIONS = {"preset": "veryfast", "crf": "20", "bf": "0"}  # without B-frames, packets come in display order


class Movie:
    """Frames keep their own times, so the length is the source's at any stride and any varying rate.

    Its methods raise OSError when the file cannot be written.
    """

    def __init__(self, path: Path, clip: Clip, size: tuple[int, int]) -> None:
        self._av = require_extra("av", "video")
        self._clip = clip
        self._size = size
        self._container = self._av.open(str(path), "w", "mp4", options={"movflags": "faststart"})
        self._stream = self._container.add_stream("libx264", clip.rate.limit_denominator(1001), _ENCODER_OPTIONS)
        encoder = self._stream.codec_context
        encoder.width, encoder.height = (round_up(side, 2) for side in size)  # 4:2:0 needs even sides
        encoder.pix_fmt = "yuv420p"
        encoder.time_base = _TICK
        encoder.colorspace = _BT601
        self._last_tick = -1
        self._held_packet: Any = None

    def add(self, picture: Image.Image, time: Fraction) -> None:
        width, height = self._size
        pixels = np.asarray(picture if picture.size == self._size else picture.resize(self._size))
        pixels = np.pad(pixels, ((0, height % 2), (0, width % 2), (0, 0)), "edge")
        self._last_tick = max(self._last_tick + 1, round(time / _TICK))
        frame = self._av.VideoFrame.from_ndarray(pixels, "rgb24")
        frame.pts, frame.time_base = self._last_tick, _TICK
        with self._closed_on_fault():
            self._encode(frame)

    def close(self, whole: bool) -> None:
        """`whole` says that every frame was added. If not, the clip has been read further than the movie goes."""
        end = self._clip.end if whole else self._last_tick * _TICK + 1 / self._clip.rate
        with self._closed_on_fault():
            self._encode(None)
            self._write_held_packet(until=round(end / _TICK))
            self._container.close()

    def _encode(self, frame: Any) -> None:
        for packet in self._stream.encode(frame):
            self._write_held_packet(until=packet.pts)
            self._held_packet = packet

    def _write_held_packet(self, until: int) -> None:
        """A packet waits for the next, which tells how long it lasts."""
        if self._held_packet is not None:
            self._held_packet.duration = max(1, until - self._held_packet.pts)
            self._container.mux(self._held_packet)

    @contextmanager
    def _closed_on_fault(self) -> Iterator[None]:
        try:
            yield
        except self._av.FFmpegError as error:
            with suppress(self._av.FFmpegError):
                self._container.close()
            raise OSError(error.errno, error.strerror) from error
