import itertools
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from libreseg_cli.main import run
from PIL import Image
from pycocotools import mask as coco_masks
from support import iou, same, saved, scene, write_clip

import libreseg
from libreseg import LibreYOLO, Result, UsageError
from libreseg.drawing.colors import distance
from libreseg.drawing.overlay import Region, region_colors
from libreseg.hub.catalogue import label_set
from libreseg.results.maps import SemanticMask

COCO = label_set("coco")


@pytest.fixture(params=["demo", "demo_semantic", "demo_instance"])
def model(request):
    return request.getfixturevalue(request.param)


def test_a_map_compares_and_converts_as_its_array(model):
    result, pixels = model(scene()), np.array(scene())
    classes = result.class_map()
    pixels[classes == 2] = 0
    assert (~pixels.any(2) == (classes.data == 2).numpy()).all() and not pixels.all()
    assert torch.equal(classes != 2, classes.data != 2) and torch.equal(classes > 2, classes.data > 2)
    assert iou(np.isin(classes, [2, 3]), result.mask("circle", 3)) > 0.99 and (classes == classes.numpy()).all()
    assert isinstance(classes.numpy() == 2, np.ndarray) and classes[5, 7] == classes.data[5, 7]
    with pytest.raises(UsageError, match=r"result\.mask"):
        classes == "circle"  # noqa: B015


def test_the_overlays_names_are_accepted():
    assert [COCO.names[index] for index in COCO.indices(["sky", "Tree", "door", "wall"], "classes")] == [
        "door-stuff",
        "tree-merged",
        "sky-other-merged",
        "wall-other-merged",
    ]


def test_cutouts_by_class_and_with_smooth_edges(model):
    result = model(scene())
    mask = result.mask("circle", "square")
    left, top, right, bottom = Image.fromarray(mask).getbbox()
    ids = [region.value for region in result.map.regions() if region.category_id in (2, 3)]
    hard, smooth = np.asarray(result.cutout("circle", "square")), np.asarray(result.cutout(ids, smooth=True))
    assert (hard[..., 3] == 255 * mask[top:bottom, left:right]).all() and result.cutout(
        *ids
    ).tobytes() == hard.tobytes()
    assert len(np.unique(smooth[..., 3])) > 20 and iou(smooth[..., 3] > 60, hard[..., 3]) > 0.9
    assert not smooth[hard[..., 3] == 0].any() and (smooth == hard)[smooth[..., 3] > 0][:, :3].all()
    with pytest.raises(UsageError, match="Did you mean 'circle'"):
        result.mask("circel")


def test_polygons_and_masks_in_json(model, capsys):
    result = model(scene())
    rows = json.loads(result.to_json(masks="rle"))
    for row, polygon in zip(rows, result.polygons(), strict=True):
        rings = [ring.flatten().tolist() for part in polygon["parts"] for ring in part]
        filled = coco_masks.decode(coco_masks.frPyObjects(rings, 120, 160)).sum(2) % 2
        assert polygon["name"] == row["name"] and iou(filled, coco_masks.decode(row["rle"])) > 0.99
    for outline, mask in zip(result.masks.xy, result.masks.data, strict=True) if result.masks else ():
        assert (
            iou(coco_masks.decode(coco_masks.frPyObjects([outline.flatten().tolist()], 120, 160))[..., 0], mask) > 0.99
        )
    assert run(["predict", "model=demo-panoptic", f"task={model.task}", "--json", "masks=polygons", "--quiet"]) == 0
    assert json.loads(capsys.readouterr().out)[result.map.summary_key][0]["polygons"][0][0]


