import re
import subprocess
import sys
from contextlib import contextmanager

import pytest

from libreseg import LibreYOLO

NAMES = ["sky", "ground", "circle", "<img src=x onerror=alert(1)>", "tri, angle"]


@contextmanager
def running(*options):
    """The command's own server, on a free port of loopback. Yields its address."""
    for module in ("fastapi", "uvicorn", "python_multipart"):
        pytest.importorskip(module)
    command = [sys.executable, "-m", "libreseg_cli", "serve", "port=0", "precision=fp32", "device=cpu", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield next(match[0] for line in process.stderr if (match := re.search(r"http://\S+", line)))
        finally:
            process.terminate()


@pytest.fixture(scope="session")
def served_model():
    return LibreYOLO("demo-panoptic", device="cpu", precision="fp32", names=NAMES)


@pytest.fixture(scope="session")
def server():
    names = ",".join(f'"{name}"' for name in NAMES)
    with running("model=demo-panoptic", f"names={names}", "max_mb=2", "max_megapixels=4", "max_queue=8") as address:
        yield address


@pytest.fixture(scope="session")
def server_with_token():
    with running("model=demo-panoptic", "task=semantic", "token=sesame") as address:
        yield address
