"""What a graph ends in, and where it runs."""

import numpy as np
import pytest
from support import same, scene

from libreseg import LibreYOLO, UsageError

onnxruntime = pytest.importorskip("onnxruntime")
pytest.importorskip("onnxscript")

IMAGES = [scene(), scene(3, (97, 230))]


def test_a_panoptic_model_must_be_told_what_to_export(demo, demo_instance):
    with pytest.raises(NotImplementedError, match="outputs='queries'"):
        demo.export()
    with pytest.raises(NotImplementedError, match="task='semantic' or task='instance'"):
        demo.train("shapes")
    for model in (demo, demo_instance):
        with pytest.raises(UsageError, match="pass 'queries'"):
            model.export(outputs="map")


@pytest.mark.slow
def test_queries_give_each_task_its_results(demo):
    path = demo.export(outputs="queries")
    for task in ("panoptic", "instance", "semantic"):
        model = LibreYOLO("demo-panoptic", task, "cpu", "fp32")
        for found, expected in zip(LibreYOLO(path, task)(IMAGES), model(IMAGES), strict=True):
            assert (found.map == expected.map).float().mean() > 0.9995
            for row, expected_row in zip(found.summary(), expected.summary(), strict=True):
                assert row["name"] == expected_row["name"]
                assert row.get("score", 0) == pytest.approx(expected_row.get("score", 0), abs=1e-3)


@pytest.mark.slow
def test_a_graph_that_ends_in_the_class_map(demo_semantic):
    path, square = demo_semantic.export(outputs="map", imgsz=128), scene(size=(128, 128))
    (classes,) = onnxruntime.InferenceSession(path).run(["class_map"], {"pixels": np.asarray(square)[None]})
    assert classes.dtype == np.int32 and (demo_semantic(square, imgsz=128).map == classes[0]).float().mean() > 0.999
    assert (LibreYOLO(path)(square).map == classes[0]).all()
    assert (LibreYOLO(path)(IMAGES[0]).map == demo_semantic(IMAGES[0], imgsz=128).map).float().mean() > 0.99
    with pytest.raises(UsageError, match="no confidence"):
        LibreYOLO(path)(square, confidence=True)


def test_the_cuda_provider_is_taken_when_asked_for(exported, monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"])
    with pytest.raises(UsageError, match="onnxruntime-gpu"):
        LibreYOLO(exported, device="cuda")

    asked, started = [], ["CUDAExecutionProvider"]

    class Session(onnxruntime.InferenceSession):
        def __init__(self, graph, options, providers):
            asked.append(providers[0])
            super().__init__(graph, options, ["CPUExecutionProvider"])

        def get_providers(self):
            return started

    monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    assert same(LibreYOLO(exported, device=1)(scene()), LibreYOLO(exported)(scene()))
    assert asked == [("CUDAExecutionProvider", {"device_id": 1}), "CPUExecutionProvider"]
    started.clear()
    with pytest.raises(UsageError, match="could not start"):
        LibreYOLO(exported, device="cuda")
