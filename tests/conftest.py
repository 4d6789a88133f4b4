import subprocess
import sys

import pytest
import torch
from support import SHARED, scene

from libreseg import LibreYOLO
from libreseg.data import shapes


@pytest.fixture(autouse=True)
def scratch(tmp_path, tmp_path_factory, monkeypatch):
    """Each test runs in an empty folder, and writes nothing in the user's cache."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def demo():
    return LibreYOLO("demo-panoptic", device="cpu", precision="fp32")


@pytest.fixture(scope="session")
def demo_semantic():
    return LibreYOLO("demo-panoptic", "semantic", "cpu", "fp32")


@pytest.fixture
def dataset(tmp_path):
    """A copy of `shapes` that a test may damage."""
    shapes.write(tmp_path / "set")
    return tmp_path / "set"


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
