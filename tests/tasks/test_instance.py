import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import reference
import torch
from PIL import Image, ImageOps
from pycocotools import mask as coco_masks
from support import PEAK_MB, SHARED, STAND_IN, iou, mosaic, needs_linux, needs_shared, python, same, scene, write_clip

from libreseg import LibreYOLO, ModelError, UsageError
from libreseg.data import shapes
from libreseg.inference.decoding import ImageQueries
from libreseg.inference.geometry import Geometry
from libreseg.inference.options import Options
from libreseg.labels import Labels
from libreseg.runtimes.base import Queries
from libreseg.tasks.instance.decoder import InstanceDecoder

LABELS = Labels(tuple("abcde"), things=(0, 2, 3, 4))


def decode(geometry, windows, **options):
    queries = (Queries(probs[:, :-1].numpy(), masks, 4) for probs, masks in windows)
    return InstanceDecoder(LABELS, Options(**options))([ImageQueries(geometry, queries)])[0]


def assert_equal_to_twin(found, expected):
    """Scores that nearly tie may change places, so each is looked for among its class."""
    assert len(found.segments_info) == len(expected) > 0
    for category, score, mask in expected:
        alike = [s for s in found.segments_info if s["category_id"] == category and abs(s["score"] - score) < 1e-4]
        assert min(int((found.segment_mask(segment["id"]) != mask).sum()) for segment in alike) <= 2


@pytest.mark.parametrize("shape", [(48, 64), (301, 97), (20, 15), (64, 64), (1, 90), (700, 900)])
def test_the_decoder_equals_the_plain_recipe(shape):
    probs = (3 * torch.randn(40, 6)).softmax(1)
    masks = reference.bilinear(4 * torch.randn(40, 5, 5) - 4 * torch.rand(40, 1, 1), (16, 16))
    geometry = Geometry.fitted(shape, 64, "pad")
    expected = reference.instances(probs, masks, shape, 64, list(LABELS.things))
    assert_equal_to_twin(everything := decode(geometry, [(probs, masks)], conf=0), expected)
    assert_equal_to_twin(decode(geometry, [(probs, masks)], conf=0.25), [one for one in expected if one[1] > 0.25])
    assert decode(geometry, [(probs, masks)], conf=0, max_det=3).segments_info == everything.segments_info[:3]
    for segment in everything.segments_info:
        rle = everything.rle(segment["id"])
        assert (coco_masks.area(rle), coco_masks.toBbox(rle).tolist()) == (segment["area"], segment["bbox"])


@needs_shared
@pytest.mark.parametrize("position", [0, 7])
@pytest.mark.slow
def test_the_stand_in_equals_the_twin(position):
    network = pytest.importorskip("transformers").EomtForUniversalSegmentation.from_pretrained(STAND_IN).float()
    photo = Image.open(sorted((SHARED / "data/coco64/images/val").iterdir())[position]).convert("RGB")
    ((probs, masks),) = reference.transformers_windows(network, photo, 640, "pad")
    expected = reference.instances(probs, masks, photo.size[::-1], 640, list(range(80)))
    model = LibreYOLO(STAND_IN, "panoptic", "cpu", "fp32").save("a.safetensors")
    assert_equal_to_twin(LibreYOLO(model, "instance", "cpu", "fp32")(photo, conf=0).instances, expected)


