import json
from pathlib import Path

import numpy as np
import pytest
from support import saved

from libreseg import DataError, check
from libreseg.data import InstanceDataset, shapes

SEEDS = range(6)


def objects_of(seed):
    """A value for each thing from 1, and their classes."""
    _, ids, classes = shapes.scene(seed)
    return np.maximum(ids.astype(int) - 2, 0).astype(np.uint8), classes[2:]


def write(folder, masks_folder, mask_of, suffix=""):
    for seed in SEEDS:
        saved(Path("set", folder, f"{seed}.png"), shapes.scene(seed).image)
        saved(Path("set", masks_folder, f"{seed}{suffix}.png"), mask_of(*objects_of(seed)))


def assert_has_the_things(dataset, with_classes=False):
    assert len(dataset) == len(SEEDS)
    for index, image in enumerate(dataset.images):
        values, classes = objects_of(int(image.stem))
        found = {one.patch.on_image(values.shape).tobytes(): dataset.names[one.label] for one in dataset[index][1]}
        names = [shapes.LABELS.names[kind] if with_classes else "object" for kind in classes]
        assert found == {(values == value).tobytes(): name for value, name in enumerate(names, 1)}


COLORS = np.array([(0, 0, 0), (200, 0, 0), (0, 200, 0), (0, 0, 200), (9, 9, 200), (255, 255, 255)], np.uint8)


@pytest.mark.parametrize(
    "mask_of",
    [
        lambda values, _: values,
        lambda values, _: values.astype(np.uint16) * 300,
        lambda values, _: (values * 255.0 / values.max()).astype(np.uint8),
        lambda values, _: COLORS[values],
        lambda values, _: np.where((values == 0) & (np.arange(128) < 5), np.uint8(255), values),
    ],
    ids=["indices", "16-bit", "spread greys", "colours", "with void"],
)
def test_masks_with_a_value_per_object(mask_of):
    write("images", "masks", mask_of)
    assert_has_the_things(InstanceDataset("set", "all"))


def test_text_that_is_not_yolos_is_passed_over():
    write("PNGImages", "PedMasks", lambda values, _: values, "_mask")
    Path("set/Annotation").mkdir()
    for seed in SEEDS:
        Path(f"set/Annotation/{seed}.txt").write_text("Image filename : a.png\n")
    assert_has_the_things(InstanceDataset("set", "all"))
    report = check("set", task="instance")
    counts = [split["classes"]["object"]["instances"] for split in report["splits"].values()]
    assert not report["problems"] and sum(counts) == sum(len(objects_of(seed)[1]) for seed in SEEDS)


def test_pascal_voc_takes_the_classes_from_the_class_masks():
    write("JPEGImages", "SegmentationObject", lambda values, _: values)
    write("JPEGImages", "SegmentationClass", lambda values, classes: np.array([1, *classes], np.uint8)[values] - 1)
    Path("set/data.yaml").write_text("names: [background, circle, square, triangle]")
    assert_has_the_things(InstanceDataset("set", "all"), with_classes=True)


@pytest.mark.parametrize("stripes", [(0, 255, 0, 255), (0, 1, 2, 0, 1, 2, 3, 3)])
def test_masks_with_one_value_for_several_objects_are_refused(stripes):
    write("images", "masks", lambda *_: np.tile(np.array(stripes, np.uint8).repeat(128 // len(stripes)), (96, 1)))
    with pytest.raises(DataError, match="one value for several objects"):
        InstanceDataset("set", "all")
    Path("set/masks").rename("set/instances")
    assert len(InstanceDataset("set", "all")[0][1]) == len(set(stripes)) - 1


@pytest.mark.parametrize(("name", "text"), [("data.yaml", "names: [bg, a, b]"), ("classes.txt", "background\na\nb")])
def test_masks_with_named_classes_are_refused(name, text):
    write("images", "masks", lambda values, _: values)
    Path("set", name).write_text(text)
    with pytest.raises(DataError, match="show classes and not objects"):
        InstanceDataset("set", "all")


def test_shapes_has_its_things_as_instances():
    dataset = InstanceDataset("shapes", "train")
    assert dataset.labels.names == ("circle", "square", "triangle")
    values, classes = objects_of(3)
    target = dataset.target(3)
    assert ((target > 0) == (values > 0)).all() and len(np.unique(target)) == len(classes) + 1
    assert ((target - 1) % 3 + 2 == np.array([0, *classes])[values])[values > 0].all()


def test_coco_keeps_its_ids_and_a_crowd_is_not_learnt():
    saved(Path("set/a.png"), np.zeros((20, 20, 3), np.uint8))
    square = lambda left, side: [[left, 0, left + side, 0, left + side, side, left, side]]  # noqa: E731
    annotations = [
        {"id": 1, "image_id": 70, "category_id": 8, "segmentation": square(0, 4)},
        {"id": 2, "image_id": 70, "category_id": 8, "segmentation": square(0, 10), "iscrowd": 1},
    ]
    content = {"images": [{"id": 70, "file_name": "a.png"}], "categories": [{"id": 8, "name": "cell"}]}
    Path("set/labels.json").write_text(json.dumps(content | {"annotations": annotations}))
    dataset = InstanceDataset("set", "all")
    assert (dataset.labels.names, dataset.labels.ids, dataset.image_id(0)) == (("cell",), (8,), 70)
    assert [int(count) for count in np.unique(dataset.target(0), return_counts=True)[1]] == [84, 300, 16]
