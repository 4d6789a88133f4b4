"""What users stored with release 0.1.0 opens, gives the same maps, and resumes."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from libreseg import LibreYOLO

STORED = Path(__file__).parent / "version_1"
NAMES = {0: "sky", 1: "ground", 2: "circle", 3: "square", 4: "triangle"}


@pytest.mark.parametrize(
    ("name", "task", "imgsz"),
    [
        ("eomt-panoptic.safetensors", "panoptic", 96),
        ("eomt-semantic.onnx", "semantic", 96),
        ("unet-last-semantic.safetensors", "semantic", 64),
    ],
)
def test_it_opens_under_any_name_and_gives_its_map(name, task, imgsz):
    if name.endswith(".onnx"):
        pytest.importorskip("onnxruntime")
    model = LibreYOLO(shutil.copy(STORED / name, "renamed"), device="cpu", precision="fp32")
    assert (model.task, model.imgsz, model.names) == (task, imgsz, NAMES)
    expected = np.asarray(Image.open((STORED / name).with_suffix(".png")))
    assert (model(STORED / "scene.png").numpy().map.data == expected).mean() >= 0.9995


def test_a_panoptic_file_keeps_its_things():
    result = LibreYOLO(STORED / "eomt-panoptic.safetensors", device="cpu", precision="fp32")(STORED / "scene.png")
    assert [(row["name"], row["isthing"]) for row in result.summary()] == [
        ("square", True),
        ("triangle", True),
        ("circle", True),
        ("sky", False),
        ("ground", False),
        ("circle", True),
    ]


def test_an_unfinished_run_ends_as_it_did_in_that_release():
    last = Path("run/weights/last-semantic.safetensors")
    last.parent.mkdir(parents=True)
    shutil.copy(STORED / "unet-last-semantic.safetensors", last)
    shutil.copy(STORED / "scene.png", "run/results.png")
    Path("run/results.csv").write_text("epoch,step\n")

    outcome = LibreYOLO(last, device="cpu", precision="fp32").train("shapes", resume=True)
    with open("run/results.csv") as log:
        rows = list(csv.DictReader(log))
    assert [row["step"] for row in rows] == ["16", "32", "48", "64"]
    assert [float(row["train/loss"]) for row in rows] == pytest.approx([2.4490, 1.7015, 1.3952, 1.1531], abs=3e-3)
    assert outcome["fitness"] == pytest.approx(0.7716, abs=0.02)


def test_a_trained_file_keeps_the_scaling_that_it_learnt_with():
    deep = np.array([[1000, 2000, 3000, 4000]], np.uint16).repeat(4, 0)
    trained = LibreYOLO(STORED / "unet-last-semantic.safetensors")
    for model in (trained, LibreYOLO(trained.save("saved again"))):
        assert np.asarray(model(deep).image)[0, :, 0].tolist() == [4, 8, 12, 16]
    assert np.asarray(LibreYOLO(STORED / "eomt-panoptic.safetensors")(deep).image)[0, :, 0].tolist() == [
        0,
        85,
        170,
        255,
    ]
