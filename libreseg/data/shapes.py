"""`shapes`: seeded scenes of sky, ground and overlapping shapes, for trying things with no download."""

import colorsys
import math
import os
import random
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from libreseg.labels import Labels

LABELS = Labels(("sky", "ground", "circle", "square", "triangle"), things=(2, 3, 4))
SIZE = (128, 96)
SEEDS = {"train": range(64), "val": range(64, 80)}

_HUES = (0.58, 0.27, 0.0, 0.13, 0.8)
_CORNERS = {2: 48, 3: 4, 4: 3}


def scene(seed: int, size: tuple[int, int] = SIZE) -> tuple[Image.Image, np.ndarray, list[int]]:
    """An image, its segment ids from 1, and each segment's class. Any `size` shows the same scene."""
    chance, (width, height) = random.Random(seed), size
    left, right = (chance.uniform(0.35, 0.7) * height for _ in range(2))
    canvas, classes = Image.new("L", size, 1), [0, 1]
    pen = ImageDraw.Draw(canvas)
    pen.polygon([(0, left), (width, right), (width, height), (0, height)], 2)
    centres: list[tuple[float, float]] = []
    for _ in range(chance.randint(2, 5)):
        kind, radius, turn = chance.randint(2, 4), chance.uniform(0.15, 0.26) * height, chance.uniform(0, math.tau)
        x, y = chance.uniform(0.12, 0.88) * width, chance.uniform(0.2, 0.85) * height
        if all(math.dist((x, y), other) > 0.28 * height for other in centres):  # overlapping, but never hidden
            centres.append((x, y))
            classes.append(kind)
            angles = [turn + math.tau * corner / _CORNERS[kind] for corner in range(_CORNERS[kind])]
            radius *= 0.8 if kind == 2 else 1
            pen.polygon([(x + radius * math.cos(a), y + radius * math.sin(a)) for a in angles], len(classes))

    colors = [(0.0, 0.0, 0.0)] + [
        colorsys.hsv_to_rgb(
            (_HUES[kind] + chance.uniform(-0.04, 0.04)) % 1, chance.uniform(0.4, 0.9), chance.uniform(0.55, 1)
        )
        for kind in classes
    ]
    ids = np.asarray(canvas)
    light = np.linspace(235, 255, height, dtype=np.float32)[:, None, None]
    grain = np.random.default_rng(seed).integers(-5, 6, (height, width, 1), np.int8)
    return (
        Image.fromarray((np.array(colors, np.float32)[ids] * light + grain).clip(0, 255).astype(np.uint8)),
        ids,
        classes,
    )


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
    """The scenes with both panoptic and semantic labels."""
    from libreseg.data.coco import annotation, ids_picture, write_panoptic_json  # which reads configs, which name us

    for split, seeds in SEEDS.items():
        images, annotations = [], []
        for seed in seeds:
            image, ids, classes = scene(seed)
            name, mask = f"{seed:03d}.png", Image.fromarray(np.array([0, *classes], np.uint8)[ids])
            for kind, picture in (("images", image), ("masks", mask), ("panoptic", ids_picture(ids))):
                (root / kind / split).mkdir(parents=True, exist_ok=True)
                picture.save(root / kind / split / name)
            segments = [
                {"id": id, "category_id": at, "area": int((ids == id).sum())} for id, at in enumerate(classes, 1)
            ]
            images.append({"id": seed, "file_name": name, "width": image.width, "height": image.height})
            annotations.append({"image_id": seed, **annotation(name, segments, LABELS)})
        write_panoptic_json(root / "panoptic" / f"{split}.json", images, annotations, LABELS)
    (root / "data.yaml").write_text(
        f"train: images/train\nval: images/val\nnames: [{', '.join(LABELS.names)}]\nmasks_dir: masks\n"
        "annotations: {train: panoptic/train.json, val: panoptic/val.json}\n"
    )
