"""Predict, write, read back and train. Each form is also read by another library."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw
from pycocotools.coco import COCO
from support import files_in, iou, saved, scene, write_clip

from libreseg import LibreYOLO, UsageError, check
from libreseg.data import InstanceDataset, SemanticDataset

FORMS = ("coco", "labelme", "yolo")


def read_coco(name):
    coco = COCO("runs/predict/coco/annotations.json")
    (id,) = (id for id, image in coco.imgs.items() if image["file_name"] == name)
    assert Path("runs/predict/coco", name).is_file()
    return [(coco.cats[one["category_id"]]["name"], coco.annToMask(one)) for one in coco.imgToAnns[id]]


def read_yolo(name):
    supervision = pytest.importorskip("supervision")
    dataset = supervision.DetectionDataset.from_yolo(
        *(f"runs/predict/{part}" for part in ("images", "labels", "data.yaml"))
    )
    found = dataset.annotations[f"runs/predict/images/{name}"]
    return [(dataset.classes[index], mask) for index, mask in zip(found.class_id, found.mask, strict=True)]


def read_labelme(name):
    """As LabelMe paints a polygon."""
    content, objects = json.loads(Path("runs/predict/labelme", name).with_suffix(".json").read_text()), {}
    size = Image.open(Path("runs/predict/labelme", name).with_name(content["imagePath"])).size
    assert size == (content["imageWidth"], content["imageHeight"])
    for position, shape in enumerate(content["shapes"]):
        canvas = objects.setdefault((shape["label"], shape["group_id"] or -position), Image.new("1", size))
        ImageDraw.Draw(canvas).polygon(list(map(tuple, shape["points"])), 1, 1)
    return [(label, canvas) for (label, _), canvas in objects.items()]


def assert_has_the_objects(objects, result, least_iou):
    assert [name for name, _ in objects] == [row["name"] for row in result.summary()]
    assert min(iou(mask, own) for (_, mask), own in zip(objects, result.masks.data, strict=True)) > least_iou


@pytest.mark.parametrize("form", FORMS)
def test_instances_read_back_here_and_elsewhere(demo_instance, form):
    for seed in range(5):
        saved(Path(f"photos/{seed}.jpg"), scene(seed, (480, 360)))
    results = demo_instance("photos", save_labels=form, save=True)
    dataset = InstanceDataset("runs/predict", "all")
    assert len(dataset) == 5 and not check("runs/predict", task="instance")["problems"]
    for index, result in enumerate(results):
        assert dataset.images[index].read_bytes() == Path(result.path).read_bytes()
        ours = [(dataset.names[one.label], one.patch.on_image((360, 480))) for one in dataset[index][1]]
        assert_has_the_objects(ours, result, 0.96)
        assert_has_the_objects(globals()[f"read_{form}"](f"{index}.jpg"), result, 0.93)


@pytest.mark.parametrize("form", FORMS)
def test_stuff_keeps_its_holes(demo, demo_semantic, form):
    for name, model in (("panoptic", demo), ("semantic", demo_semantic)):
        result = model(scene(size=(480, 360)), save_labels=form, name=name)
        dataset = SemanticDataset(f"runs/{name}", "all")
        for index, class_name in dataset.names.items():
            assert class_name == "background" or iou(dataset.truth(0) == index, result.mask(class_name)) > 0.95


@pytest.mark.parametrize("form", ["coco", *(pytest.param(form, marks=pytest.mark.slow) for form in FORMS[1:])])
def test_a_model_learns_from_prelabels(demo_instance, folder, form):
    demo_instance(folder, save_labels=form)
    model = LibreYOLO("demo-panoptic", "instance", "cpu", "fp32")
    assert model.train("runs/predict", epochs=1, lr0=1e-4, verbose=False)["metrics/mAP50"] > 0.9


def test_a_turned_photo_and_a_video_are_saved_as_they_were_seen(demo_instance):
    exif = Image.Exif()
    exif[0x0112] = 6
    saved(Path("in/turned.jpg"), scene().transpose(Image.Transpose.ROTATE_90), exif=exif)
    demo_instance(["in/turned.jpg", write_clip(Path("in/clip.mp4"), [scene()] * 2)], save_labels="labelme")
    assert Image.open("runs/predict/labelme/turned.png").size == (160, 120)
    assert len(read_labelme("clip.mp4/000001.jpg")) == 4 and len(InstanceDataset("runs/predict", "all")) == 3
    with pytest.raises(UsageError, match="'coco', 'labelme' or 'yolo'"):
        demo_instance(scene(), save_labels="voc")


def test_crops_and_the_table_keep_names_as_text():
    model = LibreYOLO("demo-panoptic", names=["sky", "ground", "../../up", "=1+1", "NUL"])
    result = model(saved(Path("@a.png"), scene()), save_crop=True, save_csv=True)
    crops = files_in("runs/predict/crops")
    assert {name.partition("/")[0] for name in crops} == {"______up", "_1_1", "_NUL"} and len(crops) == 4
    for segment in result.panoptic.objects:
        (path,) = Path("runs/predict/crops").glob(f"*/@a-{segment['id']}.png")
        assert np.array_equal(Image.open(path), result.cutout(segment["id"]))

    rows = list(csv.DictReader(Path("runs/predict/segments.csv").read_text().splitlines()))
    assert {row["file"] for row in rows} == {"'@a.png"} and "'=1+1" in {row["name"] for row in rows}
    assert [(int(row["area"]), int(row["width"])) for row in rows] == [
        (s["area"], s["bbox"][2]) for s in result.summary()
    ]


def test_a_videos_json_has_frame_numbers_and_tracks(demo):
    results = demo(write_clip(Path("clip.mp4"), [scene()] * 4), vid_stride=2, save_json=True)
    content = json.loads(Path("runs/predict/panoptic.json").read_text())
    assert [image["frame_idx"] for image in content["images"]] == [0, 2]
    for annotation, result in zip(content["annotations"], results, strict=True):
        tracks = [segment["instance"] for segment in annotation["segments_info"] if "instance" in segment]
        assert tracks == result.boxes.id.tolist() and sorted(tracks) == [1, 2, 3, 4]
