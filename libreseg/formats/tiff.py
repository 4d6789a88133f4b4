"""Scientific TIFF through tifffile: any depth, any bands, stacks of pages, and a place on the map."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

import numpy as np

from libreseg.formats.depth import PixelRule
from libreseg.formats.pixels import MAX_PIXELS

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
TIFF_SUFFIXES = (".tif", ".tiff")
_GEO_TAGS = (33550, 33922, 34264, 34735, 34736, 34737)
_NO_DATA_TAG, _ORIENTATION_TAG = 42113, 274
_BLACK_IS_ZERO, _RGB = 1, 2
_ALPHA_SAMPLES = (1, 2)
_MOST_BYTES = 4 * MAX_PIXELS * 4
_MOST_BANDS_LAST = 32


class GeoTag(NamedTuple):
    code: int
    type: int
    length: int
    value: Any


class Tiff:
    """The first series of pictures in a file. Previews and lower resolutions are not among them."""

    def __init__(self, file: Any, rule: PixelRule) -> None:
        self._series = file.series[0]
        self._first = first = self._series.keyframe
        shape, axes = self._series.shape, self._series.axes
        if "S" not in axes and len(shape) == 3 and axes[0] == "Q" and shape[2] <= _MOST_BANDS_LAST < min(shape[:2]):
            axes = "YXS"  # tifffile stores a bare array (H, W, bands) as a page for each row
        elif "S" not in axes and (rule.bands and max(rule.bands) > 0) and len(shape) == 3:
            axes = "SYX"  # whoever chooses bands takes the pages for them
        elif "S" not in axes:
            axes = axes.replace("C", "S")
        self._axes = axes
        size_of = dict(zip(axes, shape, strict=True))
        self._stored_hw = (size_of.get("Y", 1), size_of.get("X", 1))
        self.band_count: int = size_of.get("S", 1)
        self.page_count = math.prod(shape) // (math.prod(self._stored_hw) * self.band_count)
        self._pages: list[Any] | None = None
        if axes == self._series.axes and len(self._series) == self.page_count:
            self._pages = self._series.pages
            if self.page_count == 1 and not file.is_ome and not any(series.levels[1:] for series in file.series):
                alike = [
                    series for series in file.series if (series.shape, series.dtype) == (shape, self._series.dtype)
                ]
                self._pages = [series.keyframe for series in alike]  # written a page at a time, each is a series
                self.page_count = len(alike)
        self._orientation = int(first.tags.valueof(_ORIENTATION_TAG, 1))
        self.has_alpha = any(sample in _ALPHA_SAMPLES for sample in first.extrasamples[:1])

    @property
    def hw(self) -> tuple[int, int]:
        """Upright."""
        height, width = self._stored_hw
        return (width, height) if self._orientation in (5, 6, 7, 8) else (height, width)

    @property
    def is_plain_values(self) -> bool:
        """Whether its values are greys or RGB as they stand. If not, Pillow knows its colours."""
        return self._first.photometric in (_BLACK_IS_ZERO, _RGB) or self.bits > 8

    @property
    def bits(self) -> int:
        return 1 if self._series.dtype == bool else 8 * self._series.dtype.itemsize

    @property
    def geo_tags(self) -> list[GeoTag]:
        """They place the stored grid, so a picture that has to be turned has none."""
        tags = [self._first.tags[code] for code in _GEO_TAGS if code in self._first.tags and self._orientation == 1]
        return [GeoTag(tag.code, int(tag.dtype), tag.count, tag.value) for tag in tags]

    @property
    def no_data(self) -> float | None:
        stored = self._first.tags.valueof(_NO_DATA_TAG)
        return None if stored is None else float(stored)

    def stored_values(self, page: int) -> np.ndarray:
        """Upright (H, W, bands)."""
        if (self._series.nbytes if self._pages is None else self._first.nbytes) > _MOST_BYTES:
            raise ValueError(f"its values take more than the limit of {_MOST_BYTES / 1e9:g} GB")
        if self._pages is None:
            values, axes = self._series.asarray(), self._axes
        else:
            values, axes, page = self._pages[page].asarray(), self._first.axes, 0
        last = [axes.index(axis) for axis in "YXS" if axis in axes]
        values = np.moveaxis(values, last, range(-len(last), 0)).reshape(-1, *self._stored_hw, self.band_count)[page]
        if self._orientation in (5, 6, 7, 8):
            values = values.swapaxes(0, 1)
        row_step = -1 if self._orientation in (3, 4, 7, 8) else 1
        column_step = -1 if self._orientation in (2, 3, 6, 7) else 1
        return values[::row_step, ::column_step]


@contextmanager
def open_tiff(stream: IO[bytes], rule: PixelRule) -> Iterator[Tiff]:
    import tifffile

    stream.seek(0)
    with tifffile.TiffFile(stream, name="image.tif") as file:  # a name of its own would lead it to other files
        if not file.series:
            raise ValueError("it holds no picture")
        yield Tiff(file, rule)


def encode_geotiff(values: np.ndarray, tags: list[GeoTag], palette: bytes | None, no_data: int) -> bytes:
    """Values (H, W) in the place that the tags give. `palette` is 256 RGB triples."""
    import tifffile

    colormap = 257 * np.frombuffer(palette, np.uint8).reshape(256, 3).T.astype(np.uint16) if palette else None
    extra_tags = [(*tag, True) for tag in [*tags, GeoTag(_NO_DATA_TAG, 2, 0, str(no_data))]]
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, values, colormap=colormap, compression="zlib", extratags=extra_tags, metadata=None)
    return buffer.getvalue()
