"""Fit the `demo-panoptic` model to generated scenes, and draw its sample image.

    python scripts/fit_demo.py libreseg/assets      (minutes on a GPU; needs the train extra)

It sees no scene of the `shapes` dataset, whose seeds are below `FIRST_SEED`.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import msgspec
import numpy as np
import torch
from PIL import Image
from tqdm import trange

from libreseg.data import shapes
from libreseg.families.eomt import EOMT
from libreseg.families.eomt.network import PATCH, Eomt, EomtConfig
from libreseg.families.losses import LossWeights, ObjectTargets, set_loss, soft_targets
from libreseg.hub.checkpoint import Checkpoint
from libreseg.training.schedule import rate_share

SIDE = 192
FIRST_SEED = 1000
SAMPLE_SEED = 136
MOST_SEGMENTS = 7
CONFIG = EomtConfig(len(shapes.LABELS), width=96, depth=6, heads=3, query_blocks=3, queries=12, grid=SIDE // PATCH)


def example(seed: int) -> tuple[np.ndarray, np.ndarray, list[int]]:
    """A scene as predict pads it, each pixel's segment from 0, and the segments' classes."""
    height = SIDE * shapes.SIZE[1] // shapes.SIZE[0]
    image, ids, classes = shapes.scene(seed, (SIDE, height))
    if seed % 2:  # as blurred as the dataset's small scenes are once enlarged
        image = shapes.scene(seed)[0].resize((SIDE, height), Image.Resampling.BILINEAR)
    below = ((0, SIDE - height), (0, 0))
    padded = np.pad(np.asarray(image), (*below, (0, 0))), np.pad(ids - 1, below, constant_values=255)
    return *padded, classes + [0] * (MOST_SEGMENTS - len(classes))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--steps", type=int, default=5000)
    parser.add_argument("--scenes", type=int, default=20000)
    arguments = parser.parse_args()
    with ProcessPoolExecutor() as pool:
        scenes = list(pool.map(example, range(FIRST_SEED, FIRST_SEED + arguments.scenes), chunksize=100))
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    pixels, ids, classes = (torch.from_numpy(np.stack(part)).to(device) for part in zip(*scenes, strict=True))

    torch.manual_seed(0)
    network = Eomt(CONFIG).to(device)
    for table in (network.queries, network.positions):
        torch.nn.init.normal_(table, std=0.5)
    optimizer = torch.optim.AdamW(network.parameters(), betas=(0.9, 0.98), weight_decay=0.02, fused=True)
    weights = LossWeights(cross_entropy=1, dice=1, classes=torch.ones(CONFIG.classes, device=device))
    for step in (progress := trange(arguments.steps, mininterval=10)):
        chosen = torch.randint(len(pixels), (64,), device=device)
        images, segments = (part[chosen].flip(2) if step % 2 else part[chosen] for part in (pixels, ids))
        truth = soft_targets(segments, MOST_SEGMENTS, network.stride)
        loss = set_loss(*network(images), ObjectTargets(truth, classes[chosen], truth.sum(1, keepdim=True)), weights)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.param_groups[0]["lr"] = 2e-3 * rate_share(step / arguments.steps)
        optimizer.step()
        optimizer.zero_grad()
        progress.set_postfix(loss=loss.item(), refresh=False)

    halved = {key: tensor.half() for key, tensor in network.state_dict().items()}
    checkpoint = Checkpoint(EOMT, msgspec.structs.asdict(CONFIG), SIDE, "panoptic", "pad", shapes.LABELS, halved)
    (arguments.out / "demo-panoptic.safetensors").write_bytes(checkpoint.encode())
    shapes.scene(SAMPLE_SEED, (640, 480))[0].save(arguments.out / "shapes.jpg", quality=90)


if __name__ == "__main__":
    main()
