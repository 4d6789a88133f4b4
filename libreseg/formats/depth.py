"""Values of any depth and any count of bands, as the 8-bit RGB that a network sees."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from libreseg.errors import DataError
from libreseg.formats.text import parse_int

ValueRange = tuple[float, float]
"""The values that become black and white."""

_SAMPLED_VALUES = 2**18
_OUTLIER_SHARE = 0.001
_BAND_VALUES = 2**20
_OPAQUE = 250
_OVERSHOOT = 0.25  # of bicubic resizing, as a share of the range


@dataclass(frozen=True)
class PixelRule:
    """How a model wants images that are not plain 8-bit RGB. The default suits a model that was trained on those."""

    bands: tuple[int, ...] | None = None
    """The indices of red, green and blue, or of the one grey. By default, the first three."""
    value_range: ValueRange | Literal["auto", "type"] = "auto"
    """For values of more than 8 bits. "auto" takes each image's own, and "type" all that its type can hold."""


DEFAULT_RULE = PixelRule()


def parse_bands(typed: Any) -> tuple[int, ...]:
    """Raises ValueError."""
    bands = tuple(map(parse_int, typed if isinstance(typed, list | tuple) else [typed]))
    if len(bands) not in (1, 3) or min(bands) < 0:
        raise ValueError("it must be three indices from 0, for red, green and blue, or one for grey")
    return bands


def select_bands(values: np.ndarray, bands: tuple[int, ...] | None, name: str) -> np.ndarray:
    """One or three of the bands (H, W, N). An image that is already grey or RGB has no others to choose from."""
    count = values.shape[2]
    if bands and max(bands) < count:
        return values[..., list(bands)]
    if bands and count not in (1, 3):
        raise DataError(f"{name} has {count} bands, but bands={list(bands)} asks for more. They count from 0.")
    return values[..., :3] if count >= 3 else values[..., :1]


def is_transparency(alpha: np.ndarray) -> bool:
    """Whether a fourth band of 8 bits is an alpha. A measurement, such as infrared, is seldom at its maximum."""
    sample = _sample(alpha)
    return bool(0 < np.count_nonzero(sample) <= 4 * np.count_nonzero(sample >= _OPAQUE))


def as_bytes(values: np.ndarray, rule: PixelRule, name: str) -> np.ndarray:
    if values.dtype == np.uint8:
        return values
    if values.dtype.kind not in "biuf":
        raise DataError(f"{name} holds {values.dtype}, not pixel values.")
    if values.dtype == bool:
        return values * np.uint8(255)
    if rule.value_range == "type":
        black, white = range_of_type(values)
    else:
        black, white = own_range(values, name) if rule.value_range == "auto" else rule.value_range
    scaled = np.empty(values.shape, np.uint8)
    rows = max(1, _BAND_VALUES // values[0].size)
    for top in range(0, len(values), rows):
        band = (values[top : top + rows].astype(np.float64) - black) * (255 / (white - black))
        scaled[top : top + rows] = np.rint(np.nan_to_num(band, copy=False).clip(0, 255))
    return scaled


def range_of_type(values: np.ndarray) -> ValueRange:
    """0 to 65535 for 16 bits and more, as files hold them. Floats go to 1 or to 255, as do Python's own integers."""
    if values.dtype.kind == "f":
        return (0, 1) if not (values >= 2).any() else (0, 255)
    return (0, 255) if values.dtype == np.int64 else (0, 65535)


def own_range(values: np.ndarray, name: str) -> ValueRange:
    """A conventional range where the values plainly follow it; else their own, so that they get full contrast."""
    sample = finite_sample(values)
    if not sample.size:
        raise DataError(f"{name} holds only NaN, or only its value for no data.")
    low, high = spread(sample)
    least, greatest = float(sample.min()), float(sample.max())
    if values.dtype.kind == "f" and high < 2:
        if least >= -_OVERSHOOT and greatest <= 1 + _OVERSHOOT:
            return 0, 1
    elif least >= -_OVERSHOOT * greatest and greatest <= 255 * (1 + _OVERSHOOT):
        return 0, 255
    fits_16_bits = values.dtype.kind in "iu" and least >= 0 and greatest <= 65535
    if fits_16_bits and (high - low > 2**14 or low == high or not (sample % 257).any()):  # the last was once 8-bit
        return 0, 65535
    return (low, high) if low < high else (low - 1, low + 1)


def finite_sample(values: np.ndarray) -> np.ndarray:
    sample = _sample(values).astype(np.float64)
    return sample[np.isfinite(sample)]


def spread(sample: np.ndarray) -> ValueRange:
    """The least and the greatest, leaving out the few that lie far from all the rest, such as hot and dead pixels."""
    trimmed = max(1, round(_OUTLIER_SHARE * sample.size)) if sample.size >= 64 else 0
    low, high = np.partition(sample, [trimmed, sample.size - 1 - trimmed])[[trimmed, -1 - trimmed]]
    reach = high - low or np.inf
    near = sample[(sample >= low - reach) & (sample <= high + reach)]
    return float(near.min()), float(near.max())


def _sample(values: np.ndarray) -> np.ndarray:
    """Flat, from all over an array (H, W, ...)."""
    step = max(1, int((values.size / _SAMPLED_VALUES) ** 0.5))
    return values[::step, ::step].reshape(-1)
