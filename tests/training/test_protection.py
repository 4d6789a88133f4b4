"""Trained weights are never lost, and a resumed run's files match its data."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import QUICK, files_in, needs_linux, saved

from libreseg import LibresegError, LibreYOLO, ModelError, OutputError
from libreseg.data import shapes

BEST, LAST = (Path(f"runs/train/weights/{kind}-semantic.safetensors") for kind in ("best", "last"))


def model(name="LibreUNetn-semantic"):
    return LibreYOLO(name, device="cpu", precision="fp32")


@pytest.fixture
def run(trained_run):
    shutil.copytree(trained_run["save_dir"], "runs/train")
    return trained_run


def test_a_new_run_never_replaces_weights(run, dataset):
    before = files_in("runs")
    for name, resume in (("LibreUNetn-semantic", True), ("LibreUNetn-semantic", False), (BEST, False), (LAST, False)):
        with pytest.raises(OutputError, match="holds trained weights"):
            model(name).train(dataset, resume=resume, exist_ok=True, **QUICK)
    assert files_in("runs") == before


def test_a_finished_run_on_moved_data_stays_as_it_is(run, dataset):
    before = BEST.read_bytes()
    assert model("runs/train").train(dataset, resume=True)["fitness"] == run["fitness"] and BEST.read_bytes() == before


def test_resume_writes_again_what_was_deleted_and_passes_a_deleted_run(run):
    os.rename("runs/train", "runs/train2")
    before = files_in("runs")
    for name in ("weights/best-semantic.safetensors", "results.csv", "results.png", "predictions.jpg"):
        Path("runs/train2", name).unlink()
    outcome = model().train("shapes", resume=True)
    assert files_in("runs").keys() == before.keys()
    assert outcome["fitness"] == model(outcome["best_checkpoint"]).val("shapes")["fitness"]


@pytest.mark.slow
def test_an_older_last_checkpoint_does_not_replace_a_better_best():
    model().train("shapes", **QUICK | {"epochs": 1})
    old_last = LAST.read_bytes()
    better = model(LAST).train(resume=True, epochs=6, verbose=False)
    best = BEST.read_bytes()
    LAST.write_bytes(old_last)
    assert model(LAST).train(resume=True)["fitness"] == better["fitness"] and BEST.read_bytes() == best


def test_the_best_score_is_on_the_val_split_as_it_is_now(run, dataset):
    for path in (dataset / "masks/val").iterdir():
        saved(path, np.asarray(Image.open(path))[::-1])
    outcome = model(LAST).train(dataset, resume=True)
    assert outcome["fitness"] == model(BEST).val(dataset)["fitness"] < run["fitness"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[:-999],
        lambda content: content.replace(b'"step', b'"stop')[:99],
        lambda content: content.replace(b'\\"batch\\": 21', b'\\"batch\\": -1'),
    ],
)
def test_a_damaged_last_checkpoint_is_named(run, damage):
    LAST.write_bytes(damage(LAST.read_bytes()))
    before = files_in("runs")
    with pytest.raises(ModelError, match=r"last-semantic\.safetensors.*damaged"):
        model().train("shapes", resume=True)
    assert files_in("runs") == before


@needs_linux
def test_no_file_is_replaced_or_removed_while_it_is_open(run, demo, folder, monkeypatch):
    """Windows forbids it."""
    checked = []

    def forbidding(function):
        def call(*paths, **options):
            held = set()
            for link in Path("/proc/self/fd").iterdir():
                with suppress(FileNotFoundError):  # another thread has just closed it
                    held.add(os.readlink(link))
            held |= {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
            assert not held & {os.path.realpath(path) for path in paths if "libreseg-lock" not in str(path)}
            checked.append(paths)
            return function(*paths, **options)

        return call

    monkeypatch.setattr(os, "replace", forbidding(os.replace))
    monkeypatch.setattr(os, "unlink", forbidding(os.unlink))
    trained = model(LAST)
    trained.train(resume=True, epochs=4, verbose=False)
    model(trained.save("mine.safetensors")).save("mine.safetensors")
    for conf in (0.5, 0.6):
        demo(folder, save=True, save_json=True, conf=conf, exist_ok=True)
    assert len(checked) > 50


def test_a_budget_that_cannot_hold_says_why_at_the_start(capsys):
    model().train("shapes", time=0.2 / 3600, imgsz=64)
    _scale, warning, *_ = capsys.readouterr().err.splitlines()
    assert "time= allows" in warning and "16 images" in warning


@pytest.mark.slow
def test_too_many_classes_for_the_memory_is_one_clear_message(dataset, monkeypatch):
    names = [*shapes.LABELS.names, *map(str, range(60000))]
    (dataset / "data.yaml").write_text(f"train: images/train\nval: images/val\nnames: {names}")
    with pytest.raises(LibresegError, match=r"not enough memory.*batch or imgsz"):
        model().train(dataset, imgsz=512, batch=512)
    assert not Path("runs").exists()
