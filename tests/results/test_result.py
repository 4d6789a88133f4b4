import io
import json
import pickle

import numpy as np
import pytest
import torch
from PIL import Image
from support import scene

from libreseg import Result, UsageError
from libreseg.drawing import overlay
from libreseg.drawing.colors import class_color, instance_color
from libreseg.drawing.text import caption
from libreseg.results.maps import PanopticMap
from libreseg.tasks.tracking import ThingTracker


def boxes(*placed, size=(200, 300)):
    """A map of rectangles, each (class, top, left, side)."""
    data = np.zeros(size, np.int32)
    for id, (_, top, left, side) in enumerate(placed, 1):
        data[top : top + side, left : left + side] = id
    return PanopticMap(data, [{"id": id, "category_id": box[0], "isthing": True} for id, box in enumerate(placed, 1)])


def test_the_contract(demo):
    result = demo(scene())
    pan = result.panoptic
    assert result[0] is result and list(result) == [result] and result.semantic_mask is None
    assert (result.orig_shape, result.path, result.frame_idx) == ((120, 160), None, None)
    assert set(result.speed) == {"preprocess", "inference", "postprocess"}
    assert (
        pan.segment_ids == [id for id in pan.data.unique().tolist() if id] and pan.segment_mask(1).dtype == torch.bool
    )
    assert sorted(row["name"] for row in json.loads(result.to_json())) == [
        "circle",
        "circle",
        "ground",
        "sky",
        "square",
        "triangle",
    ]
    assert repr(pan) == "<PanopticMap 160x120, 6 regions>"
    assert "2 circle" in str(result) and pickle.loads(pickle.dumps(result)).summary() == result.summary()
    assert (
        result.numpy().cpu().plot() == np.asarray(result.plot(pil=True))[..., ::-1]
    ).all() and result.plot().flags.writeable
    assert Image.open(io.BytesIO(result._repr_png_())).size == Image.open(result.save("new/a.png")).size == (160, 120)
    for wrong in (lambda: pan.segment_mask(99), lambda: pan.segment_mask(0), lambda: result.save("a.txt")):
        with pytest.raises(UsageError):
            wrong()


def test_nothing_found(demo):
    result = demo(scene(), conf=1.0, save=True, save_json=True, save_masks=True)
    assert result.panoptic.data.dtype == torch.int32 and not result.panoptic.data.any() and result.to_json() == "[]"
    assert result.plot(pil=True).tobytes() == scene().tobytes() and result.panoptic.things().mask.shape == (0, 120, 160)
    assert "nothing found" in str(result) and result.class_map().classes == []


def test_semantic_summary(demo_semantic):
    result = demo_semantic(scene())
    assert result.panoptic is None and result.semantic_mask.classes == [0, 1, 2, 3, 4]
    assert [row["area"] for row in result.summary()] == [
        int(result.semantic_mask.class_mask(at).sum()) for at in range(5)
    ]


def test_a_cutout_holds_the_segment_and_nothing_else(demo):
    result = demo(scene())
    for segment in result.panoptic.segments_info:
        (x, y, w, h), piece = segment["bbox"], np.asarray(result.cutout(segment["id"]))
        mask = result.panoptic.segment_mask(segment["id"]).numpy()[y : y + h, x : x + w]
        assert (piece[..., 3] == 255 * mask).all()
        assert (piece[..., :3] == np.asarray(scene())[y : y + h, x : x + w] * mask[..., None]).all()


@pytest.mark.parametrize("seed", range(8))
def test_run_lengths_equal_pycocotools(seed):
    encode = pytest.importorskip("pycocotools.mask").encode
    data = (np.random.default_rng(seed).random((70, 90)) < [0, 1, 0.001, 0.999, 0.02, 0.5, 0.5, 0.9][seed]).astype(
        np.uint8
    )
    expected = encode(np.asfortranarray(data))
    assert PanopticMap(data, [{"id": 1}]).rle(1) == {"size": expected["size"], "counts": expected["counts"].decode()}


def test_things_suit_supervision(demo):
    supervision = pytest.importorskip("supervision")
    detections = supervision.Detections(**demo(scene()).panoptic.things()._asdict())
    assert sorted(detections.class_id) == [2, 2, 3, 4]
    assert detections.xyxy == pytest.approx(supervision.mask_to_xyxy(detections.mask), abs=1)


@pytest.mark.parametrize("scale", [1, 6])
def test_labels_lie_inside_their_segments_and_scale(scale):
    ring = np.ones((200, 300), np.int32)
    ring[40:160, 40:260] = 0  # so the segment's centre is not in it
    ring = ring.repeat(scale, 0).repeat(scale, 1)
    result = Result(Image.new("RGB", ring.shape[::-1]), PanopticMap(ring, [{"id": 1, "category_id": 0}]), {0: "frame"})
    label = (result.plot() != result.plot(labels=False)).any(2)
    assert ring[label].all() and label.any(1).sum() >= 8 * scale


def test_tinting_in_bands_leaves_no_seams(monkeypatch):
    result = Result(scene(size=(300, 200)), boxes((0, 16, 10, 48), (0, 33, 99, 80)), {0: "a"})
    whole = result.plot()
    monkeypatch.setattr(overlay, "_BAND_PIXELS", 1)
    assert (result.plot() == whole).all()


def test_instances_are_told_apart():
    colors = np.array([instance_color(class_color(0, "person"), instance) for instance in range(6)])
    assert min(abs(a - b).sum() for at, a in enumerate(colors) for b in colors[:at]) > 40


def test_captions_degrade_cleanly():
    names = ["cafe\u0301", "Дорога δ", "猫", "a/b\n=c", "sky-other-merged", "x" * 99]
    assert [caption(name, 7)[:12] for name in names] == ["café", "Дорога δ", "class 7", "a/b =c", "sky", "x" * 12]


def test_an_object_keeps_its_colour_through_reordering_and_a_gap():
    frames = [
        boxes((0, 10, 10, 40), (0, 100, 100, 40)),
        boxes((0, 105, 105, 40), (0, 12, 12, 40)),
        boxes((0, 110, 110, 40)),
        boxes((0, 150, 250, 30), (0, 14, 14, 40), (1, 110, 110, 40)),
    ]
    tracker = ThingTracker()
    for frame in frames:
        tracker.update(frame)
    assert [[s["instance"] for s in frame.segments_info] for frame in frames] == [[1, 2], [2, 1], [2], [3, 1, 4]]
    first, second = (Result(Image.new("RGB", (300, 200)), f, {0: "a"}).plot(labels=False) for f in frames[:2])
    assert (first[30, 30] == second[30, 30]).all() and (first[30, 30] != first[120, 120]).any()
