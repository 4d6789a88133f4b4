from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import edited_json, saved

from libreseg import DataError, UsageError, score
from libreseg.data import SemanticDataset
from libreseg.metrics import semantic_scores


def scores(metrics):
    return {key: value for key, value in metrics.items() if not key.startswith("speed/")}


def test_the_demo_model_is_good_on_scenes_it_has_not_seen(demo):
    metrics = demo.val("shapes", plots=True)
    assert metrics["fitness"] == metrics["metrics/PQ"] >= 0.7 and metrics["speed/inference_ms"] > 0
    assert scores(demo.val("shapes", batch=5)) == scores(metrics)
    assert {path.name for path in Path("runs/val").glob("[!.]*")} == {"per_class.png", "worst.jpg"}


@pytest.mark.parametrize("method", ["val", "predict"])
def test_saved_files_score_alike_here_and_in_hotcoco(demo, dataset, method):
    metrics, truth = demo.val(dataset, save_json=True), dataset / "panoptic/val.json"
    demo(dataset / "images/val", save_json=True)
    assert score(truth, f"runs/{method}/panoptic.json")["fitness"] == pytest.approx(metrics["fitness"], abs=1e-12)
    theirs = pytest.importorskip("hotcoco.panoptic").pq_compute(truth, f"runs/{method}/panoptic.json")
    assert theirs["All"]["pq"] == pytest.approx(metrics["fitness"], abs=1e-12)


def test_score_meets_predicts_ids_by_name_and_wants_every_image(demo, dataset):
    expected, truth = demo.val(dataset)["fitness"], dataset / "panoptic/val.json"
    demo(dataset / "images/val", save_json=True)
    with edited_json(truth) as content:
        for entry in content["annotations"]:
            entry["image_id"] = 143 - entry["image_id"]
            for segment in entry["segments_info"]:
                segment["category_id"] = 4 - segment["category_id"]
        for listed, top in ((content["images"], 143), (content["categories"], 4)):
            for one in listed:
                one["id"] = top - one["id"]
    assert score(truth, "runs/predict/panoptic.json")["fitness"] == pytest.approx(expected)
    with edited_json(Path("runs/predict/panoptic.json")) as content:
        content["annotations"].pop()
    with pytest.raises(DataError, match="no prediction for image 64"):
        score(truth, "runs/predict/panoptic.json")


def test_a_damaged_image_stops_val(demo, dataset):
    path = dataset / "images/val/070.png"
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(DataError, match=r"070\.png"):
        demo.val(dataset)


def test_semantic_val_is_predict_scored(demo_semantic, dataset):
    metrics, loaded = demo_semantic.val(dataset, plots=True), SemanticDataset(dataset)
    found = [result.semantic_mask.data.numpy() for result in demo_semantic(dataset / "images/val", save_masks=True)]
    assert metrics["fitness"] == semantic_scores(found, [loaded.truth(at) for at in range(16)], 5)["fitness"] > 0.9
    assert score(dataset / "masks/val", "runs/predict/masks", names=loaded.names) == scores(metrics)
    assert score(dataset / "masks/val", "runs/predict/masks")["fitness"] == metrics["fitness"]
    assert Path("runs/val/confusion_matrix.png").is_file()
    with pytest.raises(UsageError, match="save_json"):
        demo_semantic.val(dataset, save_json=True)


def test_semantic_val_is_at_the_masks_resolution_and_by_name(demo_semantic, dataset):
    for path in (dataset / "masks/val").iterdir():
        saved(path, Image.open(path).resize((256, 192), Image.Resampling.NEAREST))
    (dataset / "data.yaml").write_text("val: images/val\nnames: [ground, sky]\nlabel_mapping: {0: 1, 1: 0}")
    per_class = demo_semantic.val(dataset, plots=True)["per_class"]
    assert per_class["sky"]["pixels"] == sum(
        (np.asarray(Image.open(p)) == 0).sum() for p in (dataset / "masks/val").iterdir()
    )
    assert list(per_class) == ["ground", "sky"] and min(row["IoU"] for row in per_class.values()) > 0.95


@pytest.mark.parametrize("foreground", [1, 255])
def test_score_on_binary_masks(foreground):
    saved(Path("true/a.png"), np.array([[0, 255, 255, 255]], np.uint8))
    saved(Path("pred/a.png"), np.array([[0, 0, foreground, foreground]], np.uint8))
    assert score("true", "pred")["fitness"] == pytest.approx((1 / 2 + 2 / 3) / 2)
    assert score("true", "pred", ignore_index=255)["fitness"] == pytest.approx((1 / 2 + 2 / 3) / 2)


def test_score_takes_memory_for_the_values_that_occur():
    saved(Path("true/a.png"), np.array([[0, 7, 33001, 33001, 65535]], np.uint16))
    saved(Path("pred/a.png"), np.array([[0, 7, 7, 33001, 0]], np.uint16))
    per_class = score("true", "pred")["per_class"]
    assert {name: row["IoU"] for name, row in per_class.items()} == {"0": 1, "7": 0.5, "33001": 0.5}
