"""No command loses a file, and what it leaves agrees with its sources."""

import json
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import files_in, needs_linux, python, saved, scene, write_clip

from libreseg import LibreYOLO, OutputError, UsageError
from libreseg.files import first_inside
from libreseg.runs import location, run

EVERYTHING = {"save": True, "save_masks": True, "save_json": True, "verbose": False}


def listed(folder="runs/predict"):
    return [image["file_name"] for image in json.loads(Path(folder, "panoptic.json").read_text())["images"]]


@pytest.mark.parametrize("method", ["val", "predict"])
@pytest.mark.parametrize("route", ["directly", "by a link to the folder", "by a link inside it"])
def test_the_ground_truth_is_never_replaced(demo, dataset, method, route):
    (dataset / "panoptic/val.json").rename(dataset / "panoptic.json")
    shutil.copytree(dataset / "panoptic/val", dataset / "panoptic", dirs_exist_ok=True)
    images = shutil.move(dataset / "images/val", "photos")
    (dataset / "data.yaml").write_text("val: ../photos\nannotations: panoptic.json")
    if route == "by a link to the folder":
        os.symlink(dataset, "out")
    elif route == "by a link inside it":
        os.mkdir("out")
        os.symlink(dataset / "panoptic", "out/panoptic")
    before = files_in(dataset)
    with pytest.raises(OutputError, match="in the way"):
        name = "set" if route == "directly" else "out"
        getattr(demo, method)(
            dataset if method == "val" else images, save_json=True, project=".", name=name, exist_ok=True
        )
    assert files_in(dataset) == before


@pytest.mark.parametrize("earlier", ["val", "predict"])
def test_nor_is_truth_that_began_as_our_own_output(demo, dataset, earlier):
    getattr(demo, earlier)(dataset if earlier == "val" else dataset / "images/val", save_json=True, name="out")
    Path("own.yaml").write_text("val: set/images/val\nannotations: runs/out/panoptic.json")
    before = files_in("runs")
    with pytest.raises(OutputError, match="part of the dataset"):
        demo.val("own.yaml", conf=0.999, save_json=True, name="out", exist_ok=True)
    assert files_in("runs") == before


def test_a_rerun_of_val_leaves_nothing_stale(demo):
    demo.val("shapes", split="train", save_json=True, plots=True)
    demo.val("shapes", save_json=True, exist_ok=True)
    demo.val("shapes", save_json=True, name="clean")
    assert files_in("runs/val") == files_in("runs/clean")


@pytest.mark.parametrize("how", [{"exist_ok": True}, {"resume": True}], ids=str)
@pytest.mark.parametrize("kind", ["files", "arrays"])
def test_calls_add_up_and_repeating_them_changes_nothing(demo, how, kind):
    images = [saved(Path(f"{n}.png"), scene(n)) if kind == "files" else np.asarray(scene(n)) for n in range(5)]
    paths = [demo(image, **EVERYTHING, **how).saved_path for image in images]
    first = files_in("runs")
    assert len(set(paths)) == len(listed()) == 5 and len(first) == 16
    assert [demo(image, **EVERYTHING, **how).saved_path for image in images] == paths
    assert files_in("runs").keys() == first.keys() and len(listed()) == 5


def test_files_of_one_name_from_separate_calls_stay_apart(demo):
    for seed, name in enumerate(["a/1.jpg", "b/1.jpg", "c/1.JPG"]):
        demo(saved(Path(name), scene(seed)), save=True, save_json=True, exist_ok=True)
    assert listed() == ["a/1.jpg", "b/1.jpg", "c/1.JPG"] and len(set(files_in("runs").values())) == 7


def test_a_folder_that_is_emptied_and_filled_keeps_the_earlier_outputs(demo):
    for batch in range(3):
        path = saved(Path(f"inbox/{batch}.jpg"), scene(batch))
        demo("inbox", save_json=True, exist_ok=True)
        path.unlink()
    assert listed() == ["0.jpg", "1.jpg", "2.jpg"]


def test_one_index_never_mixes_two_models_classes(demo, folder):
    other = LibreYOLO("demo-panoptic", names=list("abcde"))
    demo(folder / "00.jpg", save_json=True)
    with pytest.raises(OutputError, match="another model"):
        other(folder / "01.jpg", save_json=True, exist_ok=True)
    assert listed() == ["00.jpg"]
    other(folder, save_json=True, exist_ok=True)
    assert len(listed()) == 12


def test_a_shorter_rerun_of_a_video_leaves_no_old_frames(demo):
    clip = write_clip(Path("clip.mp4"), [scene()] * 6)
    for stride in (1, 4):
        demo(clip, vid_stride=stride, exist_ok=True, **EVERYTHING)
    assert sorted(os.listdir("runs/predict/masks/clip.mp4")) == ["000000.png", "000004.png"] and len(listed()) == 2


def test_a_corrected_mask_is_kept_and_a_cut_one_is_made_again(demo, folder):
    demo(folder, save_masks=True)
    masks, clean = Path("runs/predict/masks"), files_in("runs")
    corrected = saved(masks / "01.png", Image.new("L", (160, 120), 3)).read_bytes()
    (masks / "02.png").write_bytes((masks / "02.png").read_bytes()[:-200])
    (masks / "03.png").write_bytes(b"")
    assert len(demo(folder, save_masks=True, resume=True)) == 2
    assert files_in("runs") == clean | {"predict/masks/01.png": corrected}
    with pytest.raises(OutputError, match=r"01\.png is in the way"):
        demo(folder, save_masks=True, conf=0.5, exist_ok=True)
    assert (masks / "01.png").read_bytes() == corrected


