"""Tiled prediction of a 10,000 x 10,000 image beside its bare tiles: time, and the memory that it adds.

    python benchmarks/tiling.py MODEL PHOTO

MODEL is a semantic model, and PHOTO an image of the kind that it was trained on, which is repeated to that size. The
bare tiles are the fewest windows that cover the image, each predicted by itself; a sample of them is timed.
"""

import math
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from libreseg import LibreYOLO

SIDE = 10_000
SAMPLED_TILES = 40


def peak_megabytes():
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) // 1024


def write_mosaic(photo, path):
    """A strip at a time, so that making it does not set the peak."""
    row = np.tile(np.asarray(photo), (1, SIDE // photo.width + 1, 1))[:, :SIDE]
    pixels = tifffile.memmap(path, shape=(SIDE, SIDE, 3), dtype=np.uint8, photometric="rgb")
    offset = pixels.offset
    with open(path, "r+b") as file:
        file.seek(offset)
        for top in range(0, SIDE, photo.height):
            file.write(row[: SIDE - top].tobytes())


def main(name, photo_path):
    model, photo = LibreYOLO(name, device="cpu"), Image.open(photo_path).convert("RGB")
    view = model._checkpoint.view
    tile_side = round(model.imgsz / (view.scale if view else 1))
    tile = photo.resize((tile_side, tile_side))
    model(tile)
    start = time.perf_counter()
    for _ in range(SAMPLED_TILES):
        model(tile, tile=True)
    bare = (time.perf_counter() - start) / SAMPLED_TILES * math.ceil(SIDE / tile_side) ** 2

    with tempfile.TemporaryDirectory() as folder:
        write_mosaic(photo, path := Path(folder) / "mosaic.tif")
        before, start = peak_megabytes(), time.perf_counter()
        result = model(path)
        seconds = time.perf_counter() - start
    added = peak_megabytes() - before
    print(f"tiled={result.tiled}: {seconds:.1f} s, {seconds / bare:.2f}x its bare tiles; adds {added} MB")


if __name__ == "__main__":
    main(*sys.argv[1:])
