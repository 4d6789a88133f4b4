"""`shapes`: seeded scenes of sky, ground and overlapping shapes, for trying things with no download."""

import colorsys
import math
import os
import random
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from libreseg.formats.coco import Annotation, coco_segments, encode_ids, encode_panoptic_json
from libreseg.formats.images import encode_image
from libreseg.labels import Labels

LABELS = Labels(("sky", "ground", "circle", "square", "triangle"), things=(2, 3, 4))
SIZE = (128, 96)
SEEDS = {"train": range(64), "val": range(64, 80)}

_HUES = (0.58, 0.27, 0.0, 0.13, 0.8)
_SKY, _GROUND, _CIRCLE, _SQUARE, _TRIANGLE = range(5)
_CORNERS = {_CIRCLE: 48, _SQUARE: 4, _TRIANGLE: 3}


class Scene(NamedTuple):
    image: Image.Image
    ids: np.ndarray
    """Segment ids from 1."""
    classes: list[int]
    """Each segment's."""


def scene(seed: int, size: tuple[int, int] = SIZE) -> Scene:
    """Any `size` shows the same scene."""
    chance = random.Random(seed)
    ids, classes = _lay_out(chance, size)
    colors = [(0.0, 0.0, 0.0)]
    for kind in classes:
        hue = (_HUES[kind] + chance.uniform(-0.04, 0.04)) % 1
        colors.append(colorsys.hsv_to_rgb(hue, chance.uniform(0.4, 0.9), chance.uniform(0.55, 1)))
    light = np.linspace(235, 255, len(ids), dtype=np.float32)[:, None, None]
    grain = np.random.default_rng(seed).integers(-5, 6, (*ids.shape, 1), np.int8)
    pixels = np.array(colors, np.float32)[ids] * light + grain
    return Scene(Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), ids, classes)


def _lay_out(chance: random.Random, size: tuple[int, int]) -> tuple[np.ndarray, list[int]]:
    width, height = size
    canvas, classes = Image.new("L", size, 1), [_SKY, _GROUND]
    pen = ImageDraw.Draw(canvas)
    left_horizon, right_horizon = (chance.uniform(0.35, 0.7) * height for _ in range(2))
    pen.polygon([(0, left_horizon), (width, right_horizon), (width, height), (0, height)], 2)
    centres: list[tuple[float, float]] = []
    for _ in range(chance.randint(2, 5)):
        kind = chance.randint(_CIRCLE, _TRIANGLE)
        radius = chance.uniform(0.15, 0.26) * height * (0.8 if kind == _CIRCLE else 1)
        turn = chance.uniform(0, math.tau)
        x, y = chance.uniform(0.12, 0.88) * width, chance.uniform(0.2, 0.85) * height
        if all(math.dist((x, y), other) > 0.28 * height for other in centres):  # overlapping, but never hidden
            centres.append((x, y))
            classes.append(kind)
            angles = [turn + math.tau * corner / _CORNERS[kind] for corner in range(_CORNERS[kind])]
            pen.polygon([(x + radius * math.cos(a), y + radius * math.sin(a)) for a in angles], len(classes))
    return np.asarray(canvas), classes


def dataset() -> Path:
    """The dataset's YAML. It is written to the user's cache on first use."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "libreseg" / "shapes-1"
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            write(Path(scratch) / "shapes")
            with suppress(OSError):  # another process was quicker
                (Path(scratch) / "shapes").rename(folder)
    return folder / "data.yaml"


def write(root: Path) -> None:
    """The scenes with panoptic and semantic labels. The panoptic things are its instances."""
    for split, seeds in SEEDS.items():
        annotations = [_write_scene(root, split, seed) for seed in seeds]
        (root / "panoptic" / f"{split}.json").write_bytes(encode_panoptic_json(annotations, LABELS))
    (root / "data.yaml").write_text(
        f"train: images/train\nval: images/val\nnames: [{', '.join(LABELS.names)}]\nmasks_dir: masks\n"
        "annotations: {train: panoptic/train.json, val: panoptic/val.json}\n"
    )


def _write_scene(root: Path, split: str, seed: int) -> Annotation:
    image, ids, classes = scene(seed)
    name = f"{seed:03d}.png"
    mask = Image.fromarray(np.array([0, *classes], np.uint8)[ids])
    files = {"images": encode_image(image, "PNG"), "masks": encode_image(mask, "PNG"), "panoptic": encode_ids(ids)}
    for kind, content in files.items():
        (root / kind / split).mkdir(parents=True, exist_ok=True)
        (root / kind / split / name).write_bytes(content)
    segments = [{"id": id, "category_id": kind, "area": int((ids == id).sum())} for id, kind in enumerate(classes, 1)]
    entry = {"id": seed, "file_name": name, "width": image.width, "height": image.height}
    return Annotation(seed, Path(name), coco_segments(segments, LABELS), entry)