def test_models_lists_a_models_classes(demo, capsys):
    assert run(["models", "LibreEoMTl-seg.pt"]) == 0 and "79  toothbrush" in capsys.readouterr().out
    assert run(["models", str(demo.save("a.safetensors")), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["2"] == "circle"


def test_supervision_takes_a_result(model):
    result = model(scene())
    detections = pytest.importorskip("supervision").Detections.from_ultralytics(result)
    rows = [row for row in result.summary() if row.get("isthing", True)]
    assert detections.data["class_name"].tolist() == [row["name"] for row in rows]
    assert detections.mask.sum((1, 2)).tolist() == [row["area"] for row in rows]


def test_libreyolos_calls(model):
    photo = saved(Path("a.png"), scene())
    result = model.predict(photo, device="cpu", color_format="auto", save=True, output_path="out/b.jpg")
    assert result.saved_path == Path("out/b.jpg") and Image.open("out/b.jpg").size == (160, 120)
    assert (result.orig_img[..., ::-1] == np.asarray(scene())).all() and same(result.numpy().to("cpu"), result)
    assert isinstance(result.map.cpu().numpy().data, np.ndarray) and result.probs is result.track_id is None
    assert isinstance(result, libreseg.Results) and model.nb_classes == 5
    row = result.summary()[0]
    assert (row["class"], row["pixel_count"]) == (row["category_id"], row["area"])
    assert row["pixel_fraction"] == round(row["area"] / 160 / 120, 5)

    assert (result.plot(save=True, filename="c.png")[..., ::-1] == np.asarray(Image.open("c.png"))).all()
    result.plot(save=True), result.plot(save=True)
    assert sorted(map(str, Path().glob("results_*"))) == ["results_a-2.jpg", "results_a.jpg"]
    assert [one.saved_path for one in model([photo], save=True, output_path="many")] == [Path("many/a.jpg")]
    assert model.val("shapes", workers=0, device="cpu")["per_class"] == model.val("shapes", workers=3)["per_class"]


def test_output_path_for_a_video_and_for_too_many(demo, folder):
    av = pytest.importorskip("av")
    demo(write_clip(Path("clip.mp4"), [scene()] * 3), output_path="drawn.mp4")
    assert len(list(av.open("drawn.mp4").decode())) == 3
    for source, target in ((folder, "one.jpg"), ("clip.mp4", "clip.mp4"), (folder / "00.jpg", folder / "00.jpg")):
        with pytest.raises(UsageError):
            demo(source, output_path=target)


def test_iou_drops_overlapping_boxes_of_a_class(demo_instance):
    everything, kept = (demo_instance(scene(), conf=0, **options).numpy().boxes for options in ({}, {"iou": 0.3}))
    assert 0 < len(kept) < len(everything)
    for one, other in itertools.combinations(kept, 2):
        boxes = [np.hstack([box.xyxy[:, :2], box.xywh[:, 2:]]).astype(float) for box in (one, other)]
        assert one.cls != other.cls or coco_masks.iou(*boxes, [0]) <= 0.3


def test_habits_that_we_do_not_take_name_our_way(demo, capsys):
    for habit, advice in {
        lambda: demo(scene(), half=True): "precision=",
        lambda: demo(scene(), tiling=True): "tile=True",
        lambda: demo(scene(), cnof=0.5): "Did you mean 'conf'",
        lambda: demo.val("shapes", save_dir="a"): "project=",
        lambda: demo.track(scene()): "boxes.id",
        lambda: demo(scene()).tojson(): "to_json",
        lambda: libreseg.YOLO: "LibreYOLO",
        lambda: LibreYOLO("demo-panoptic", size="s"): "model.card",
    }.items():
        with pytest.raises((TypeError, AttributeError), match=advice):
            habit()
    assert run(["predict", "model=demo-panoptic", "half=True"]) == 2 and "precision=" in capsys.readouterr().err


def test_alpha_boxes_scores_and_tracks(demo):
    result, photo = demo(scene(size=(640, 480))), np.asarray(scene(size=(640, 480)), int)

    def plot(**options):
        return np.asarray(result.plot(pil=True, **options), int)

    assert (plot(masks=False, labels=False) == photo).all()
    faint, strong = (np.median(abs(plot(alpha=alpha) - photo).sum(2)) for alpha in (0.2, 0.8))
    assert strong == pytest.approx(4 * faint, rel=0.1)
    left, top, _, _ = result.boxes.xyxy[0].int().tolist()
    assert (plot(boxes=True, masks=False, labels=False) != photo)[top, left].any()
    plain = plot()
    assert (plot(scores=True) != plain).any() and (plot(conf=True) == plot(scores=True)).all()
    result.panoptic.objects[0]["instance"] = 0  # which keeps its colour
    assert 0 < (plot() != plain).any(2).mean() < 0.01


def test_in_a_two_class_result_the_object_is_what_shows():
    crack = np.zeros((300, 400), np.int32)
    crack[150:152, 20:380] = 1
    photo = Image.new("RGB", (400, 300), (90, 90, 90))
    result = Result(photo, SemanticMask(crack), {0: "background", 1: "crack"})
    tinted, labelled = result.plot(labels=False), result.plot()
    assert ((tinted != 90).any(2) == crack).all() and len(np.unique(tinted[crack == 1], axis=0)) == 1
    assert (labelled == tinted)[crack == 1].all() and (labelled != tinted).any()
    assert (result.plot(labels=False, alpha=0) == 90).all()


def test_any_two_classes_that_touch_differ_in_colour():
    halves = np.array([[1, 2]], np.int32).repeat(4, 0).repeat(4, 1)
    for one, other in itertools.combinations([0, 1, 2, 5, 7, 16, 56, 58, 100, 116, 119, 125, 129, 131], 2):
        for shade in range(3):
            colors = region_colors(halves, [Region(1, one, shade), Region(2, other)], COCO.by_index)
            assert distance(*colors.values()) >= 150