def test_a_copied_run_is_still_ours(demo, folder):
    demo(folder, save=True, project="elsewhere")
    shutil.copytree("elsewhere", "runs", copy_function=shutil.copyfile)
    assert demo(folder, save=True, resume=True) == [] and len(demo(folder, save=True, exist_ok=True)) == 12


def test_resume_finds_its_run_past_a_deleted_one(demo, folder):
    for _ in range(2):
        demo(folder, save=True)
    shutil.rmtree("runs/predict")
    assert demo(folder, save=True, resume=True) == [] and os.listdir("runs") == ["predict2"]


def test_a_source_that_changes_after_it_was_read_is_done_again(demo, folder):
    stream = demo(folder, save=True, stream=True)
    next(stream)
    for name in ("01.jpg", "11.jpg"):  # the first has been read ahead, and the second has not
        scene(99).save(folder / name)
    list(stream)
    assert [Path(result.path).name for result in demo(folder, save=True, resume=True)] == ["01.jpg"]


def test_a_second_run_waits_or_is_refused(demo, folder, monkeypatch):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda path: demo(path, save_json=True, exist_ok=True), folder.iterdir()))
    assert len(listed()) == 12

    stream = demo(folder, save_json=True, exist_ok=True, stream=True)
    code = "import libreseg.runs.run as r, pathlib; r.LOCK_SECONDS = 0.1; r.Run(pathlib.Path('runs/predict'))"
    assert "Another run is writing" in python(code, check=False).stderr
    monkeypatch.setattr(run, "LOCK_SECONDS", 0.1)
    with pytest.raises(OutputError, match="Another run"):
        demo(scene(), save=True, exist_ok=True)
    (closer := threading.Thread(target=stream.close)).start()
    closer.join()
    assert len(listed()) == 12 and demo(scene(), save=True, exist_ok=True).saved_path.is_file()


@needs_linux
@pytest.mark.slow
def test_a_full_disk_gives_an_error_and_no_file(demo):
    noise = [
        Image.fromarray(np.random.default_rng(n).integers(256, size=(240, 320, 3), dtype=np.uint8)) for n in range(9)
    ]
    saved(Path("photo.png"), noise[0])
    write_clip(Path("clip.mp4"), noise * 8)
    code = """
import resource, libreseg
from libreseg_cli.main import run
model = libreseg.LibreYOLO("demo-panoptic", device="cpu", precision="fp32")
resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
for source in ("photo.png", "clip.mp4"):
    assert run(["predict", "model=demo-panoptic", f"source={source}", "save=True", "exist_ok=True"]) == 1
for write in (lambda: model("photo.png").save("a.jpg"), lambda: model.save("a.safetensors")):
    try:
        write()
    except libreseg.OutputError as error:
        print(error)
"""
    done = python(code)
    assert (done.stdout + done.stderr).count("File too large") == 4
    assert list(files_in(".")) == ["clip.mp4", "photo.png"] and not list(Path().rglob("*partial"))
    assert demo("photo.png", save=True, exist_ok=True, resume=True).saved_path.stat().st_size > 10_000


def test_the_next_folder_is_found_in_few_looks(monkeypatch):
    for number in range(1, 3000):
        os.makedirs(f"runs/predict{number}".removesuffix("1" * (number == 1)))
    looks, lexists = [], os.path.lexists
    monkeypatch.setattr(os.path, "lexists", lambda path: looks.append(path) or lexists(path))
    assert location.RunLocation("runs", "predict").create() == Path("runs/predict3000") and len(looks) < 30


def test_a_journal_from_elsewhere_cannot_reach_outside_its_folder(demo, folder):
    demo(folder, save=True)
    os.rename("runs/predict/00.jpg", "runs/mine.jpg")
    journal = Path("runs/predict/.libreseg-journal")
    journal.write_text(journal.read_text().replace('"file": "00.jpg"', '"file": "../mine.jpg"') + "[[[\n7\n")
    demo(folder, save=True, conf=0.5, exist_ok=True)
    assert Path("runs/mine.jpg").is_file() and len(files_in("runs/predict")) == 12


def test_save_replaces_only_what_it_may(demo, trained_run):
    shutil.copytree(trained_run["save_dir"], "train")
    Path("notes.txt").write_text("mine")
    model, before = LibreYOLO("train"), files_in(".")
    for path in ("notes.txt", "train/weights/last-semantic.safetensors"):
        with pytest.raises(OutputError, match="exists"):
            model.save(path)
    with pytest.raises(UsageError, match="own source"):
        demo("train/results.png").save("train/../train/results.png")
    assert files_in(".") == before


@pytest.mark.parametrize("count", [3, 1200])
def test_a_link_into_the_output_folder_is_found_among_few_or_many_files(tmp_path, count):
    output = saved(tmp_path / "out" / "a.jpg", scene())
    files = [tmp_path / f"{index}.jpg" for index in range(count)]
    for file in files:
        file.touch()
    assert first_inside(files, output.parent) is None
    files[1].unlink()
    files[1].symlink_to(output)
    assert first_inside(files, output.parent) == files[1]
