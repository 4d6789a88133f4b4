import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from support import QUICK, python, saved

from libreseg import DataError, LibreYOLO, UsageError
from libreseg.hub.reading import read_checkpoint
from libreseg.training.folder import TrainingFolder
from libreseg.training.optimizer import Optimizer


def unet():
    return LibreYOLO("LibreUNetn-semantic", device="cpu", precision="fp32")


def weights(outcome):
    return read_checkpoint(Path(outcome["last_checkpoint"])).weights


def log(outcome):
    with open(Path(outcome["save_dir"]) / "results.csv") as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
def test_it_learns_and_a_new_process_gets_the_logged_score():
    model = unet()
    outcome = model.train("shapes", epochs=6, imgsz=64)
    assert outcome["fitness"] == max(float(row["metrics/mIoU"]) for row in log(outcome)) > 0.75
    assert model.val("shapes")["fitness"] == outcome["fitness"]
    code = "import sys, libreseg; print(libreseg.LibreYOLO(sys.argv[1], None, 'cpu', 'fp32').val('shapes')['fitness'])"
    assert float(python(code, outcome["best_checkpoint"]).stdout) == outcome["fitness"]
    assert {"results.png", "predictions.jpg"} < {path.name for path in Path(outcome["save_dir"]).iterdir()}


@pytest.mark.slow
def test_a_seed_fixes_the_run_and_leaves_torchs_own_alone():
    state = torch.get_rng_state()
    first, again, other = (
        weights(unet().train("shapes", **QUICK | {"epochs": 1} | more)) for more in ({}, {"workers": 0}, {"seed": 1})
    )
    torch.testing.assert_close(first, again, atol=0, rtol=0)
    assert not torch.equal(first["heads.0.weight"], other["heads.0.weight"]) and torch.equal(
        state, torch.get_rng_state()
    )


@pytest.mark.parametrize(
    ("where", "calls"), [((Optimizer, "step"), 0), ((Optimizer, "step"), 6), ((TrainingFolder, "save_best"), 1)]
)
def test_resume_after_an_interruption_ends_where_an_unbroken_run_does(where, calls, monkeypatch, trained_run):
    whole, original, left = trained_run, getattr(*where), iter(range(calls))

    def interrupted(*arguments):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return original(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(*where, interrupted)
        unet().train("shapes", **QUICK)
    model = (
        unet() if calls else LibreYOLO("runs/train/weights/last-semantic.safetensors", device="cpu", precision="fp32")
    )
    resumed = model.train(resume=True)
    torch.testing.assert_close(weights(resumed), weights(whole), atol=0, rtol=0)
    assert resumed["save_dir"].endswith("train") and [row["step"] for row in log(resumed)] == ["4", "8", "12"]
    assert model.val("shapes")["fitness"] == resumed["fitness"] == whole["fitness"]


@pytest.mark.slow
def test_resume_may_lengthen_a_run_but_not_change_it():
    unet().train("shapes", resume=True, **QUICK | {"epochs": 1})
    with pytest.raises(UsageError, match="batch=2"):
        unet().train(resume=True, batch=2)
    assert len(log(unet().train(resume=True, epochs=2))) == 2
    with pytest.raises(UsageError, match="no run"):
        unet().train(resume=True, name="other")


@pytest.mark.slow
def test_time_and_patience_end_a_run():
    assert len(log(unet().train("shapes", **QUICK | {"epochs": 9999, "time": 1 / 3600}))) < 999
    outcome = unet().train("shapes", **QUICK | {"epochs": 99, "patience": 1, "lr0": 1e-12, "freeze": 5})
    assert len(log(outcome)) < 20


@pytest.mark.slow
def test_freeze_keeps_weights_and_statistics():
    model = unet()
    before = weights(model.train("shapes", **QUICK | {"epochs": 1}))
    after = weights(model.train("shapes", freeze=2, **QUICK | {"epochs": 1}))
    for key in before:
        assert torch.equal(before[key], after[key]) == key.startswith(("encoder.0.", "encoder.1.")), key


@pytest.mark.parametrize("name", ["LibreUNetn-semantic", "demo-panoptic"])
def test_batches_that_are_all_ignore_leave_everything_finite(dataset, name):
    for path in sorted((dataset / "masks/train").iterdir())[1:]:
        saved(path, np.full((96, 128), 255, np.uint8))
    outcome = LibreYOLO(name, "semantic").train(dataset, **QUICK | {"epochs": 1, "batch": 8})
    assert all(tensor.isfinite().all() for tensor in weights(outcome).values())
    assert np.isfinite(float(log(outcome)[0]["train/loss"]))
    shutil.copy(path, dataset / "masks/train/000.png")
    with pytest.raises(DataError, match="Every pixel"):
        unet().train(dataset)


@pytest.mark.parametrize(
    "bad",
    [{"epochs": 0}, {"time": -1}, {"imgsz": 70}, {"freeze": 9}, {"class_weights": [1]}, {"ce": 0, "dice": 0}],
    ids=str,
)
def test_a_bad_argument_is_named_before_a_folder_is_made(bad):
    with pytest.raises(UsageError, match=next(iter(bad))):
        unet().train("shapes", **bad)
    assert not Path("runs").exists()


@pytest.mark.slow
def test_two_processes_under_torchrun():
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    launch += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", "-m", "libreseg_cli"]
    options = [
        "model=LibreUNetn-semantic",
        "data=shapes",
        "epochs=8",
        "imgsz=64",
        "device=cpu",
        "precision=fp32",
        "--json",
    ]
    done = subprocess.run([*launch, "train", *options], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    outcome = json.loads(done.stdout)
    assert [path.name for path in Path("runs").iterdir()] == ["train"] and log(outcome)[-1]["step"] == "64"
    assert LibreYOLO(outcome["best_checkpoint"], None, "cpu", "fp32").val("shapes")["fitness"] == pytest.approx(
        outcome["fitness"], abs=1e-4
    )
    assert outcome["fitness"] > 0.7
