"""What the benchmarks share: their inputs, side-by-side timing, and the table's rows."""

import statistics
import sys
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image

from libreseg import LibreYOLO
from libreseg.data import PanopticDataset
from libreseg.hub.catalogue import label_set

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import reference

COCO = label_set("coco")
VOID = 255
SIZES = {"b": (768, 12, 3), "l": (1024, 24, 4)}
SUFFIXES = {"panoptic": "panoptic", "semantic": "sem", "segment": "seg"}
KEPT = 12


@dataclass
class Bench:
    weights: Path
    """A COCO panoptic EoMT-S in transformers' layout."""
    data: Path
    scratch: Path
    device: str
    has_libreyolo: bool

    @cached_property
    def dataset(self):
        return PanopticDataset(self.data)

    def photos(self, count):
        """From the end of the dataset."""
        return [Image.open(path).convert("RGB") for path in self.dataset.images[-count:]]

    def large(self, count):
        return [photo.resize((4000, 3000), Image.Resampling.BICUBIC) for photo in self.photos(count)]

    def folder(self, size):
        """Weights in transformers' layout; for b and l, seeded ones that keep as many queries as a real model."""
        if size == "s":
            return self.weights
        if not (folder := self.scratch / size).exists():
            width, depth, blocks = SIZES[size]
            config = transformers.EomtConfig.from_pretrained(self.weights)
            config.update({"hidden_size": width, "num_hidden_layers": depth, "num_blocks": blocks})
            config.update({"num_attention_heads": width // 64, "layerscale_value": 0.1})
            self._seeded(transformers.EomtForUniversalSegmentation, config).save_pretrained(folder)
        return folder

    def network(self, size="s"):
        network = transformers.EomtForUniversalSegmentation.from_pretrained(self.folder(size), dtype=torch.float32)
        return network.to(self.device)

    @cached_property
    def dinov3(self):
        """The folder of a seeded small model on DINOv3."""
        fields = transformers.EomtConfig.from_pretrained(self.weights).to_dict()
        shared = ("hidden_size", "num_hidden_layers", "num_attention_heads", "num_blocks", "num_queries", "id2label")
        config = transformers.EomtDinov3Config(
            **{key: fields[key] for key in shared}, intermediate_size=1536, image_size=640, layerscale_value=0.1
        )
        self._seeded(transformers.EomtDinov3ForUniversalSegmentation, config).save_pretrained(self.scratch / "dinov3")
        return self.scratch / "dinov3"

    def file(self, size="s", task="panoptic"):
        """The same weights in LibreYOLO's layout, which we read too. For "segment", with only the things' classes."""
        path = self.scratch / f"LibreEoMT{size}-{SUFFIXES[task]}.pt"
        if not path.exists():
            weights, count = self.network(size).cpu().state_dict(), len(COCO.things if task == "segment" else COCO)
            for key in ("class_predictor.weight", "class_predictor.bias", "criterion.empty_weight"):
                weights[key] = weights[key][[*range(count), -1]]
            facts = {"schema_version": "1.0", "libreyolo_version": "1.6.0", "model_family": "eomt", "imgsz": 640}
            facts |= {"size": size, "task": task, "nc": count, "names": dict(enumerate(COCO.names[:count]))}
            facts |= {"thing_class_ids": list(COCO.things)} if task == "panoptic" else {}
            torch.save({"model": weights, **facts}, path)
        return str(path)

    def ours(self, size="s", task="panoptic", **options):
        """A semantic model comes from the peer's file, since the folder's preprocessor would have it padded."""
        weights = self.folder(size) if task == "panoptic" else self.file(size, task)
        return LibreYOLO(weights, task, self.device, **options)

    def accuracy(self, maps, photos, size="s", task="panoptic"):
        """The share of pixels in each contestant's class maps that agree with the authors' recipe in fp32."""
        network, expected = self.network(size), []
        for photo in photos:
            fit, shape = "pad" if task == "panoptic" else "windows", photo.size[::-1]
            windows = reference.transformers_windows(network, photo, 640, fit)
            if task == "panoptic":
                ids, classes = reference.panoptic(*windows[0], shape, 640, COCO.things)
                expected.append(np.array([VOID, *classes])[ids])
            else:
                expected.append(reference.semantic_scores(windows, shape, 640, fit).argmax(0).numpy())
        shares = {
            name: np.mean([(a == b).mean() for a, b in zip(found, expected, strict=False)])
            for name, found in maps.items()
        }
        return ", ".join(f"{name} {share:.2%}" for name, share in shares.items())

    def _seeded(self, network_type, config):
        torch.manual_seed(0)
        with torch.device(self.device):
            network = network_type(config).requires_grad_(False)
        network.attn_mask_probs.zero_()
        # Queries large enough to pass the blocks unchanged, and a class head fitted to them.
        tokens = network.layernorm(network.query.weight.normal_(std=5))
        logits = torch.zeros(config.num_queries, len(COCO) + 1, device=self.device)
        logits[KEPT:, -1] = logits[range(KEPT), range(0, 10 * KEPT, 10)] = 12
        network.class_predictor.weight.copy_((torch.linalg.pinv(tokens) @ logits).T)
        return network


def race(contestants, inputs, warm_up=None):
    """Each contestant's median seconds and outputs. They take turns on every input, after one untimed call."""
    seconds, outputs = {name: [] for name in contestants}, {name: [] for name in contestants}
    for run in contestants.values():
        run(inputs[0] if warm_up is None else warm_up)
    for item in inputs:
        for name, run in contestants.items():
            start = time.perf_counter()
            outputs[name].append(run(item))
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(values) for name, values in seconds.items()}, outputs


def row(work, seconds, remark="", per=1):
    """The first contestant is us; the ratio is to the fastest of the rest."""
    ours, *others = (value / per for value in seconds.values())
    peers = ", ".join(f"{name} {_time(value)}" for name, value in zip(list(seconds)[1:], others, strict=True))
    print(
        f"| {work} | {_time(ours)} | {peers} | {f'{min(others) / ours:.2f}x' if others else ''} | {remark} |",
        flush=True,
    )


def _time(seconds):
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"
