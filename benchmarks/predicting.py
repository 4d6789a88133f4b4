"""Prediction on the CPU, from a decoded photo to its map unless a row says otherwise."""

import subprocess
import sys
from contextlib import chdir
from functools import partial
from pathlib import Path

import numpy as np
import peers
import torch
import transformers
from bench import race, row

from libreseg import LibreYOLO

PEAK = """
import sys, libreseg
from PIL import Image
peak = lambda: int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) // 1024
model, photo = libreseg.LibreYOLO(sys.argv[1], device="cpu"), Image.open(sys.argv[2]).convert("RGB")
model(photo)
before = peak()
model(photo.resize((4000, 3000)))
print(peak() - before)
"""


def _contestants(bench, size="s", task="panoptic", precision="auto"):
    contestants = {"libreseg": bench.ours(size, task, precision=precision)}
    if task == "panoptic":
        contestants["transformers"] = peers.transformers_panoptic(bench, size)
    if bench.has_libreyolo:
        contestants["LibreYOLO"] = peers.libreyolo(bench, size, task)
    return contestants


def _small(bench, work, count, task="panoptic", precision="auto"):
    contestants, photos = _contestants(bench, "s", task, precision), bench.photos(count)
    seconds, outputs = race(contestants, photos)
    row(
        f"{work}, precision={precision}",
        seconds,
        bench.accuracy(peers.class_maps(outputs), photos, "s", task),
    )


def _large(bench, work, task):
    photos = bench.large(2)
    seconds, outputs = race(_contestants(bench, "s", task), photos, bench.photos(1)[0])
    maps = peers.class_maps(outputs)
    del outputs
    command = [sys.executable, "-c", PEAK, bench.file("s", task), bench.dataset.images[-1]]
    added = int(subprocess.run(command, capture_output=True, check=True).stdout)
    row(work, seconds, f"{bench.accuracy(maps, photos[:1], 's', task)}; adds {added} MB to our peak")


def panoptic(bench):
    _small(bench, "Panoptic s, COCO photo", 15)
    _small(bench, "Panoptic s, COCO photo", 15, precision="fp32")


def sizes(bench):
    for size in "bl":
        row(f"Panoptic {size}, COCO photo", race(_contestants(bench, size), bench.photos(3))[0], "seeded weights")


def semantic(bench):
    _small(bench, "Semantic s, COCO photo", 5, "semantic")


def instance(bench):
    contestants = _contestants(bench, "s", "segment")
    row("Instance s, COCO photo", race(contestants, bench.photos(9))[0])
    row("Instance s, 12 megapixels", race(contestants, bench.large(2), bench.photos(1)[0])[0])


def dinov3(bench):
    network = transformers.EomtDinov3ForUniversalSegmentation.from_pretrained(bench.dinov3, dtype=torch.float32)
    contestants = {
        "libreseg": LibreYOLO(bench.dinov3, "panoptic", "cpu"),
        "transformers": peers.transformers_panoptic(bench, forward=network),
    }
    row("Panoptic s on DINOv3, COCO photo", race(contestants, bench.photos(9))[0], "seeded weights")


def polygons(bench):
    """OpenCV is given each segment's mask, as one would write it."""
    import cv2

    def contours(result):
        ids = result.panoptic.data.numpy()
        masks = ((ids == id).view(np.uint8) for id in result.panoptic.segment_ids)
        return [cv2.findContours(mask, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE) for mask in masks]

    model, tracers = bench.ours(), {"libreseg": lambda result: result.polygons(), "OpenCV": contours}
    for work, photos in (("COCO photo", bench.photos(9)), ("12 megapixels", bench.large(3))):
        row(f"Polygons, {work}", race(tracers, [model(photo) for photo in photos] * 3)[0])


def large(bench):
    _large(bench, "Panoptic s, 12 megapixels", "panoptic")
    _large(bench, "Semantic s, 12 megapixels", "semantic")


def openvino(bench):
    photos = bench.photos(7)
    seconds, outputs = race({"libreseg": bench.ours(), "OpenVINO": peers.openvino_panoptic(bench)}, photos)
    row("Panoptic s, beside a tuned peer", seconds, bench.accuracy(peers.class_maps(outputs), photos))


def drawing(bench):
    models = {"libreseg": bench.ours(), "LibreYOLO": peers.libreyolo(bench)}
    for work, photos in (("COCO photo", bench.photos(5)), ("12 megapixels", bench.large(1))):
        results = [{name: model(photo) for name, model in models.items()} for photo in photos]
        savers = {
            name: lambda both, name=name: both[name].plot(pil=True).save(bench.scratch / "a.jpg", quality=90)
            for name in models
        }
        row(f"Drawing and saving, {work}", race(savers, results * 3)[0])


def command(bench):
    def run(program, arguments):
        subprocess.run([Path(sys.executable).with_name(program), *arguments], capture_output=True, check=True)

    predict = ["predict", f"model={bench.file()}", f"source={bench.dataset.images[-1]}", "device=cpu"]
    programs = {"libreseg": partial(run, "libreseg"), "LibreYOLO": partial(run, "libreyolo")}
    with chdir(bench.scratch):
        for work, arguments in (("one photo from a cold start", predict), ("`--help`", ["--help"])):
            row(f"The command, {work}", race(programs, [arguments] * 3)[0])
        row("The command, `models`", race({"libreseg": programs["libreseg"]}, [["models"]] * 5)[0])
