"""Install the oldest release that pyproject.toml allows of each requirement, and run the quick tests.

    python scripts/test_oldest.py [PYTEST ARGUMENTS]

It needs the oldest Python that the project allows, and several gigabytes for torch.
"""

import subprocess
import sys
import tempfile
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).parents[1]
FREE = ("dev", "sensenova")
"""The extras that are left out: tools, and a package that is held to one release anyway."""


def oldest_requirements() -> list[str]:
    """Every `name>=version` that users install, as `name==version`."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = [line for name, lines in project["optional-dependencies"].items() if name not in FREE for line in lines]
    requirements = project["dependencies"] + extras
    if unbounded := [line for line in requirements if ">=" not in line]:
        sys.exit(f"These have no minimum version: {', '.join(unbounded)}")
    return [line.replace(">=", "==") for line in requirements]


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        builder = venv.EnvBuilder(with_pip=True)
        builder.create(folder)
        python = builder.ensure_directories(folder).env_exe
        install = [python, "-m", "pip", "install", "--quiet", "--only-binary=:all:", "-e", ".[dev]"]
        subprocess.run([*install, *oldest_requirements()], cwd=ROOT, check=True)
        return subprocess.run([python, "-m", "pytest", *sys.argv[1:]], cwd=ROOT).returncode


if __name__ == "__main__":
    sys.exit(main())
