"""One contract for every family: train, predict, val, save and export."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, same, scene

from libreseg import ExportError, LibreYOLO, ModelError, UsageError, cards, export
from libreseg.hub.download import fetch


@pytest.mark.parametrize("card", [card for card in cards() if not card.labels], ids=lambda card: card.name)
def test_an_untrained_model_says_to_train_it(card):
    model = LibreYOLO(card.name)
    for use in (lambda: model(scene()), lambda: model.val("shapes"), lambda: model.save("a"), model.export):
        with pytest.raises(ModelError, match="Train it first"):
            use()


@pytest.mark.parametrize(
    "name", ["LibreUNetn-semantic", "demo-panoptic", "LibreUNetr18-sem", "LibreUNetr50-sem", "LibreEoMTs-sem"]
)
def test_contract(name):
    pytest.importorskip("onnxscript")
    model = LibreYOLO(name, "semantic", "cpu", "fp32")
    try:
        if model.card.repo:
            fetch(model.card.repo, model.card.revision)
    except ModelError:
        pytest.skip(f"the Hub does not serve {model.card.repo} here")
    outcome = model.train("shapes", epochs=2, imgsz=80)
    assert model.val("shapes")["fitness"] == outcome["fitness"] > 0.4
    assert same(LibreYOLO(model.save("mine.safetensors"), None, "cpu", "fp32")(scene()), model(scene()))

    exported = LibreYOLO(shutil.move(model.export(), "any name"))
    assert (exported.task, exported.names, exported.imgsz) == ("semantic", model.names, 80)
    images = [scene(size=(333, 100)), scene(size=(97, 230)), scene(size=(120, 120))]
    for found, expected in zip(exported(images, batch=3), model(images), strict=True):
        assert (found.semantic_mask.data == expected.semantic_mask.data).float().mean() >= 0.999
    assert exported.val("shapes")["fitness"] == pytest.approx(outcome["fitness"], abs=1e-3)


def test_an_export_at_another_size_stands_alone(demo_semantic):
    onnxruntime = pytest.importorskip("onnxruntime")
    path = demo_semantic.export(imgsz=128, path="a.onnx")
    assert os.listdir() == ["a.onnx"] and str(ROOT).encode() not in path.read_bytes()
    outputs = onnxruntime.InferenceSession(path).run(
        ["class_logits", "mask_logits"], {"pixels": np.zeros((3, 128, 128, 3), np.uint8)}
    )
    assert [output.shape for output in outputs] == [(3, 12, 6), (3, 12, 32, 32)]
    model = LibreYOLO(path)
    assert (model(scene()).map.data == demo_semantic(scene(), imgsz=128).map.data).float().mean() >= 0.999
    for wrong in (
        lambda: model(scene(), imgsz=64),
        lambda: model.train("shapes"),
        lambda: LibreYOLO(path, precision="bf16"),
    ):
        with pytest.raises(UsageError):
            wrong()
    Path("cut.onnx").write_bytes(path.read_bytes()[:9999])
    with pytest.raises(ModelError, match="truncated"):
        LibreYOLO("cut.onnx")


def test_an_export_that_disagrees_leaves_no_file(demo_semantic, monkeypatch):
    pytest.importorskip("onnxscript")
    traced = export._traced
    flipped = lambda c: export.replace(c, weights=c.weights | {"norm.weight": -c.weights["norm.weight"]})  # noqa: E731
    monkeypatch.setattr(export, "_traced", lambda checkpoint: traced(flipped(checkpoint)))
    with pytest.raises(ExportError, match="differ"):
        demo_semantic.export(path="a.onnx")
    assert os.listdir() == []
