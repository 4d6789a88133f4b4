"""Folders as labelling tools export them give the labels that were drawn, with no YAML."""

import base64
import io
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw
from pycocotools import mask as coco_masks
from support import SHARED, edited_json, needs_shared, saved, scene

from libreseg import DataError, LibreYOLO, check, score
from libreseg.data import SemanticDataset, shapes
from libreseg.formats.rle import decode_rle

WIDTH, HEIGHT = 64, 48
NAMES = ["car", "person"]
SPLITS = {"train": range(5), "val": range(5, 8)}


def boxes(number):
    """Class, left, top, right and bottom. The small person is drawn first, and lies on the car."""
    return [(1, 12 + number, 14, 20 + number, 22), (0, 4 + number, 8, 40 + number, 30), (1, 50, 30, 60, 40 + number)]


def outline(box, inset=0):
    _, left, top, right, bottom = box
    return [[left, top], [right - inset, top], [right - inset, bottom - inset], [left, bottom - inset]]


def truth(number):
    classes = np.zeros((HEIGHT, WIDTH), np.uint8)
    for kind, left, top, right, bottom in sorted(boxes(number)):
        classes[top:bottom, left:right] = kind + 1
    return classes


def photo(path, number):
    saved(Path(path), scene(number, (WIDTH, HEIGHT)))


