import shutil
import subprocess
import sys

import huggingface_hub.constants
import pytest
import torch
from support import QUICK, SHARED, resaved, scene

from libreseg import LibreYOLO
from libreseg.data import shapes


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    """Nothing is written in the user's cache, apart from the downloads of the network tests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", huggingface_hub.constants.HF_HOME)
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
        yield


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch, request):
    """Each test runs in an empty folder, and only one marked `network` can reach the Hub."""
    if not request.node.get_closest_marker("network"):
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def demo():
    return LibreYOLO("demo-panoptic", device="cpu", precision="fp32")


@pytest.fixture(scope="session")
def demo_semantic():
    return LibreYOLO("demo-panoptic", "semantic", "cpu", "fp32")


@pytest.fixture(scope="session")
def demo_instance():
    return LibreYOLO("demo-panoptic", "instance", "cpu", "fp32")


@pytest.fixture
def with_patch_queries(demo_semantic):
    """A model with no free queries to keep."""
    config = demo_semantic._checkpoint.config | {"query_per_class": True}
    return LibreYOLO(resaved(demo_semantic, "a.safetensors", config=config), "instance", "cpu", "fp32")


@pytest.fixture(scope="session")
def trained_run(tmp_path_factory):
    """The outcome of a short U-Net run on `shapes`. Copy its folder before changing anything."""
    model = LibreYOLO("LibreUNetn-semantic", device="cpu", precision="fp32")
    return model.train("shapes", project=tmp_path_factory.mktemp("trained"), **QUICK)


@pytest.fixture(scope="session")
def exported(demo_semantic, tmp_path_factory):
    """The demo model as an ONNX file with a side of 128."""
    pytest.importorskip("onnxscript")
    return demo_semantic.export(imgsz=128, path=tmp_path_factory.mktemp("exported") / "a.onnx")


@pytest.fixture
def dataset(tmp_path):
    """A copy of `shapes` that a test may damage."""
    return shutil.copytree(shapes.dataset().parent, tmp_path / "set")


@pytest.fixture
def folder(tmp_path):
    """Twelve scenes as JPEG files."""
    (tmp_path / "photos").mkdir()
    for seed in range(12):
        scene(seed).save(tmp_path / "photos" / f"{seed:02d}.jpg")
    return tmp_path / "photos"


@pytest.fixture(scope="session")
def layouts(tmp_path_factory):
    """The stand-in checkpoint in the three published layouts."""
    out = tmp_path_factory.mktemp("layouts")
    subprocess.run([sys.executable, SHARED / "tools" / "write_layouts.py", out], check=True)
    return out
