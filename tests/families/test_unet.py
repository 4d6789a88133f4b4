import dataclasses
from pathlib import Path

import pytest
import torch
from support import PEAK_MB, needs_linux, python, scene

from libreseg import LibreYOLO
from libreseg.families.unet import UNET
from libreseg.labels import Labels
from libreseg.runtimes.portable import TorchRuntime


def seeded_file(encoder, classes, imgsz):
    """With random statistics in its norms, and heads that make many classes win."""
    config = {"encoder": encoder, "classes": classes}
    weights = UNET.build(config).state_dict()
    for key, tensor in weights.items():
        if "running" in key or key.startswith("heads"):
            tensor.uniform_(0.1, 0.4) if key.endswith("var") else tensor.normal_(std=0.05 if "running" in key else 1)
    checkpoint = dataclasses.replace(
        LibreYOLO("LibreUNetn-semantic")._checkpoint,
        config=config,
        weights=weights,
        imgsz=imgsz,
        labels=Labels(tuple(map(str, range(classes)))),
    )
    Path("a-semantic.safetensors").write_bytes(checkpoint.encode())
    return "a-semantic.safetensors"


@pytest.mark.parametrize(("encoder", "classes"), [("plain", 5), ("plain", 150), ("resnet18", 300)])
def test_folded_norms_and_heads_by_tiles_give_the_plain_networks_map(encoder, classes):
    if encoder != "plain":
        pytest.importorskip("timm")
    path = seeded_file(encoder, classes, 96)
    quick, plain = (LibreYOLO(path, device="cpu", precision="fp32") for _ in range(2))
    plain._runtime = TorchRuntime(plain._checkpoint.network(), torch.device("cpu"), torch.float32)
    for options in ({"confidence": True}, {"augment": True}):
        found, expected = (model(scene(size=(128, 96)), **options).map for model in (quick, plain))
        assert len(expected.classes) > 1 and (found.data == expected.data).float().mean() > 0.999
        torch.testing.assert_close(found.confidence, expected.confidence, atol=5e-3, rtol=0)


@needs_linux
@pytest.mark.slow
def test_memory_does_not_grow_as_classes_times_pixels():
    code = """
import sys, libreseg
model = libreseg.LibreYOLO(sys.argv[1], device="cpu")
before = peak_mb()
model(libreseg.SAMPLE_IMAGE)
print(peak_mb() - before)
"""
    assert int(python(PEAK_MB + code, seeded_file("plain", 1000, 512)).stdout) < 800  # one set of masks is 1,000
