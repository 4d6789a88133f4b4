import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from support import saved, scene

from libreseg import LibreYOLO, ModelError, UsageError
from libreseg.data import InstanceDataset
from libreseg.families.losses import ObjectTargets
from libreseg.hub.reading import read_checkpoint
from libreseg.training.loop import Trainer
from libreseg.training.scale import side_for_objects

SHORT = {"batch": 16, "imgsz": 96, "verbose": False}


def test_codes_become_objects():
    codes = torch.zeros(2, 8, 8, dtype=torch.int32)
    codes[0, :4, :2], codes[0, 4:], codes[0, :4, 4:] = 1 + 2 + 3 * 40, 1 + 0 + 3 * 7, -1
    targets = ObjectTargets.of_codes(codes, 3, 4)
    assert targets.classes[0].tolist() == [0, 2] and not targets.masks[1].any() and targets.labelled[1].all()
    assert targets.masks[0].tolist() == [[[0, 0], [1, 1]], [[0.5, 0], [0, 0]]]
    assert targets.labelled[0, 0].tolist() == [[1, 0], [1, 1]]


@pytest.mark.slow
def test_a_panoptic_model_trains_as_instance_with_its_own_queries():
    model = LibreYOLO("demo-panoptic", "instance", "cpu", "fp32")
    outcome = model.train("shapes", epochs=1, batch=16, verbose=False)
    assert model.names == {0: "circle", 1: "square", 2: "triangle"} and "queries" in model._checkpoint.weights
    assert model.val("shapes")["fitness"] == outcome["fitness"] > 0.6
    assert outcome["best_checkpoint"].endswith("best-instance.safetensors")
    assert Path(outcome["save_dir"], "predictions.jpg").is_file()


@pytest.mark.slow
def test_patch_queries_learn_and_export(with_patch_queries):
    model = with_patch_queries
    assert model.train("shapes", epochs=25, batch=8, lr0=3e-3, freeze=0, verbose=False)["metrics/mAP50"] > 0.7
    exported = LibreYOLO(model.export())
    for image in (scene(), scene(5, (90, 200))):
        found, expected = exported(image), model(image)
        assert found.boxes.cls.tolist() == expected.boxes.cls.tolist() != []
        assert (found.masks.data == expected.masks.data).float().mean() > 0.9999


@pytest.mark.slow
def test_a_stopped_run_resumes_to_the_same_weights(with_patch_queries, monkeypatch):
    whole = with_patch_queries.train("shapes", epochs=2, name="whole", **SHORT)
    save = Trainer._save

    def save_and_stop(trainer):
        save(trainer)
        if trainer._progress.step:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "_save", save_and_stop)
        LibreYOLO("a.safetensors", "instance", "cpu", "fp32").train("shapes", epochs=2, **SHORT)
    resumed = LibreYOLO("runs/train/weights/last-instance.safetensors", None, "cpu", "fp32").train(resume=True)
    weights = (read_checkpoint(Path(run["last_checkpoint"])).weights for run in (resumed, whole))
    torch.testing.assert_close(*weights, atol=0, rtol=0)

    back = LibreYOLO(whole["best_checkpoint"], "semantic", "cpu", "fp32")
    with pytest.raises(ModelError, match="Train it first"):
        back(scene())
    assert back.train("shapes", epochs=1, name="back", **SHORT)["metrics/mIoU"] > 0.3


def test_a_u_net_cannot_tell_objects_apart(trained_run):
    with pytest.raises(UsageError, match="Use an EoMT"):
        LibreYOLO(shutil.copy(trained_run["best_checkpoint"], "a.safetensors"), "instance")


@pytest.mark.parametrize(("radius", "spacing", "expected"), [(60, 200, (0, 256)), (6, 60, (1200, 1500))])
def test_small_objects_keep_their_scale(radius, spacing, expected):
    mask = Image.new("L", (600, 600))
    for value, (row, column) in enumerate(np.ndindex(600 // spacing, 600 // spacing), 1):
        ImageDraw.Draw(mask).circle(((column + 0.5) * spacing, (row + 0.5) * spacing), radius, value)
    for folder in ("images", "masks"):
        saved(Path("set", folder, "a.png"), mask)
    dataset = InstanceDataset("set", "all")
    assert expected[0] < side_for_objects(dataset, dataset.scan_labels(False), 256) < expected[1]
