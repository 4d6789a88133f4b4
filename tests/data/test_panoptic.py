import math
import shutil

import numpy as np
import pytest
from PIL import Image
from support import edited_json, saved

from libreseg import DataError, check, score
from libreseg.data import PanopticDataset, shapes
from libreseg.formats.coco import read_ids

BASE = "val: images/val\nannotations: panoptic/val.json\n"


@pytest.fixture(scope="module")
def clean(demo, tmp_path_factory):
    shapes.write(root := tmp_path_factory.mktemp("clean"))
    return demo.val(root)


@pytest.fixture
def coco(dataset):
    return lambda: edited_json(dataset / "panoptic" / "val.json")


def segments(content):
    return [segment for entry in content["annotations"] for segment in entry["segments_info"]]


def test_items(dataset):
    image, ids, listed = PanopticDataset(dataset)[3]
    expected = shapes.scene(67)
    assert image.tobytes() == expected[0].tobytes() and (ids == expected[1]).all()
    assert [segment["category_id"] for segment in listed] == expected[2]


def test_ids_use_three_channels(tmp_path):
    assert read_ids(saved(tmp_path / "a.png", Image.new("RGBA", (1, 1), (1, 2, 3, 255)))).tolist() == [
        [1 + 512 + 3 * 65536]
    ]


@pytest.mark.parametrize("names", ["", "names: [triangle, Sky, circle, ground, square]"])
def test_ids_order_and_spelling_do_not_matter(demo, clean, dataset, coco, names):
    (dataset / "data.yaml").write_text(BASE + names)
    new_ids = [200, 0, 7, 90, 1]
    with coco() as content:
        for segment in segments(content):
            segment |= {"category_id": new_ids[segment["category_id"]], "area": 100}
            del segment["iscrowd"]
        for category in content["categories"]:
            category |= {"id": new_ids[category["id"]], "isthing": bool(category["isthing"])}
        for image, entry in zip(content["images"], content["annotations"], strict=True):
            image["id"] = entry["image_id"] = f"frame/{image['id']}"
            entry["segments_info"].append({"id": 99, "category_id": 7})
        content["images"] = [{"id": "unlabelled", "file_name": "none.png"}, *content["images"][::-1]]
    metrics = demo.val(dataset, save_json=True)
    assert [metrics[key] for key in ("metrics/PQ", "metrics/PQ_things")] == pytest.approx(
        [clean["metrics/PQ"], clean["metrics/PQ_things"]]
    )
    truth = dataset / "panoptic/val.json"
    assert score(truth, truth)["fitness"] == 1 and score(truth, "runs/val/panoptic.json")["fitness"] == pytest.approx(
        clean["fitness"]
    )


def test_names_that_differ_only_in_spelling_go_by_position(demo, clean, dataset, coco):
    (dataset / "data.yaml").write_text(BASE)
    with coco() as content:
        content["categories"][2]["name"] = "disc"
    assert demo.val(dataset)["per_class"]["disc"] == clean["per_class"]["circle"]
    with coco() as content:
        content["categories"][0]["name"], content["categories"][1]["name"] = "ground", "sky"
    with pytest.raises(DataError, match="missing from the model: 'disc'"):
        demo.val(dataset)


def test_a_things_only_subset(demo, dataset, coco):
    (dataset / "data.yaml").write_text(BASE)
    with coco() as content:
        content["categories"] = content["categories"][2:]
        for entry in content["annotations"]:
            entry["segments_info"] = entry["segments_info"][2:]
            ids = read_ids(path := dataset / "panoptic/val" / entry["file_name"])
            saved(path, np.where(ids > 2, ids, 0).astype(np.uint8))
    metrics = demo.val(dataset)
    assert list(metrics["per_class"]) == ["circle", "square", "triangle"] and math.isnan(metrics["metrics/PQ_stuff"])
    assert metrics["metrics/PQ"] > 0.8


def test_a_cvat_export_needs_things(demo, clean, dataset, coco):
    with coco() as content:
        for category in content["categories"]:
            category["isthing"] = 0
    with pytest.raises(DataError, match=r"CVAT.*things:"):
        demo.val(dataset)
    (dataset / "data.yaml").write_text(BASE + "things: [circle, square, 4]")
    assert demo.val(dataset)["metrics/PQ_things"] == clean["metrics/PQ_things"]


