"""A real two-node Ray cluster on loopback."""

import os
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest
from docs_examples import run_page
from support import ROOT, scene, serving

from libreseg import DataError, UsageError, cluster

ray = pytest.importorskip("ray")
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    """Even with reporting off, Ray's head asks cloud metadata services where it is, unless it finds a cluster config,
    and tells its makers that reporting is off. So it gets an empty config, and a listener of ours."""
    from ray.cluster_utils import Cluster

    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    with pytest.MonkeyPatch.context() as patch, serving(lambda _: (200, {}, b"")) as listener:
        settings = {"HOME": home, "RAY_USAGE_STATS_ENABLED": 0, "RAY_USAGE_STATS_REPORT_URL": listener}
        for key, value in (settings | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": 0}).items():
            patch.setenv(key, str(value))
        patch.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)  # every address is then loopback
        nodes = Cluster()
        try:
            for _ in range(2):
                nodes.add_node(num_cpus=1, num_gpus=0, object_store_memory=2**27, include_dashboard=False)
            yield nodes.address
        finally:
            ray.shutdown()
            nodes.shutdown()


@pytest.mark.parametrize("model", ["demo", "demo_semantic"])
def test_val_equals_a_single_process(address, model, request):
    model = request.getfixturevalue(model)
    found, expected = model.val("shapes", ray=address), model.val("shapes")
    assert len(ray.nodes()) == 2
    for name, row in expected["per_class"].items():
        assert found["per_class"][name] == pytest.approx(row, abs=1e-4)


def test_nothing_is_lost_or_counted_twice_when_a_worker_is_killed(address, demo, tmp_path, monkeypatch):
    score_chunk, marker = cluster._score_chunk, tmp_path / "killed"

    def fatal(validation, encode, segmenter, indices):
        scores = score_chunk(validation, encode, segmenter, indices)
        if 35 in indices and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return scores

    monkeypatch.setattr(cluster, "_score_chunk", fatal)
    found, expected = (demo.val("shapes", split="train", save_json=True, ray=where) for where in (address, False))
    assert marker.exists() and len(list(Path("runs/val/panoptic").glob("[!.]*"))) == 64
    for name, row in expected["per_class"].items():
        assert found["per_class"][name] == pytest.approx(row, abs=1e-4)


def test_predict_keeps_order_reports_damage_and_resumes(address, demo, folder):
    whole = (folder / "05.jpg").read_bytes()
    (folder / "05.jpg").write_bytes(whole[:999])
    errors = []
    found, expected = (
        demo("photos", save=True, save_json=True, ray=r, on_error=errors.append) for r in (address, False)
    )
    assert [type(error) for error in errors] == [DataError] * 2
    assert [(r.path, r.panoptic.segment_ids) for r in found] == [(r.path, r.panoptic.segment_ids) for r in expected]
    assert found[3].plot().shape == (120, 160, 3) and found[3].saved_path.is_file()
    (folder / "05.jpg").write_bytes(whole)
    assert [Path(r.path).name for r in demo("photos", save=True, save_json=True, ray=True, resume=True)] == ["05.jpg"]


def test_a_cluster_that_we_start_has_nowhere_to_report_to(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    cluster.Cluster(True, None)._connect(SimpleNamespace(is_initialized=lambda: False, init=lambda *_, **__: None))
    assert os.environ == {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "off"}


def test_arrays_cannot_be_shared(demo):
    with pytest.raises(UsageError, match="every node"):
        demo([scene()], ray=True)


def test_a_gpu_each_where_there_are_any():
    assert cluster.plan_actors([{"CPU": 8, "GPU": 2}, {"CPU": 4}], True) == (2, {"num_gpus": 1, "num_cpus": 1})
    assert cluster.plan_actors([{"CPU": 8, "GPU": 2}, {"CPU": 4}], False) == (3, {"num_cpus": 4})
    assert cluster.plan_actors([{"CPU": 16}, {"CPU": 4}, {}], True) == (5, {"num_cpus": 4})


def test_the_docs_examples(address, monkeypatch):
    if not ray.is_initialized():
        ray.init(address)
    assert run_page(ROOT / "docs" / "cluster.md", monkeypatch) == 2
