"""Validation mIoU after a fixed time on the CPU: ours at default settings, and a plain baseline.

    python benchmarks/training.py camvid/data.yaml baseline=15 LibreEoMTs-semantic=7.5      (minutes)

The baseline is segmentation-models-pytorch's ResNet-18 U-Net in the loop that most people would write: batch 8,
256-pixel crops, cross-entropy plus Dice, bf16 where the CPU has it. Its clock stops before validation; ours does not.
"""

import random
import sys
import tempfile
import time

import numpy as np
import segmentation_models_pytorch as smp
import torch
import torch.nn.functional as F

from libreseg import LibreYOLO
from libreseg.data import SemanticDataset
from libreseg.families.network import normalised
from libreseg.metrics import ConfusionMatrix
from libreseg.runtimes.cpu import has_bf16

CROP = 256


def tensors(dataset):
    pairs = (dataset[index] for index in range(len(dataset)))
    return [(torch.from_numpy(np.array(image)), torch.from_numpy(mask)) for image, mask in pairs]


def crop(image, mask):
    top, left = (random.randint(0, side - CROP) for side in mask.shape)
    pair = image[top : top + CROP, left : left + CROP], mask[top : top + CROP, left : left + CROP]
    return [part.flip(1) for part in pair] if random.random() < 0.5 else pair


def baseline(data, seconds):
    random.seed(0)
    torch.manual_seed(0)
    val = SemanticDataset(data, "val")
    train, classes = tensors(SemanticDataset(data, "train")), len(val.names)
    model = smp.Unet("tu-resnet18", encoder_weights=True, classes=classes).to(memory_format=torch.channels_last)
    optimizer, dice = torch.optim.AdamW(model.parameters()), smp.losses.DiceLoss("multiclass", ignore_index=255)
    start, steps = time.perf_counter(), 0
    while (done := (time.perf_counter() - start) / seconds) < 1:
        optimizer.param_groups[0]["lr"] = 1e-3 * min(done / 0.05 + 0.02, (1 - done) / 0.95)
        images, masks = map(torch.stack, zip(*(crop(*pair) for pair in random.sample(train, 8)), strict=True))
        with torch.autocast("cpu", enabled=has_bf16()):
            logits = model(normalised(images).permute(0, 3, 1, 2)).float().contiguous()
        (F.cross_entropy(logits, masks.long(), ignore_index=255) + dice(logits, masks.long())).backward()
        optimizer.step()
        optimizer.zero_grad()
        steps += 1
    matrix = ConfusionMatrix(classes)
    model.eval()
    with torch.no_grad():
        for image, mask in tensors(val):
            height, width = mask.shape
            padded = F.pad(normalised(image).permute(2, 0, 1), (0, -width % 32, 0, -height % 32))
            matrix.update(model(padded[None])[0, :, :height, :width].argmax(0), mask)
    return matrix.compute()["fitness"], steps


def ours(name, data, seconds):
    with tempfile.TemporaryDirectory() as folder:
        outcome = LibreYOLO(name, device="cpu").train(data, time=seconds / 3600, project=folder)
        with open(f"{outcome['save_dir']}/results.csv") as log:
            return outcome["fitness"], int(log.readlines()[-1].split(",")[1])


if __name__ == "__main__":
    data, *runs = sys.argv[1:]
    print("| Model | Budget | Wall clock | Steps | val mIoU |\n|---|---|---|---|---|")
    for name, minutes in (run.split("=") for run in runs):
        start, seconds = time.perf_counter(), 60 * float(minutes)
        score, steps = baseline(data, seconds) if name == "baseline" else ours(name, data, seconds)
        wall = (time.perf_counter() - start) / 60
        print(f"| {name} | {minutes} min | {wall:.1f} min | {steps} | {score:.3f} |", flush=True)