def test_cityscapes_file_names(demo, clean, dataset, coco):
    with coco() as content:
        for image in content["images"]:
            stem = image["file_name"][:-4]
            (city := dataset / "images/val" / f"city{image['id'] % 2}").mkdir(exist_ok=True)
            (dataset / "images/val" / image["file_name"]).rename(city / f"{stem}_leftImg8bit.png")
            image["file_name"] = f"{stem}_gtFine_leftImg8bit.png"
    assert demo.val(dataset)["fitness"] == clean["fitness"]


def test_turned_photos_are_scored_upright(demo, clean, dataset):
    exif = Image.Exif()
    exif[0x0112] = 6
    for path in (dataset / "images/val").iterdir():
        saved(path, np.rot90(np.asarray(Image.open(path))), exif=exif)
    assert demo.val(dataset)["fitness"] == clean["fitness"]


FAULTS = {
    r"segment 1 of image 79 is listed with two": lambda c, _: c["annotations"][-1]["segments_info"].append(
        {"id": 1, "category_id": 3}
    ),
    r"Image 79.*has segment 1,": lambda c, _: c["annotations"][-1]["segments_info"].pop(0),
    r"Image 79.*is 9x9 but .* is 128x96": lambda _, root: saved(
        root / "panoptic/val/079.png", Image.new("RGB", (9, 9))
    ),
    r"079\.png does not exist": lambda _, root: (root / "images/val/079.png").unlink(),
    r"category 77": lambda c, _: c["annotations"][-1]["segments_info"][0].update(category_id=77),
    r"names.*lacks 'moon'": lambda c, _: c["categories"].append({"id": 9, "name": "moon"}),
    r"two annotation entries": lambda c, _: c["annotations"].append(c["annotations"][0]),
    r"not COCO panoptic JSON": lambda c, _: c["annotations"][0].pop("segments_info"),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named_before_any_inference(demo, dataset, coco, message, monkeypatch):
    with coco() as content:
        FAULTS[message](content, dataset)
    monkeypatch.setattr(type(demo._runtime), "__call__", None)
    with pytest.raises(DataError, match=message) as caught:
        demo.val(dataset)
    assert check(dataset, split="val")["problems"] == [str(caught.value)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("place", "path"), [("shots[1]", "."), (".", "shots[1]"), ("shots[1]", "shots[1]"), ("cfg", "..\\shots[1]")]
)
def test_the_yaml_as_people_save_it(dataset, tmp_path, monkeypatch, encoding, place, path):
    shutil.move(dataset, tmp_path / "shots[1]")
    names = "names: [no, on, 010, café, sky, ground, circle, square, triangle]\ntest:\n"
    (tmp_path / place).mkdir(exist_ok=True)
    (tmp_path / place / "my.yaml").write_text(
        f"path: {path}\n{BASE}{names}".replace("val:", "Valid:"), encoding, newline="\r\n"
    )
    monkeypatch.chdir(tmp_path.parent)
    loaded = PanopticDataset(tmp_path / place / "my.yaml")
    assert (
        len(loaded) == 16
        and loaded.labels.names[:4] == ("no", "on", "010", "café")
        and loaded.labels.things == (6, 7, 8)
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BASE + "path: gone", r"Tried .*set/gone"),
        (BASE + "panoptic_dirs: x", "Rename it to 'panoptic_dir'"),
        (BASE + "names: {1: sky}", "count from 0"),
        (BASE + "names: [a]\nnc: 5", "nc is 5"),
        (BASE + "\tnames: [a]", "Cannot read"),
        ("train: images/train", "no split 'val'"),
        ("just text", "not a dataset YAML"),
    ],
)
def test_a_faulty_yaml_names_the_cause(dataset, text, message):
    (dataset / "data.yaml").write_text(text)
    with pytest.raises(DataError, match=message):
        PanopticDataset(dataset)


def test_a_list_file_that_names_a_missing_image_is_reported(dataset):
    (dataset / "data.yaml").write_text("val: list.txt\nannotations: panoptic/val.json")
    (dataset / "list.txt").write_text("images/val/064.png\nimages/val/065.png\n")
    assert len(PanopticDataset(dataset)) == 2
    (dataset / "list.txt").write_text("images/val/064.png\nimages/val/O65.png\n")
    with pytest.raises(DataError, match=r"list\.txt lists .*O65\.png"):
        PanopticDataset(dataset)
