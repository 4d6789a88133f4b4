from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import SHARED, needs_shared, saved

from libreseg import DataError, check
from libreseg.data import SemanticDataset
from libreseg.formats.masks import read_mask


def row(*values, dtype=np.uint8):
    return Image.fromarray(np.array([values], dtype))


def write(text, masks, image="images/val/{}.jpg", mask="masks/val/{}.png"):
    for at, picture in enumerate(masks):
        saved(Path(image.format(at)), Image.new("RGB", picture.size))
        saved(Path(mask.format(at)), picture)
    Path("data.yaml").write_text(text if "val:" in text else f"val: images/val\n{text}")


def truths():
    dataset = SemanticDataset("data.yaml")
    return [dataset[at][1][0].tolist() for at in range(len(dataset))]


def paletted(*values):
    picture = row(*values)
    picture.putpalette(np.random.default_rng(0).integers(256, size=768).tolist())
    return picture


CASES = {
    "palette": ("names: [a, b, c]", [paletted(0, 1, 2, 255)], [[0, 1, 2, 255]]),
    "grey saved as RGB": ("names: [a, b, c]", [row(0, 2).convert("RGB")], [[0, 2]]),
    "0 and 255": ("names: [a, b]", [row(0, 0), row(0, 255)], [[0, 0], [0, 1]]),
    "one bit": ("names: [a, b]\nignore_index: 255", [row(0, 255).convert("1")], [[0, 1]]),
    "0, 1 and 255": ("names: [a, b]", [row(0, 255), row(0, 1)], [[0, 255], [0, 1]]),
    "one name": ("names: [crack]", [row(0, 255)], [[0, 1]]),
    "own ignore": ("names: [a, b, c]\nignore_index: 11", [row(2, 11)], [[2, 255]]),
    "mapping": (
        "names: [a, b]\nlabel_mapping: {1: 0, 2: 1, 3: ignore_label, 4: 255}",
        [row(0, 1, 2, 3, 4, 9)],
        [[255, 0, 1, 255, 255, 255]],
    ),
    "shift": ("names: [a, b]\nreduce_zero_label: yes", [row(0, 1, 2, 255)], [[255, 0, 1, 255]]),
    "sixteen bits": ("names: [a, b]\nlabel_mapping: {1000: 1, 1: 0}", [row(1, 1000, dtype=np.uint16)], [[0, 1]]),
    "many classes": (
        f"names: {list(map(str, range(300)))}",
        [row(255, 299, 65535, dtype=np.uint16)],
        [[255, 299, 65535]],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_masks_are_read_as_meant(case):
    text, masks, expected = CASES[case]
    write(text, masks)
    assert truths() == expected


@pytest.mark.parametrize(
    "text", ["Class,Pixel Value\ncat,1\ncafe\u0301,0\n,\n", "sep=;\nMy classes\n0.0;Café\n1.0;cat\n"]
)
def test_a_class_list_from_a_spreadsheet(text):
    write("names: [cat, café]", [row(0, 1)])
    Path("_classes.csv").write_text(text, "utf-8-sig")
    assert truths() == [[1, 0]]
    Path("_classes.csv").write_text("Pixel Value,Class\nn/a,café\n1,cat\nx,dog")
    with pytest.raises(DataError, match=r"_classes\.csv"):
        truths()


def test_binary_is_decided_across_splits():
    write("", [row(0, 1)], "images/train/{}.jpg", "masks/train/{}.png")
    write("train: images/train\nnames: [a, b]", [row(0, 255)])
    assert truths() == [[0, 255]]


@pytest.mark.parametrize("mode", ["RGB", "P"])
def test_cvat_colours(mode):
    colors = row((0, 0, 0), (250, 50, 83), (224, 224, 192))
    write("", [colors.quantize() if mode == "P" else colors])
    Path("labelmap.txt").write_text(
        "# label:color_rgb:parts:actions\r\nroad sign:250,50,83::\r\nbackground:0,0,0::\r\n", "utf-8-sig"
    )
    assert truths() == [[1, 0, 255]] and SemanticDataset("data.yaml").names[0] == "road sign"
    write("names: [background, road_sign]", [colors])
    assert truths() == [[0, 1, 255]]
    write("", [row((1, 2, 3))])
    with pytest.raises(DataError, match=r"0\.png has the colour \(1, 2, 3\)"):
        truths()


@pytest.mark.parametrize("separator", [", ", ";"])
def test_roboflow(separator):
    write("val: ../valid", [row(0, 1), row(2, 0)], "valid/x{}_jpg.rf.9.jpg", "valid/x{}_jpg.rf.9_mask.png")
    Path("valid/_classes.csv").write_text(
        "Pixel Value, Class\n0, background\n1, cat\n2, dog\n".replace(", ", separator)
    )
    assert truths() == [[0, 1], [2, 0]] and SemanticDataset("data.yaml").names == {0: "background", 1: "cat", 2: "dog"}


@pytest.mark.parametrize(
    ("text", "image", "mask"),
    [
        (
            "val: images/set/images/val\nmasks_dir: labels",
            "images/set/images/val/a/{}.JPG",
            "images/set/labels/val/a/{}.PNG",
        ),
        ("val: [val/images]", "val/images/{}.png", "val/masks/{}.tif"),
        ("val: list.txt", "images/{}.jpg", "masks/{}.png"),
        ("val: JPEGImages\nmasks_dir: SegmentationClass", "JPEGImages/{}.jpg", "SegmentationClass/{}.png"),
    ],
)
def test_masks_pair_by_stem(text, image, mask):
    write(f"{text}\nnames: [a, b, c]", [row(1), row(2)], image, mask)
    saved(Path(mask.format("00")), row(0))
    Path("list.txt").write_text("./images/0.jpg\nimages/1.jpg\n")
    assert truths() == [[1], [2]]


@pytest.mark.parametrize(
    ("text", "mask", "message"),
    [
        ("", row(0, 7), "0.png holds 7"),
        ("", row((9, 0, 0)), "labelmap.txt"),
        ("masks_dir: gone", row(0), "has no mask"),
        ("label_mapping: {1: 5}", row(0), "1 maps to 5"),
        ("label_mapping: {1: 0}\nreduce_zero_label: true", row(0), "second time"),
        ("ignore_idx: 3", row(0), "ignore_index"),
    ],
)
def test_a_fault_is_named(text, mask, message):
    write(f"names: [a, b, c]\n{text}", [mask])
    with pytest.raises(DataError, match=message):
        truths()


def test_check_lists_every_problem_and_counts_the_rest():
    write("names: [a, b, c]", [row(0, 1, 1), row(9, 9, 9), row(0, 0, 0), row(0, 0, 255)])
    saved(Path("images/val/2.jpg"), Image.new("RGB", (3, 30)))
    report = check("data.yaml")
    assert ["holds 9" in report["problems"][0], "another shape" in report["problems"][1]] == [True, True]
    assert report["splits"]["val"]["classes"] == {
        "a": {"images": 2, "pixels": 3},
        "b": {"images": 1, "pixels": 2},
        "c": {"images": 0, "pixels": 0},
    }


@needs_shared
@pytest.mark.parametrize(("name", "top"), [("basn0g02.png", 3), ("basn0g04.png", 14), ("basn0g16.png", 65535)])
def test_grey_masks_of_any_depth_are_never_scaled(name, top):
    assert read_mask(SHARED / "data/formats/pngsuite" / name).values.max() == top
