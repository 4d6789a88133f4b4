"""Known answers of the published weights. These run wherever the Hub serves them."""

import os

import numpy as np
import pytest
import torch
from PIL import Image

from libreseg import SAMPLE_IMAGE, LibreYOLO, ModelError

pytestmark = pytest.mark.network

TWO_CATS = "http://images.cocodataset.org/val2017/000000039769.jpg"


def published(name):
    try:
        return LibreYOLO(name, precision="fp32")
    except ModelError as error:
        if not str(error).startswith("Cannot download"):
            raise
        pytest.skip(f"the Hub does not serve {name} here")


def test_small_on_the_sample_image():
    found = published("LibreEoMTs-panoptic")(SAMPLE_IMAGE).panoptic
    assert sorted(segment["category_id"] for segment in found.segments_info) == [41, 44, 60, 121, 122]
    assert int((found.data == 0).sum()) == pytest.approx(493, abs=120)  # 0.05% of its pixels


@pytest.mark.parametrize("name", ["LibreEoMTs-panoptic", "LibreEoMT3s-panoptic"])
def test_the_default_precision_keeps_the_exact_map(name):
    exact, default = (model(SAMPLE_IMAGE).class_map() for model in (published(name), LibreYOLO(name)))
    assert (default == exact).float().mean() >= 0.995


def test_large_on_two_cats():
    result = published("LibreEoMTl-panoptic")(TWO_CATS)
    names, scores = zip(*sorted((row["name"], row["score"]) for row in result.summary()), strict=True)
    assert names == ("cat", "cat", "couch", "remote", "remote")
    assert scores == pytest.approx((0.998688, 0.99935, 0.954325, 0.99711, 0.997285), abs=1e-3)


def test_instances_on_two_cats():
    result = published("LibreEoMTl-instance")(TWO_CATS, conf=0.8)
    names, scores = zip(*sorted((row["name"], row["score"]) for row in result.summary()), strict=True)
    assert names == ("cat", "cat", "couch", "couch", "remote", "remote")
    assert scores == pytest.approx((0.972689, 0.976252, 0.821225, 0.871247, 0.972960, 0.981109), abs=1e-3)


def test_dinov3_on_two_cats():
    model = published("LibreEoMT3l-panoptic")
    window = Image.new("RGB", (640, 640))
    window.paste(model(TWO_CATS).image)  # which is 640 x 480
    class_logits, _ = model._checkpoint.network()(torch.from_numpy(np.array(window))[None])
    assert class_logits[0, 0, :3].tolist() == pytest.approx([-0.3180, -5.6188, -0.7154], abs=1e-3)


@pytest.mark.skipif("LIBRESEG_COCO" not in os.environ, reason="set LIBRESEG_COCO to a dataset YAML of COCO val2017")
def test_small_on_coco():
    metrics = published("LibreEoMTs-panoptic").val(os.environ["LIBRESEG_COCO"])
    found = [metrics[f"metrics/{key}"] for key in ("PQ", "SQ", "RQ")]
    assert found == pytest.approx([0.46736, 0.81533, 0.56336], abs=5e-4)
