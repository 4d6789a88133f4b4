from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import reference
import torch
from support import all_same, resaved, saved, scene, seeded_transformers, spy_on_passes

from libreseg import DataError, LibreYOLO, ModelError, UsageError
from libreseg.data import shapes
from libreseg.sources import frames


@pytest.mark.parametrize("size", [(100, 64), (50, 170), (77, 77)])
def test_pixels_to_map_equal_transformers_network_in_the_plain_recipe(tmp_path, size):
    theirs, image = seeded_transformers(names=list("abcd")), scene(size=size)
    theirs.class_predictor.weight *= 10
    theirs.query.weight *= 50
    theirs.save_pretrained(tmp_path / "m")
    windows = reference.transformers_windows(theirs, image, 64, "windows")
    expected = reference.semantic_scores(windows, size[::-1], 64, "windows").argmax(0)
    found = LibreYOLO(tmp_path / "m", "semantic", "cpu", "fp32")(image).semantic_mask.data
    assert len(expected.unique()) > 1 and (found == expected).float().mean() > 0.999


@pytest.mark.parametrize("size", [(400, 300), (525, 350), (1200, 900)])
def test_the_map_lies_on_the_image(demo, demo_semantic, size):
    image, ids, classes = shapes.scene(136, size)
    for model in (demo, demo_semantic):
        right = model(image).class_map().data.numpy() == np.array([0, *classes])[ids]
        assert right.mean() > 0.96 and right[-1].mean() > 0.9 and right[:, -1].mean() > 0.9


@pytest.mark.parametrize("size", [(400, 400), (2000, 1), (1, 2000), (500, 3), (1, 1)])
def test_any_shape_gives_a_map_and_a_picture(demo, demo_semantic, size):
    for model in (demo, demo_semantic):
        result = model(scene().resize(size))
        assert result.map.data.shape == result.plot().shape[:2] == size[::-1]


def test_a_batch_changes_nothing(demo):
    images = [scene(1), scene(2, (90, 200)), scene(3, (300, 100))]
    assert all_same(demo(images, batch=3), map(demo, images))


def test_no_pass_holds_more_than_batch_windows(demo_semantic, monkeypatch):
    model = LibreYOLO(resaved(demo_semantic, "w.safetensors", fit="windows"), device="cpu")
    images = [scene(1), scene().resize((640, 64)), scene(2, (64, 64)), scene(3, (64, 64))]
    alone = [model(image) for image in images]
    sizes = spy_on_passes(model, monkeypatch)
    assert all_same(model(images, batch=3), alone)
    assert sizes == [3, 3, 3, 3, 2]


def test_large_photos_go_fewer_to_a_pass(demo, monkeypatch):
    sizes = spy_on_passes(demo, monkeypatch)
    monkeypatch.setattr("libreseg.inference.batching.AHEAD_BYTES", 2 * 160 * 120 * 4)
    assert len(demo([scene()] * 5, batch=32)) == 5 and sizes == [2, 2, 1]


def test_calls_leave_nothing_on_the_model(demo):
    images = [scene(seed) for seed in range(8)]
    expected = [LibreYOLO("demo-panoptic", device="cpu", precision="fp32")(image) for image in images]
    stream = demo(images, stream=True)
    first = next(stream)
    assert {row["name"] for row in demo(images[0], classes=["Sky"], imgsz=128).summary()} == {"sky"}
    assert all_same([first, *stream], expected)
    with ThreadPoolExecutor(4) as pool:
        assert all_same(pool.map(demo, images), expected)


def test_a_stream_reads_only_a_little_ahead(demo, tmp_path, monkeypatch):
    path, reads, read = saved(tmp_path / "a.png", scene()), [], frames.read_image
    monkeypatch.setattr(frames, "read_image", lambda *a: reads.append(1) or read(*a))
    next(iter(demo([path] * 2000, stream=True, save=True)))
    assert 1 <= len(reads) <= 16


def test_a_damaged_file_is_reported_and_the_rest_finish(demo, folder, capsys):
    (folder / "05.jpg").write_bytes((folder / "05.jpg").read_bytes()[:1500])
    assert [result.path[-6:-4] for result in demo(folder)] == [f"{n:02d}" for n in range(12) if n != 5]
    assert "05.jpg" in capsys.readouterr().err
    with pytest.raises(
        DataError, match=r"05\.jpg"
    ):  # results are paired with a list by position, so none may be missing
        demo(sorted(folder.iterdir()))
    errors = []
    assert len(demo(sorted(folder.iterdir()), on_error=errors.append)) == 11 and len(errors) == 1


@pytest.mark.parametrize(
    "arguments",
    [
        {"conf": 80},
        {"conf": "high"},
        {"imgsz": 100},
        {"imgsz": 160000},
        {"imgsz": (64, 64)},
        {"batch": 0},
        {"classes": [9]},
        {"classes": ["circel"]},
        {"color_format": "hsv"},
        {"vid_stride": 2},
        {"confidence": True},
        {"resume": True},
        {"name": "../up", "save": True},
    ],
    ids=str,
)
def test_a_bad_argument_is_named_at_once(demo, arguments):
    with pytest.raises(UsageError, match=next(iter(arguments))):
        demo(scene(), stream=True, **arguments)


@pytest.mark.parametrize("task", ["panoptic", "semantic"])
@pytest.mark.parametrize("key", ["norm.bias", "mask_head.4.bias", "upscale.1.norm.weight"])
@pytest.mark.parametrize(("value", "message"), [(torch.nan, "hold NaN"), (3e38, "network gave NaN")])
def test_nan_is_an_error_and_not_an_empty_map(demo, task, key, value, message):
    weights = {name: tensor.float() for name, tensor in demo._checkpoint.weights.items()}
    weights[key][3] = value  # the second is finite, and overflows in the network
    with pytest.raises(ModelError, match=message):
        LibreYOLO(resaved(demo, "m", weights=weights), task)(scene())
