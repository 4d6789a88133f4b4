import shutil
import subprocess
import sys
import zipfile

import pytest
from support import ROOT, python


def test_the_wheel_is_whole_and_claims_only_its_own_names(tmp_path):
    pytest.importorskip("setuptools", "77")
    for name in ("libreseg", "models", "cli", "pyproject.toml", "README.md", "LICENSE"):
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, tmp_path / "source" / name)
    build = "from setuptools import build_meta; build_meta.build_wheel('../dist')"
    subprocess.run([sys.executable, "-c", build], cwd=tmp_path / "source", check=True, capture_output=True)
    zipfile.ZipFile(next((tmp_path / "dist").iterdir())).extractall(site := tmp_path / "site")
    assert {path.name for path in site.glob("*[!o]")} == {"libreseg", "libreseg_cli", "libreseg_models"}
    assert len(list(site.glob("libreseg/**/*.py"))) == len(list(ROOT.glob("libreseg/**/*.py")))
    assert (site / "libreseg/assets/demo-panoptic.safetensors").stat().st_size < 2_000_000
    code = "from libreseg_cli.main import main; main()"
    assert python(code, "predict", "model=demo-panoptic", env={"PYTHONPATH": str(site)}).stdout.startswith(str(site))
