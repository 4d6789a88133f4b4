"""One contract for every family and every task in the registries."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, same, scene

from libreseg import ExportError, LibreYOLO, ModelError, UsageError, cards, check, export, format_metrics
from libreseg.families import FAMILIES
from libreseg.hub.download import fetch
from libreseg.tasks import TASKS

TO_TRAIN = [card for card in cards() if not card.labels]


def without_download(family):
    return next(card for card in cards() if card.family == family and not card.repo)


@pytest.mark.parametrize("card", TO_TRAIN, ids=lambda card: card.name)
def test_an_untrained_model_says_to_train_it(card):
    model = LibreYOLO(card.name)
    for use in (lambda: model(scene()), lambda: model.val("shapes"), lambda: model.save("a"), model.export):
        with pytest.raises(ModelError, match="Train it first"):
            use()


@pytest.mark.parametrize(
    "card",
    [
        *map(without_download, FAMILIES),
        *(pytest.param(card, marks=pytest.mark.network) for card in TO_TRAIN if card.repo),
    ],
    ids=lambda card: card.name,
)
@pytest.mark.slow
def test_a_family_trains_validates_saves_and_exports(card):
    pytest.importorskip("onnxscript")
    try:
        if card.repo:
            fetch(card.repo, card.revision)
    except ModelError:
        pytest.skip(f"the Hub does not serve {card.repo} here")
    task = card.task if TASKS[card.task].trains else "semantic"
    model = LibreYOLO(card.name, task, "cpu", "fp32")
    outcome = model.train("shapes", epochs=2, imgsz=80 if task == "semantic" else 128)
    assert model.val("shapes")["fitness"] == outcome["fitness"] > 0.4
    assert same(LibreYOLO(model.save("mine.safetensors"), None, "cpu", "fp32")(scene()), model(scene()))

    exported = LibreYOLO(shutil.move(model.export(), "any name"))
    assert (exported.task, exported.names, exported.imgsz) == (task, model.names, model.imgsz)
    images = [scene(size=(333, 100)), scene(size=(97, 230)), scene(size=(120, 120))]
    for result, expected in zip(exported(images, batch=3), model(images), strict=True):
        assert (result.map == expected.map).float().mean() >= 0.999
    assert exported.val("shapes")["fitness"] == pytest.approx(outcome["fitness"], abs=1e-3)


@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
def test_a_task_predicts_saves_draws_and_validates(task):
    model = LibreYOLO("demo-panoptic", task.name)
    writers = {argument: writer for argument, writer in task.writer_types.items() if argument.isidentifier()}
    result = model(scene(), **dict.fromkeys(writers, True))
    assert result.map.shape == result.class_map().shape == result.plot().shape[:2] == (120, 160)
    assert len(result.map.regions()) == len(result.summary()) > 0 and len(repr(result.map)) < 60
    for region, row in zip(result.map.regions(), result.summary(), strict=True):
        assert (region.category_id, next(result.map.patches([region.value])).area) == (
            row["category_id"],
            row["area"],
        )
    for writer in writers.values():
        assert list(
            Path("runs/predict", "" if writer.index_name else writer.folder).rglob(writer.index_name or "image0*")
        )

    metrics = model.val("shapes", plots=True)
    assert metrics["fitness"] == metrics[f"metrics/{task.report.keys[0]}"] > 0.8
    assert "circle" in format_metrics(metrics, per_class=True) and Path("runs/val/worst.jpg").is_file()
    assert check("shapes", task=task.name)["problems"] == []


def test_an_export_at_another_size_stands_alone(demo_semantic, exported):
    onnxruntime = pytest.importorskip("onnxruntime")
    assert os.listdir(exported.parent) == ["a.onnx"] and str(ROOT).encode() not in exported.read_bytes()
    outputs = onnxruntime.InferenceSession(exported).run(
        ["class_logits", "mask_logits"], {"pixels": np.zeros((3, 128, 128, 3), np.uint8)}
    )
    assert [output.shape for output in outputs] == [(3, 12, 6), (3, 12, 32, 32)]
    model = LibreYOLO(exported)
    assert (model(scene()).map.data == demo_semantic(scene(), imgsz=128).map.data).float().mean() >= 0.999
    for wrong in (
        lambda: model(scene(), imgsz=64),
        lambda: model.train("shapes"),
        lambda: LibreYOLO(exported, precision="bf16"),
    ):
        with pytest.raises(UsageError):
            wrong()


def test_a_damaged_export_is_refused(exported):
    Path("cut.onnx").write_bytes(exported.read_bytes()[:9999])
    with pytest.raises(ModelError, match="truncated"):
        LibreYOLO("cut.onnx")
    Path("edited.onnx").write_bytes(exported.read_bytes().replace(b'"imgsz": 128', b'"imgsz": 256'))
    with pytest.raises(ModelError, match="not that of its graph"):
        LibreYOLO("edited.onnx")


def test_an_export_that_disagrees_leaves_no_file(demo_semantic, exported, monkeypatch):
    checkpoint = demo_semantic._checkpoint
    flipped = replace(checkpoint, weights=checkpoint.weights | {"norm.weight": -checkpoint.weights["norm.weight"]})
    monkeypatch.setattr(export, "trace", lambda *_: exported.read_bytes())
    with pytest.raises(ExportError, match="differ"):
        export.export_to_path(flipped, export.GraphForm(128), Path("a.onnx"))
    assert os.listdir() == []


def test_an_export_replaces_only_an_export(demo_semantic, exported, monkeypatch):
    monkeypatch.setattr(export, "trace", lambda *_: exported.read_bytes())
    for _ in range(2):
        demo_semantic.export(imgsz=128, path="a.onnx")
    Path("theirs.onnx").write_bytes(b"\x08\x09 another tool's model")
    for path in ("theirs.onnx", "theirs.onnx/a.onnx"):
        with pytest.raises(ExportError, match=r"theirs\.onnx"):
            demo_semantic.export(imgsz=128, path=path)
    assert Path("theirs.onnx").read_bytes().endswith(b"model")
