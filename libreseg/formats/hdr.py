"""High dynamic range video as an ordinary screen shows it, by ITU-R BT.2100 and BT.2408."""

from functools import cache

import numpy as np
from PIL import Image

PQ, HLG = TRANSFERS = (16, 18)
"""FFmpeg's codes for the two transfer functions."""

_WHITE_NITS = 203
_PEAK_NITS = 1000
_HLG_GAMMA = 1.2
_DISPLAY_GAMMA = 2.4
_KNEE = 0.6
"""The share of white's light above which highlights are compressed."""
_BT2020_LUMINANCE = np.array([0.2627, 0.6780, 0.0593], np.float32)
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)
_BAND_PIXELS = 2**16


def tone_mapped(signal: np.ndarray, transfer: int) -> Image.Image:
    """uint16 BT.2020 RGB (H, W, 3) as 8-bit BT.709. It goes in bands that fit the cache."""
    picture = np.empty(signal.shape, np.uint8)
    rows = max(1, _BAND_PIXELS // signal.shape[1])
    for top in range(0, len(signal), rows):
        light = _light_table(transfer).take(signal[top : top + rows].reshape(-1, 3))
        if transfer == HLG:  # its signal is the scene's light, which a display gives more contrast
            light *= ((light @ _BT2020_LUMINANCE) ** (_HLG_GAMMA - 1))[:, None]
        steps = (np.sqrt((light @ _BT2020_TO_BT709.T).clip(0, 1)) * 65535).astype(np.uint16)
        picture[top : top + rows] = _display_table().take(steps).reshape(-1, *signal.shape[1:])
    return Image.fromarray(picture)


@cache
def _light_table(transfer: int) -> np.ndarray:
    """Each 16-bit signal's light, as a share of the peak."""
    signal = np.linspace(0, 1, 65536)
    if transfer == HLG:
        highlights = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        return np.where(signal <= 0.5, signal**2 / 3, highlights).astype(np.float32)
    root = signal ** (1 / 78.84375)
    nits = 10000 * (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)
    return (nits / _PEAK_NITS).astype(np.float32)


@cache
def _display_table() -> np.ndarray:
    """The 8-bit value for each of 65536 steps of the square root of light, which resolves the shadows."""
    light = np.linspace(0, 1, 65536) ** 2 * _PEAK_NITS / _WHITE_NITS
    compressed = _KNEE + (1 - _KNEE) * np.tanh((light - _KNEE) / (1 - _KNEE))
    return np.rint(255 * np.where(light > _KNEE, compressed, light) ** (1 / _DISPLAY_GAMMA)).astype(np.uint8)
