"""Writing overlays as an H.264 file that browsers play."""

from contextlib import ExitStack
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from libreseg.errors import require_extra
from libreseg.files import atomic
from libreseg.sources.video import Clip

_TICK = Fraction(1, 90000)
_BT601 = 6  # FFmpeg's code for the matrix that it converts RGB with


class Movie:
    """Frames keep their own times, so the length is the source's at any stride and any varying rate."""

    def __init__(self, path: Path, clip: Clip, size: tuple[int, int]) -> None:
        self._av, self._clip, self._size = require_extra("av", "video"), clip, size
        self._files = ExitStack()
        partial = self._files.enter_context(atomic(path.absolute()))
        self._container = self._files.enter_context(self._av.open(str(partial), "w", options={"movflags": "faststart"}))
        options = {"preset": "veryfast", "crf": "20", "bf": "0"}  # without B-frames, packets come in display order
        self._stream = self._container.add_stream("libx264", clip.rate.limit_denominator(1001), options)
        self._stream.width, self._stream.height = (side + side % 2 for side in size)  # 4:2:0 needs even sides
        self._stream.pix_fmt = "yuv420p"
        self._stream.codec_context.time_base = _TICK
        self._stream.codec_context.colorspace = _BT601
        self._stamp = -1
        self._held: Any = None

    def add(self, picture: Image.Image, time: Fraction) -> None:
        pixels = np.asarray(picture if picture.size == self._size else picture.resize(self._size))
        pixels = np.pad(pixels, ((0, self._size[1] % 2), (0, self._size[0] % 2), (0, 0)), "edge")
        frame = self._av.VideoFrame.from_ndarray(pixels, "rgb24")
        frame.pts = self._stamp = max(self._stamp + 1, round(time / _TICK))
        frame.time_base = _TICK
        self._encode(frame)

    def close(self, whole: bool) -> None:
        """The clip has been read further than a movie that is not `whole`."""
        with self._files:
            self._encode(None)
            self._release(round((self._clip.end if whole else self._stamp * _TICK + 1 / self._clip.rate) / _TICK))

    def _encode(self, frame: Any) -> None:
        for packet in self._stream.encode(frame):
            self._release(packet.pts)
            self._held = packet

    def _release(self, until: int) -> None:
        """A packet waits for the next, which tells how long it lasts."""
        if self._held is not None:
            self._held.duration = max(1, until - self._held.pts)
            self._container.mux(self._held)
