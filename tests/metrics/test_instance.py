"""Against pycocotools' own evaluation."""

import json
from pathlib import Path

import numpy as np
import pytest
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from support import SHARED, STAND_IN, blobs, needs_shared

from libreseg import DataError, LibreYOLO, score
from libreseg.formats.patches import mask_patch
from libreseg.formats.rle import decode_rle, encode_rle
from libreseg.metrics import AveragePrecision

KEYS = "mAP50-95 mAP50 mAP75 mAP_small mAP_medium mAP_large AR1 AR10 AR100 AR_small AR_medium AR_large".split()  # noqa: SIM905
TRUTH = SHARED / "data/coco64/annotations/instances_val.json"


def assert_equal_to_pycocotools(metrics, truth_path, results_path):
    for kind, keys in (("segm", KEYS), ("bbox", ["mAP50-95(B)", "mAP50(B)", "mAP75(B)"])):
        truth = COCO(str(truth_path))
        truth.dataset.setdefault("info", {})
        evaluation = COCOeval(truth, truth.loadRes(str(results_path)), kind)
        evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
        found = np.nan_to_num([metrics[f"metrics/{key}"] for key in keys], nan=-1)
        assert found == pytest.approx(evaluation.stats[: len(keys)], abs=1e-9)
        for position, id in enumerate(evaluation.params.catIds):
            row = metrics["per_class"].get(truth.cats[id]["name"], {"AP": -1, "AP(B)": -1})
            expected = evaluation.eval["precision"][:, :, position, 0, 2].mean()
            assert row["AP" if kind == "segm" else "AP(B)"] == pytest.approx(expected, abs=1e-9)


def rle(mask):
    encoded = coco_masks.encode(np.asfortranarray(mask.astype(np.uint8)))
    return encoded | {"counts": encoded["counts"].decode()}


def guesses(truth, chance):
    """Shifted, repeated and misnamed copies of the truth, with scores that often tie."""
    for annotation in truth.anns.values():
        for _ in range(chance.integers(4)):
            encoded = rle(np.roll(truth.annToMask(annotation), chance.integers(-3, 4, 2), (0, 1)))
            category = annotation["category_id"] if chance.random() < 0.8 else int(chance.choice(list(truth.cats)))
            entry = {"image_id": annotation["image_id"], "category_id": category, "score": round(chance.random(), 1)}
            yield entry | {"segmentation": encoded, "bbox": coco_masks.toBbox(encoded).tolist()}


def write_truth(chance):
    annotations = []
    for id in range(1, 61):
        mask, (top, left), (height, width) = (
            np.zeros((200, 200)),
            chance.integers(80, size=2),
            chance.integers(4, 130, 2),
        )
        mask[top : top + height, left : left + width] = 1
        entry = {
            "id": id,
            "image_id": id % 7 * 5,
            "category_id": int(chance.choice([2, 5, 9])),
            "iscrowd": int(id % 9 == 0),
        }
        annotations.append(entry | {"segmentation": rle(mask), "area": 0.9 * mask.sum()})
        annotations[-1]["bbox"] = (coco_masks.toBbox(rle(mask)) + 0.25).tolist()
    images = [{"id": 5 * id, "file_name": f"{9 - id}.png", "height": 200, "width": 200} for id in range(8)]
    categories = [{"id": id, "name": f"c{id}"} for id in (2, 5, 7, 9)]
    Path("truth.json").write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))
    return Path("truth.json")


@pytest.mark.parametrize("source", [0, 1, 2, pytest.param("coco", marks=[needs_shared, pytest.mark.slow])])
def test_score_equals_pycocotools(source):
    chance = np.random.default_rng(7 if source == "coco" else source)
    truth = TRUTH if source == "coco" else write_truth(chance)
    Path("results.json").write_text(json.dumps(list(guesses(COCO(str(truth)), chance))))
    assert_equal_to_pycocotools(metrics := score(truth, "results.json"), truth, "results.json")
    assert 0.05 < metrics["fitness"] < 0.9


@needs_shared
@pytest.mark.slow
def test_val_equals_pycocotools():
    model = LibreYOLO(LibreYOLO(STAND_IN, "panoptic").save("a.safetensors"), "instance")
    metrics = model.val(TRUTH, save_json=True)
    assert_equal_to_pycocotools(metrics, TRUTH, "runs/val/predictions.json")
    assert metrics["fitness"] > 0.5


def test_val_and_both_saved_files_give_one_score(demo_instance, dataset):
    expected = demo_instance.val(dataset, save_json=True)["per_class"]
    demo_instance(dataset / "images/val", conf=0, save_json=True)
    for run in ("val", "predict"):
        assert score(data=dataset, pred=f"runs/{run}/predictions.json")["per_class"] == expected


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"image_id": 999}, "image '999'"), ({"category_id": 1}, "category 1"), ({"segmentation": None}, "only a box")],
)
def test_results_that_do_not_fit_are_refused(change, cause):
    truth = write_truth(chance := np.random.default_rng(0))
    Path("results.json").write_text(json.dumps([next(guesses(COCO(str(truth)), chance)) | change]))
    with pytest.raises(DataError, match=cause):
        score(truth, "results.json")


def test_no_detections_score_nothing():
    Path("results.json").write_text("[]")
    assert score(write_truth(np.random.default_rng(0)), "results.json")["fitness"] == 0
    assert np.isnan(AveragePrecision(2).compute()["fitness"])


@pytest.mark.parametrize("level", [-1, 0.3, 0.8, 2])
def test_run_lengths_from_a_patch_equal_those_of_the_whole_mask(level):
    for seed in range(10):
        mask = blobs(seed, level=level)
        assert encode_rle(mask_patch(mask), mask.shape) == rle(mask)
        assert (decode_rle(rle(mask)).on_image(mask.shape) == mask).all()
