from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import needs_cuda, scene

from libreseg import LibreYOLO
from libreseg.tasks.panoptic import assignment

pytestmark = needs_cuda
SIZES = [(160, 120), (90, 140), (333, 250), (64, 64), (700, 30)]
IMAGES = [scene(seed, SIZES[seed % 5]) for seed in range(45)]


def agreement(found, expected):
    same = [
        (a.class_map().data.cpu() == b.class_map().data).float().mean() for a, b in zip(found, expected, strict=True)
    ]
    return float(sum(same) / len(same))


@pytest.mark.parametrize("task", ["panoptic", "semantic", "instance"])
@pytest.mark.parametrize(("precision", "least"), [("fp32", 0.9999), ("auto", 0.998)])
def test_eager_and_replayed_passes_equal_the_cpu(task, precision, least):
    model, expected = (
        LibreYOLO("demo-panoptic", task, precision=precision),
        LibreYOLO("demo-panoptic", task, "cpu", "fp32")(IMAGES),
    )
    for _ in range(3):
        found = model(IMAGES, batch=8)
        assert agreement(found, expected) > least
    assert found[0].map.data.is_cuda and model._runtime._recordings


def test_boxes_and_areas_of_grouped_and_tiled_images(demo, monkeypatch):
    model = LibreYOLO("demo-panoptic", precision="fp32")
    monkeypatch.setattr(assignment, "_GPU_VALUES", 2**18)
    for found, expected in zip(model(IMAGES[:10]), demo(IMAGES[:10]), strict=True):
        for one, other in zip(found.panoptic.segments_info, expected.panoptic.segments_info, strict=True):
            assert one["area"] == int(found.panoptic.segment_mask(one["id"]).sum())
            assert one["bbox"] == pytest.approx(other["bbox"], abs=1)


def test_threads_may_record_and_replay_at_once(demo):
    models, expected = [LibreYOLO("demo-panoptic") for _ in range(2)], demo(IMAGES)
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(lambda n: models[n % 2](IMAGES, batch=2 + n // 2), range(12)):
            assert agreement(found, expected) > 0.998


def test_compiled(demo, monkeypatch):
    compiled, compile = [], torch.compile
    monkeypatch.setattr(torch, "compile", lambda part, **options: compiled.append(part) or compile(part, **options))
    model = LibreYOLO("demo-panoptic", compile=True)
    assert agreement(model(IMAGES, batch=8), demo(IMAGES)) > 0.998
    assert {type(part.__self__).__name__ for part in compiled} == {"Block", "Upscale"} and model._runtime._recordings


def test_val_and_saving(demo):
    model = LibreYOLO("demo-panoptic")
    assert model.val("shapes", plots=True, save_json=True)["fitness"] == pytest.approx(
        demo.val("shapes")["fitness"], abs=0.003
    )
    assert model(IMAGES[:3], save=True, save_masks=True, save_json=True)[2].saved_path.is_file()


def test_training_in_mixed_precision():
    model = LibreYOLO("LibreUNetn-semantic")
    best = model.train("shapes", epochs=12)["fitness"]
    assert best > 0.8 and model.val("shapes")["fitness"] == pytest.approx(best, abs=1e-3)