def text(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(content if isinstance(content, str) else json.dumps(content))


def coco(numbers, file_name="{}.jpg", as_rle=False, parent=False):
    def segmentation(box):
        polygon = [np.ravel(outline(box)).tolist()]
        rle = coco_masks.frPyObjects(polygon, HEIGHT, WIDTH)[0]
        return {"size": rle["size"], "counts": rle["counts"].decode()} if as_rle else polygon

    categories = [{"id": 7 * index + 1, "name": name, "supercategory": "traffic"} for index, name in enumerate(NAMES)]
    return {
        "images": [{"id": n, "file_name": file_name.format(n), "width": WIDTH, "height": HEIGHT} for n in numbers],
        "annotations": [
            {"image_id": n, "category_id": 7 * box[0] + 1, "segmentation": segmentation(box), "iscrowd": int(as_rle)}
            for n in numbers
            for box in boxes(n)
        ],
        "categories": [{"id": 0, "name": "traffic", "supercategory": "none"}] * parent + categories,
    }


def yolo(number):
    rows = [[box[0], *(np.array(outline(box)) / (WIDTH, HEIGHT)).ravel()] for box in boxes(number)]
    return "\r\n".join(" ".join(f"{value:g}" for value in row) for row in rows)


def labelme(shapes):
    return {"shapes": shapes, "imagePath": "..\\x.jpg", "imageHeight": HEIGHT, "imageWidth": WIDTH}


def colored(number):
    return np.array([(0, 0, 0), (128, 0, 0), (0, 128, 0)], np.uint8)[truth(number)]


def write_export(layout, split, numbers):
    if layout == "COCO":
        text(f"set/annotations/instances_{split}2017.json", coco(numbers))
        text(f"set/annotations/captions_{split}2017.json", {"images": [], "annotations": []})
    elif layout == "Roboflow COCO":
        text(f"set/{split}/_annotations.coco.json", coco(numbers, as_rle=True, parent=True))
    elif layout == "Pascal VOC":
        text(f"set/ImageSets/Segmentation/{split}.txt", "\n".join(f"v1.{n}" for n in numbers))
        text("set/labelmap.txt", "background:0,0,0::\ncar:128,0,0::\nperson:0,128,0::")
        photo("set/JPEGImages/unlabelled.jpg", 99)
    elif layout == "YOLO":
        text("set/classes.txt", "\n".join(NAMES))
    elif layout == "Roboflow YOLO":
        text("set/data.yaml", f"train: ../train/images\nval: ../val/images\nnc: 2\nnames: {NAMES}")
    elif layout == "Ultralytics":
        text("set/cars-seg.yaml", f"path: ../datasets/set\ntrain: images/train\nval: images/val\nnames: {NAMES}")
        text("set/hyperparameters.yaml", "lr0: 0.01")
    elif layout != "LabelMe":
        text("set/class_names.txt", "\n".join(["_background_", *NAMES]))
    for n in numbers:
        drawn = [{"label": NAMES[box[0]], "points": outline(box, inset=1)} for box in boxes(n)]
        image, labels = {
            "COCO": (f"{split}2017/{n}.jpg", {}),
            "Roboflow COCO": (f"{split}/{n}.jpg", {}),
            "YOLO": (f"images/{split}/{n}.jpg", {f"labels/{split}/{n}.txt": yolo(n)}),
            "Ultralytics": (f"images/{split}/{n}.jpg", {f"labels/{split}/{n}.txt": yolo(n)}),
            "Roboflow YOLO": (f"{split}/images/{n}.jpg", {f"{split}/labels/{n}.txt": yolo(n)}),
            "LabelMe": (f"{split}/{n}.jpg", {f"{split}/{n}.json": labelme(drawn)}),
            "Pascal VOC": (
                f"JPEGImages/v1.{n}.jpg",
                {f"SegmentationClass/v1.{n}.png": colored(n), f"SegmentationObject/v1.{n}.png": truth(0)},
            ),
            "images and masks": (f"images/{split}/{n}.jpg", {f"masks/{split}/{n}_segmentation.png": truth(n)}),
            "suffixed folders": (f"{split}/img_{n}.jpg", {f"{split}annot/gt_{n}.png": truth(n)}),
            "numbered copies": (f"{split}/input/img({n}).jpg", {f"{split}/labels/target({n}).png": truth(n)}),
            "one folder": (f"{split}/{n}_sat.jpg", {f"{split}/{n}_gt.png": truth(n)}),
            "a folder each": (f"{split}/case{n}/images/a.png", {f"{split}/case{n}/labels/a.tif": truth(n)}),
            "Cityscapes": (
                f"leftImg8bit/{split}/c{n % 2}/c_{n}_leftImg8bit.png",
                {
                    f"gtFine/{split}/c{n % 2}/c_{n}_gtFine_{kind}.png": truth(n if kind == "labelTrainIds" else 0)
                    for kind in ("labelIds", "labelTrainIds", "color", "instanceIds")
                },
            ),
        }[layout]
        photo(f"set/{image}", n)
        for name, content in labels.items():
            (saved if isinstance(content, np.ndarray) else text)(Path("set", name), content)


def export(layout):
    for split, numbers in SPLITS.items():
        write_export(layout, split, numbers)
    return "set"


OUTLINED = ["COCO", "Roboflow COCO", "YOLO", "Roboflow YOLO", "Ultralytics", "LabelMe"]
MASKED = [
    "Pascal VOC",
    "images and masks",
    "suffixed folders",
    "one folder",
    "a folder each",
    "Cityscapes",
    "numbered copies",
]


@pytest.mark.parametrize("layout", OUTLINED + MASKED)
def test_an_export_gives_its_labels_to_datasets_check_and_score(layout):
    export(layout)
    for split, numbers in SPLITS.items():
        dataset = SemanticDataset("set", split)
        assert [name.strip("_") for name in dataset.labels.names] == ["background", *NAMES]
        assert sorted(dataset.truth(at).tobytes() for at in range(len(dataset))) == sorted(
            truth(n).tobytes() for n in numbers
        )
    report = check("set")
    assert report["problems"] == report["notes"] == []
    assert [row["images"] for row in report["splits"].values()] == [5, 3]

    for at, image in enumerate(dataset.images):
        folder = image.parent.relative_to(Path("set/val").absolute()) if layout == "a folder each" else ""
        saved(Path("pred", folder, f"{image.stem}.png"), dataset.truth(at))
    assert score(data="set", pred="pred")["fitness"] == 1


@pytest.mark.parametrize("layout", OUTLINED)
def test_outlines_keep_their_instances(layout):
    instances = SemanticDataset(export(layout)).instances(0)
    assert [(one.label, one.area) for one in instances] == [(2, 64), (1, 36 * 22), (2, 150)]
    assert {one.is_crowd for one in instances} == {layout == "Roboflow COCO"}


@pytest.mark.parametrize("keys", ["annotations: all.json", "labels: outlines", ""])
def test_a_yaml_may_say_where_the_outlines_are(keys):
    for split, numbers in SPLITS.items():
        for n in numbers:
            photo(f"images/{split}/{n}.jpg", n)
            text(f"{'outlines' if keys else 'labels'}/{split}/{n}.txt", yolo(n))
    text("all.json", coco(range(8), "C:\\photos\\{}.jpg"))
    text("data.yaml", f"train: images/train\nval: images/val\nnames: {NAMES}\n{keys}")
    dataset = SemanticDataset("data.yaml")
    assert len(dataset) == 3 and (dataset.truth(1) == truth(6)).all()


def test_labelmes_shapes_and_groups():
    Image.new("1", (5, 4), 1).save(buffer := io.BytesIO(), "PNG")
    drawn = [
        {"label": "a", "shape_type": "rectangle", "points": [[12, 9], [3, 2]], "group_id": 0},
        {"label": "a", "shape_type": "circle", "points": [[40, 20], [46, 28]], "group_id": 0},
        {"label": "a", "shape_type": "linestrip", "points": [[-9, 42], [30, 42]]},
        {
            "label": "b",
            "shape_type": "mask",
            "points": [[61, 0], [65, 3]],
            "mask": base64.b64encode(buffer.getvalue()).decode(),
        },
        {"label": "__ignore__", "shape_type": "point", "points": [[55, 40]]},
    ]
    photo("set/a.jpg", 0)
    photo("set/not yet labelled.jpg", 1)
    text("set/a.json", labelme(drawn))
    expected = Image.new("L", (WIDTH, HEIGHT))
    pen = ImageDraw.Draw(expected)
    pen.rectangle((3, 2, 12, 9), 1)
    pen.ellipse((30, 10, 50, 30), 1)
    pen.line((-9, 42, 30, 42), 1, 10)
    pen.rectangle((61, 0, 63, 3), 2)
    pen.ellipse((50, 35, 60, 45), 255)
    dataset = SemanticDataset("set", "all")
    assert len(dataset) == 1 and "1 images have no JSON" in dataset.notes()[0]
    assert (dataset.truth(0) == np.asarray(expected)).all() and [len(one.parts) for one in dataset.instances(0)] == [
        2,
        1,
        1,
        1,
    ]


def test_without_a_val_split_the_same_part_is_always_held_out(capsys):
    write_export("YOLO", "batch 1", range(10))
    names = lambda split, root="set": {image.name for image in SemanticDataset(root, split).images}  # noqa: E731
    held_out, rest = names("val"), names("train")
    assert len(held_out) == 2 and len(rest) == 8 and held_out | rest == names("all")
    Path("set").rename("moved")
    assert names("val", "moved") == held_out
    LibreYOLO("LibreUNetn-semantic").train("moved", epochs=1)
    assert f"held out: {min(held_out)!r}, {max(held_out)!r}" in capsys.readouterr().err


def test_check_says_what_it_found_and_what_the_splits_share():
    export("YOLO")
    photo("set/images/val/5.jpg", 0)
    report = check("set")
    assert report["found"] == {"train": "images/train", "val": "images/val"}
    assert report["splits"]["val"]["labels"] == "YOLO polygons" and "train and val share 1 images" in report["notes"][0]


def test_two_folders_of_images_for_one_of_masks_is_a_question():
    for number in range(2):
        photo(f"set/visible/{number}.jpg", number)
        photo(f"set/infrared/{number}.jpg", number)
        saved(Path(f"set/masks/{number}.png"), truth(number))
    with pytest.raises(DataError, match="could be in infrared or in visible"):
        check("set")


def test_a_model_without_a_background_is_scored_on_outlines(demo_semantic):
    annotations, images = [], []
    for seed in range(64, 70):
        image, ids, classes = shapes.scene(seed)
        saved(Path(f"set/val/{seed}.png"), image)
        images.append({"id": seed, "file_name": f"{seed}.png"})
        for id, kind in list(enumerate(classes, 1))[2:]:
            rle = coco_masks.encode(np.asfortranarray(ids == id))
            annotations.append(
                {"image_id": seed, "category_id": kind, "segmentation": rle | {"counts": rle["counts"].decode()}}
            )
    categories = [{"id": id, "name": name} for id, name in ((2, "Circles"), (3, "squares"), (4, "triangles"))]
    text("set/val.json", {"images": images, "annotations": annotations, "categories": categories})
    per_class = demo_semantic.val("set")["per_class"]
    assert len(per_class) == 4 and min(row["IoU"] for row in per_class.values()) > 0.85


@pytest.mark.parametrize(
    ("layout", "damage", "message"),
    [
        ("YOLO", lambda: [text(path, "0 .5 .5 .2 .2") for path in Path("set/labels/val").iterdir()], "only boxes"),
        ("YOLO", lambda: text("set/labels/val/5.txt", "0 1 1 40 1 40 30"), r"5\.txt.*not pixels"),
        ("YOLO", lambda: text("set/labels/val/5.txt", "2 0 0 1 0 1 1"), r"5\.txt has the class 2"),
        (
            "LabelMe",
            lambda: text("set/val/5.json", labelme([{"label": "car", "points": [[0, 0], [1e9, 0], [0, 9]]}])),
            "far outside",
        ),
        (
            "LabelMe",
            lambda: text("set/val/5.json", labelme([]) | {"imageHeight": 64, "imageWidth": 48}),
            "another shape",
        ),
        ("images and masks", lambda: Path("set/masks").rename("set/other"), r"(?s)data\.yaml.*train: images/train"),
        (
            "images and masks",
            lambda: [saved(Path(f"set/masks/val/{n}_second.png"), truth(0)) for n in (5, 6, 7)],
            "mask_suffix",
        ),
    ],
    ids=range(7),
)
def test_what_is_wrong_or_unclear_is_named(layout, damage, message):
    export(layout)
    damage()
    with pytest.raises(DataError, match=message):
        SemanticDataset("set").scan_labels(False)


@pytest.mark.parametrize("counts", [[5, 10**9], [3072, -1, 1], "PPPPPPPPPPPPPPPPPPPPPPPP", "0"])
def test_a_damaged_run_length_mask_is_refused(counts):
    with edited_json(Path(export("Roboflow COCO"), "val/_annotations.coco.json")) as content:
        content["annotations"][0]["segmentation"]["counts"] = counts
    with pytest.raises(DataError, match=r"5\.jpg.*run-length"):
        SemanticDataset("set").truth(0)


@needs_shared
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_real_coco_objects_equal_pycocotools():
    from pycocotools.coco import COCO

    file = SHARED / "data/coco64/annotations/instances_val.json"
    dataset, theirs = SemanticDataset(file, "all"), COCO(file)
    differing = total = 0
    for index, path in enumerate(dataset.images):
        for instance, entry in zip(dataset.instances(index), theirs.imgToAnns[int(path.stem)], strict=True):
            expected = theirs.annToMask(entry).astype(bool)
            assert (decode_rle(theirs.annToRLE(entry)).on_image(expected.shape) == expected).all()
            mask = np.zeros_like(expected)
            for part in instance.parts:
                mask[part.place] |= part.mask
            differing, total = differing + (mask != expected).sum(), total + expected.sum()
    assert len(dataset) == 62 and differing < 1e-4 * total
