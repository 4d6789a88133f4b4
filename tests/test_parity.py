"""Against what the authors' own code gives with the stand-in checkpoint."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from support import SHARED, STAND_IN, needs_shared

from libreseg import LibreYOLO, score
from libreseg.formats.coco import read_ids
from libreseg.hub.reading import read_checkpoint

pytestmark = needs_shared
DATA, EXPECTED = SHARED / "data" / "coco64", SHARED / "expected" / "coco64"
PHOTOS = sorted((DATA / "images" / "val").glob("*.jpg"))


@pytest.fixture(scope="module", params=["fp32", "auto"])
def precision(request):
    return request.param


def annotations(path):
    return {entry["image_id"]: entry for entry in json.loads(path.read_text())["annotations"]}


def categories(ids, entry):
    return np.array([0] + [segment["category_id"] for segment in entry["segments_info"]])[ids]


def test_the_three_layouts_hold_one_model(layouts):
    files = ["transformers/model.safetensors", "authors-panoptic.bin", "LibreEoMTs-panoptic.pt"]
    first, *others = (read_checkpoint(layouts / name) for name in files)
    for other in others:
        assert other.config == first.config
        torch.testing.assert_close(other.weights, first.weights, atol=0, rtol=0)


@pytest.mark.parametrize("name", ["transformers", "authors-panoptic.bin", "LibreEoMTs-panoptic.pt"])
def test_each_layout_predicts_with_official_ids(layouts, name, tmp_path):
    LibreYOLO(layouts / name, "panoptic", precision="fp32")(PHOTOS[0], save_json=True)
    ((id, entry),) = annotations(tmp_path / "runs/predict/panoptic.json").items()
    found = categories(read_ids(tmp_path / "runs/predict/panoptic" / entry["file_name"]), entry)
    expected = annotations(EXPECTED / "panoptic.json")[id]
    assert (found == categories(read_ids(EXPECTED / "panoptic" / expected["file_name"]), expected)).mean() >= 0.9995


@pytest.mark.slow
def test_panoptic_maps_and_pq(precision, tmp_path):
    metrics = LibreYOLO(STAND_IN, "panoptic", precision=precision).val(DATA / "data.yaml", save_json=True)
    assert metrics["metrics/PQ"] == pytest.approx(0.835998, abs=0.0005 if precision == "fp32" else 0.003)
    ours, agreed = annotations(tmp_path / "runs/val/panoptic.json"), []
    for id, expected in annotations(EXPECTED / "panoptic.json").items():
        found = read_ids(tmp_path / "runs/val/panoptic" / ours[id]["file_name"])
        ids = read_ids(EXPECTED / "panoptic" / expected["file_name"])
        agreed.append((categories(found, ours[id]) == categories(ids, expected)).ravel())
        if precision == "fp32":
            assert (found == ids).mean() >= 0.9995
            assert [{key: s[key] for key in ("id", "category_id")} for s in ours[id]["segments_info"]] == expected[
                "segments_info"
            ]
    assert len(agreed) == 64 and np.concatenate(agreed).mean() >= 0.998


@pytest.mark.slow
def test_semantic_maps(precision, layouts):
    if precision == "auto" and LibreYOLO("demo-panoptic").precision == "fp32":
        pytest.skip("without padding, the default precision is the exact one on this machine")
    results = LibreYOLO(layouts / "LibreEoMTs-sem.pt", precision=precision)(PHOTOS[:12])
    for result, photo in zip(results, PHOTOS[:12], strict=True):
        expected = np.asarray(Image.open(EXPECTED / "semantic" / f"{photo.stem}.png"))
        assert (result.numpy().semantic_mask.data == expected).mean() >= (0.999 if precision == "fp32" else 0.995)


def test_scoring_reproduces_panopticapi():
    truth = DATA / "annotations" / "panoptic_val.json"
    metrics, expected = score(truth, EXPECTED / "panoptic.json"), json.loads((EXPECTED / "pq.json").read_text())
    for group, suffix in (("All", ""), ("Things", "_things"), ("Stuff", "_stuff")):
        found = [metrics[f"metrics/{key}{suffix}"] for key in ("PQ", "SQ", "RQ", "categories")]
        assert found == pytest.approx([expected[group][key] for key in ("pq", "sq", "rq", "n")], abs=1e-9)
    for category in json.loads(truth.read_text())["categories"]:
        row = metrics["per_class"].get(category["name"], {})
        for key, value in expected["per_class"].get(str(category["id"]), {}).items():
            assert row.get(key.upper(), 0) == pytest.approx(value, abs=1e-9)