def test_masks_and_boxes(demo_instance, demo):
    result = demo_instance(scene())
    masks, boxes = result.masks, result.boxes
    assert result.panoptic is None and masks.data.shape == (len(boxes), 120, 160) and boxes.id is None
    assert boxes.conf.tolist() == sorted(boxes.conf.tolist(), reverse=True)
    for mask, box in zip(masks, boxes, strict=True):
        left, top, right, bottom = Image.fromarray(mask.data[0].numpy()).getbbox()
        assert box.xyxy.tolist() == [[left, top, right, bottom]]
        assert box.xywh.tolist() == [[(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]]
        assert box.xyxyn[0].tolist() == pytest.approx([left / 160, top / 120, right / 160, bottom / 120])
        assert box.data[0, 4:].tolist() == [float(box.conf), float(box.cls)]
    assert isinstance(result.numpy().boxes.xywhn, np.ndarray) and isinstance(masks.numpy().data, np.ndarray)
    assert len(boxes[boxes.conf > 2]) == 0 and len(masks[1:]) == len(masks) - 1
    assert pickle.loads(pickle.dumps(result)).summary() == result.summary()

    things = demo(scene())
    assert sorted(things.boxes.cls.tolist()) == sorted(boxes.cls.tolist())
    assert all(max(iou(thing, mask) for mask in masks.data) > 0.9 for thing in things.masks.data)


def test_nothing_found(demo_instance):
    result = demo_instance(scene(), conf=1, save=True, save_json=True)
    assert result.masks.data.shape == (0, 120, 160) and result.boxes.xywhn.shape == (0, 4) and result.masks.xy == []
    assert json.loads(Path("runs/predict/predictions.json").read_text()) == []


def test_classes_and_options(demo_instance, demo):
    names = [row["name"] for row in demo_instance(scene()).summary()]
    assert [row["name"] for row in demo_instance(scene(), classes=names[-1], max_det=1).summary()] == names[-1:]
    for wrong in (lambda: demo(scene(), max_det=3), lambda: demo_instance(scene(), max_det=0)):
        with pytest.raises(UsageError, match="max_det"):
            wrong()


def test_names_and_files_give_the_task(demo_instance, demo_semantic):
    for name in ("a-instance.safetensors", "a-seg.safetensors"):
        assert same(LibreYOLO(demo_instance.save(name), None, "cpu", "fp32")(scene()), demo_instance(scene()))
    assert LibreYOLO("demo-panoptic", "segment").task == "instance"
    assert LibreYOLO(demo_semantic.save("roads-seg.safetensors")).task == "semantic"
    with pytest.raises(ModelError, match="Train it first"):
        LibreYOLO("roads-seg.safetensors", "instance")(scene())


def test_tracks_are_unique_in_a_video_and_saved(demo_instance):
    frames = [scene().rotate(0, translate=(2 * step, 0)) for step in range(4)]
    results = demo_instance(write_clip(Path("clip.mp4"), frames), save_json=True)
    tracks = [sorted(zip(result.boxes.id.tolist(), result.boxes.cls.tolist(), strict=True)) for result in results]
    assert all(set(tracks[0]) <= set(later) for later in tracks) and len(dict(tracks[0])) == len(tracks[0]) > 1
    saved = json.loads(Path("runs/predict/predictions.json").read_text())
    assert [(entry["frame_idx"], entry["instance"]) for entry in saved] == [
        (result.frame_idx, track) for result in results for track in result.boxes.id.tolist()
    ]


def seen_by_windows(geometry, discs):
    """What a perfect network would answer, for discs given as y, x and radius."""
    for top, left in geometry.origins:
        ys, xs = torch.arange(16)[:, None] * 4 + 2 + top, torch.arange(16) * 4 + 2 + left
        masks = torch.stack([radius - torch.hypot((ys - y).float(), (xs - x).float()) for y, x, radius in discs])
        yield torch.tensor([0, 0, 0.95, 0, 0, 0.05]).expand(len(discs), -1), 2 * masks


@pytest.mark.parametrize("seed", range(6))
def test_objects_cut_by_tiles_are_joined(seed):
    chance, discs = np.random.default_rng(seed), []
    for y, x, radius in chance.uniform((0, 0, 6), (200, 260, 45), (300, 3)).tolist():
        if all(np.hypot(y - other[0], x - other[1]) > radius + other[2] for other in discs):
            discs.append((y, x, radius))
    geometry = Geometry.tiled((200, 260), 64, 1)
    found = decode(geometry, seen_by_windows(geometry, discs), conf=0.25).things().mask
    ys, xs = np.mgrid[:200, :260] + 0.5
    assert len(found) == len(discs)
    assert all(max(iou(np.hypot(ys - y, xs - x) < radius, mask) for mask in found) > 0.85 for y, x, radius in discs)


def test_tiles_find_more_objects_than_one_window_may_give(demo_instance):
    """The demo model is poor on windows that span several scenes, so its count is only near."""
    seeds = range(200, 248)
    true_count = sum(len(shapes.scene(seed).classes) - 2 for seed in seeds)
    result = demo_instance(mosaic(seeds, 6, (192, 144)), tile=True)
    assert result.tiled and len(result.boxes) == pytest.approx(true_count, rel=0.1) and len(result.boxes) > 100


@pytest.mark.network
def test_a_mosaic_has_the_count_of_its_parts():
    model = LibreYOLO("LibreEoMTs-instance", device="cpu")
    try:
        model.train("shapes", epochs=6, verbose=False)
    except ModelError:
        pytest.skip("the Hub does not serve DINOv2 here")
    seeds = range(200, 296)
    parts = sum(len(result.boxes) for result in model([scene(seed, shapes.SIZE) for seed in seeds]))
    assert len(model(mosaic(seeds, 8), tile=True).boxes) == pytest.approx(parts, rel=0.03)


@pytest.mark.parametrize("size", [(160, 120), (97, 130), (333, 100)])
def test_augment_averages_class_scores_with_the_mirrored_image(demo_semantic, size):
    image = scene(size=size)
    result, of_mirrored = (demo_semantic(one, augment=True).numpy().map.data for one in (image, ImageOps.mirror(image)))
    plain, turned = demo_semantic(image).numpy().map.data, demo_semantic(ImageOps.mirror(image)).numpy().map.data
    agreed = plain == turned[:, ::-1]
    assert (result == plain)[agreed].mean() > 0.999
    assert (result != of_mirrored[:, ::-1]).mean() < (~agreed).mean() / 3


def test_augment_keeps_each_object_once(demo, demo_instance):
    for model in (demo, demo_instance):
        plain, averaged = model(scene()), model(scene(), augment=True)
        assert sorted(plain.boxes.cls.tolist()) == sorted(averaged.boxes.cls.tolist())
        assert all(max(iou(one, other) for other in plain.masks.data) > 0.9 for one in averaged.masks.data)
        assert plain.summary() != averaged.summary()


@needs_linux
@pytest.mark.slow
def test_a_hundred_large_instances_on_twelve_megapixels_take_little_memory():
    code = """
import numpy as np, torch
from libreseg.inference.decoding import ImageQueries
from libreseg.inference.geometry import Geometry
from libreseg.inference.options import Options
from libreseg.labels import Labels
from libreseg.runtimes.base import Queries
from libreseg.tasks.instance.decoder import InstanceDecoder
queries, before = Queries(np.full((100, 1), 0.9, "f4"), torch.randn(100, 160, 160) + 1, 4), peak_mb()
image = ImageQueries(Geometry.fitted((3000, 4000), 640, "pad"), iter([queries]))
(found,) = InstanceDecoder(Labels(("a",), (0,)), Options())([image])
print(len(found.segments_info), found.data.shape[1], peak_mb() - before)
"""
    count, width, added = map(int, python(PEAK_MB + code).stdout.split())
    assert (count, width) == (100, 4000) and added < 350
