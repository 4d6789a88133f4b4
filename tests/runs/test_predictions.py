import json
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import python, saved, scene

from libreseg import LibreYOLO, UsageError
from libreseg.formats.coco import read_ids
from libreseg.formats.masks import encode_mask


def written(folder="runs/predict"):
    return sorted(str(path.relative_to(folder)) for path in Path(folder).rglob("[!.]*") if path.is_file())


def test_outputs_mirror_the_source_and_never_collide(demo):
    files = [
        saved(Path(name), scene(at))
        for at, name in enumerate(["a/1.jpg", "b/1.jpg", "a/1.png", "image0.png", "a/1_png.jpg"])
    ]
    results = demo([*files, np.asarray(scene()), np.asarray(scene(9)), files[0]], save=True)
    names = ["a/1", "b/1", "a/1_png", "image0", "a/1_png_jpg", "image0-2", "image1", "a/1_jpg"]
    assert [str(result.saved_path) for result in results] == [f"runs/predict/{name}.jpg" for name in names]
    assert len(written()) == 8 and demo(files[0], save=True).saved_path == Path("runs/predict2/1.jpg")


def test_no_input_is_overwritten(demo, folder):
    before = (folder / "00.jpg").read_bytes()
    with pytest.raises(UsageError, match="output folder"):
        demo(folder, save=True, project=".", name="photos", exist_ok=True)
    assert (folder / "00.jpg").read_bytes() == before


def test_earlier_outputs_are_not_taken_for_inputs(demo, folder):
    assert len(demo(".", save=True)) == len(demo(".")) == len(demo("runs/predict")) == 12


def test_masks_and_coco_files_hold_the_result(demo):
    result = demo(saved(Path("000042.jpg"), scene()), save_masks=True, save_json=True).numpy()
    assert written() == ["masks/000042.png", "panoptic.json", "panoptic/000042.png"]
    mask, coco = Image.open("runs/predict/masks/000042.png"), json.loads(Path("runs/predict/panoptic.json").read_text())
    assert mask.mode == "P" and (np.asarray(mask) == result.class_map().data).all()
    assert (read_ids(Path("runs/predict/panoptic/000042.png")) == result.panoptic.data).all()
    assert coco["images"] == [{"id": 42, "file_name": "000042.jpg", "height": 120, "width": 160}]
    assert [s["area"] for s in coco["annotations"][0]["segments_info"]] == [row["area"] for row in result.summary()]


def test_masks_are_sixteen_bit_above_255_classes():
    Path("a.png").write_bytes(encode_mask(np.array([[0, 255, 299, 65535]]), [(0, 0, 0)] * 300))
    assert np.asarray(Image.open("a.png")).tolist() == [[0, 255, 299, 65535]]


def test_awkward_class_names_stay_text():
    names = ["../sky", '"ground"', "=1+1", "猫", "a\nb"]
    result = LibreYOLO("demo-panoptic", names=names)(scene(), save=True, save_masks=True, save_json=True)
    assert [c["name"] for c in json.loads(Path("runs/predict/panoptic.json").read_text())["categories"]] == names
    assert {row["name"] for row in json.loads(result.to_json())} == set(names) and os.listdir() == ["runs"]
    assert written() == ["image0.jpg", "masks/image0.png", "panoptic.json", "panoptic/image0.png"]


def test_a_killed_run_goes_on(demo, folder):
    code = """
import os, libreseg
model = libreseg.LibreYOLO("demo-panoptic", device="cpu", precision="fp32")
for at, _ in enumerate(model("photos", save=True, save_json=True, stream=True)):
    if at == 4:
        open("runs/predict/.libreseg-journal", "a").write('{"group": "item:05", "fi')
        open("runs/predict/.0.libreseg-partial", "w").close()
        os._exit(9)
"""
    assert python(code, check=False).returncode == 9
    assert len(demo("photos", save=True, save_json=True, resume=True)) == 7
    demo("photos", save=True, save_json=True, name="whole")
    assert written() == written("runs/whole") and not list(Path("runs").rglob("*partial"))
    assert Path("runs/predict/panoptic.json").read_text() == Path("runs/whole/panoptic.json").read_text()


def test_resume_does_again_what_has_changed(demo, folder):
    model = LibreYOLO(demo.save("m.safetensors"))
    model(folder, save=True)
    scene(99).save(folder / "03.jpg")
    assert [Path(result.path).name for result in model(folder, save=True, resume=True)] == ["03.jpg"]
    assert len(LibreYOLO(demo.save("m.safetensors"))(folder, save=True, resume=True)) == 12
    assert [len(model([scene(seed)], save=True, resume=True)) for seed in range(2)] == [1, 1]


def test_a_panorama_too_wide_for_jpeg_is_saved(demo):
    assert Image.open(demo(scene().resize((66000, 20)), save=True).saved_path).size == (66000, 20)


def test_resume_never_mixes_settings(demo, folder):
    demo(folder, save=True)
    assert [len(demo(folder, save=True, resume=True, conf=conf)) for conf in (0.5, None, 0.5)] == [12, 0, 0]
