import json
import math

import numpy as np
import pytest
import torch

from libreseg import DataError, UsageError, to_json
from libreseg.formats.coco import encode_ids
from libreseg.metrics import PanopticQuality


def listed(categories, crowds=()):
    return [{"id": id, "category_id": at, "iscrowd": int(id in crowds)} for id, at in categories.items()]


def scored(prediction, predicted, truth, true, crowds=(), classes=2):
    quality = PanopticQuality(classes, things=[0])
    quality.update(torch.tensor([prediction]), listed(predicted), np.array([truth]), listed(true, crowds))
    return quality.compute()


def test_every_crowd_region_counts():
    truth = [1] * 4 + [2] * 4 + [3] * 4 + [0] * 4
    metrics = scored(
        np.repeat([1, 2, 3, 4], 4).tolist(), dict.fromkeys(range(1, 5), 0), truth, dict.fromkeys((1, 2, 3), 0), (2, 3)
    )
    assert metrics["metrics/PQ"] == 1 and math.isnan(metrics["metrics/PQ_stuff"])
    assert json.loads(to_json(metrics))["metrics/PQ_stuff"] is None


def test_an_iou_of_exactly_half_is_no_match():
    assert scored([1, 0], {1: 0}, [1, 1], {1: 0})["per_class"][0] == {
        "PQ": 0,
        "SQ": 0,
        "RQ": 0,
        "TP": 0,
        "FP": 1,
        "FN": 1,
        "isthing": True,
    }


def test_void_is_left_out_and_empty_segments_do_not_count():
    metrics = scored([1, 1, 1, 1, 0], {1: 0, 7: 1}, [5, 5, 0, 0, 5], {5: 0, 9: 1})
    assert (metrics["metrics/PQ"], metrics["metrics/categories"]) == (pytest.approx(2 / 3), 1)


def test_faults():
    with pytest.raises(DataError, match="segment 2"):
        scored([1, 2], {1: 0}, [1, 1], {1: 0})
    with pytest.raises(DataError, match="category_id 5"):
        scored([1], {1: 5}, [1], {1: 0})
    with pytest.raises(DataError, match="shape"):
        scored([1], {1: 0}, [1, 1], {1: 0})
    with pytest.raises(UsageError):
        PanopticQuality(2).merge(PanopticQuality(3))


def test_two_thousand_segments():
    ids = np.arange(1, 2001).reshape(40, 50).repeat(12, 0).repeat(12, 1) * 8000
    segments, quality = listed({int(id): int(id) % 7 for id in np.unique(ids)}), PanopticQuality(7)
    quality.update(np.roll(ids, 1, 1), segments, ids, segments)
    assert quality.compute()["metrics/PQ"] == pytest.approx(11 / 13)


@pytest.mark.parametrize("seed", range(12))
def test_random_maps_agree_with_hotcoco(seed, tmp_path):
    hotcoco = pytest.importorskip("hotcoco.panoptic")
    chance, halves, sides = (
        np.random.default_rng(seed),
        [PanopticQuality(4, (0, 1)) for _ in range(2)],
        {"true": [], "pred": []},
    )
    for image in range(6):
        cells = chance.integers(0, 8, (4, 5))
        truth = cells.repeat(6, 0).repeat(6, 1)
        guess = np.where(chance.random(cells.shape) < 0.25, chance.integers(0, 10, cells.shape), cells)
        prediction = np.roll(guess.repeat(6, 0).repeat(6, 1), chance.integers(0, 3), 1)
        classes = chance.integers(0, 4, 10).tolist()
        true = listed({id: classes[id] for id in np.unique(truth).tolist() if id}, crowds=[int(chance.integers(1, 8))])
        predicted = listed(
            {id: (classes[id] + int(chance.random() < 0.2)) % 4 for id in np.unique(prediction).tolist() if id}
        )
        halves[image % 2].update(prediction, predicted, truth, true)
        for side, ids, segments in (("true", truth, true), ("pred", prediction, predicted)):
            (tmp_path / side).mkdir(exist_ok=True)
            (tmp_path / side / f"{image}.png").write_bytes(encode_ids(ids))
            info = [segment | {"area": int((ids == segment["id"]).sum())} for segment in segments]
            sides[side].append({"image_id": image, "file_name": f"{image}.png", "segments_info": info})
    categories = [{"id": at, "name": str(at), "isthing": int(at < 2)} for at in range(4)]
    images = [{"id": image, "file_name": f"{image}.jpg", "height": 24, "width": 30} for image in range(6)]
    for side, annotations in sides.items():
        (tmp_path / f"{side}.json").write_text(
            json.dumps({"images": images, "annotations": annotations, "categories": categories})
        )
    expected, metrics = hotcoco.pq_compute("true.json", "pred.json"), halves[0].merge(halves[1]).compute()
    for group, suffix in (("All", ""), ("Things", "_things"), ("Stuff", "_stuff")):
        for key in ("PQ", "SQ", "RQ"):
            assert metrics[f"metrics/{key}{suffix}"] == pytest.approx(expected[group][key.lower()], abs=1e-12)
