"""Prediction on a CUDA GPU, from decoded photos to maps. Times are per image."""

from collections import deque

import peers
import torch
from bench import race, row

from libreseg.parallel import batched

IMAGES = 1024


def _streamed(model):
    return lambda photos: deque(model(photos, stream=True, verbose=False), 0)


def single(bench):
    photos = bench.photos(64)
    for size in "sbl":
        contestants = {"libreseg": bench.ours(size), "transformers": peers.transformers_panoptic(bench, size)}
        seconds, outputs = race(contestants, photos)
        remark = bench.accuracy(peers.class_maps(outputs), photos) if size == "s" else "seeded weights"
        row(f"Panoptic {size}, batch 1", seconds, remark)
    row("Semantic s, batch 1", race({"libreseg": bench.ours(task="semantic")}, photos)[0])


def batches(bench):
    photos = bench.photos(64)
    for size in "sbl":
        theirs = peers.transformers_panoptic(bench, size)
        peer = race({"": lambda all, theirs=theirs: deque(map(theirs, batched(all, 16)), 0)}, [photos], photos[:16])[0][
            ""
        ]
        for compiled in (False, True):
            torch.compiler.reset()
            model = bench.ours(size, compile=compiled)
            each = race({"": _streamed(model)}, [photos * (IMAGES // len(photos))] * 3, photos * 2)[0][""] / IMAGES
            maps = peers.class_maps({"libreseg": model(photos, verbose=False)})
            remark = f"{1 / each:.0f} images/s; " + (bench.accuracy(maps, photos) if size == "s" else "seeded weights")
            work = f"Panoptic {size}, batched" + ", `compile=True`" * compiled
            row(work, {"libreseg": each, "transformers": peer / len(photos)}, remark)
