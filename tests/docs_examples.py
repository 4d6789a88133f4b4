"""Runs a page's Python blocks and `libreseg` lines, in order, on small local files under the names that it uses."""

import re
import shlex
import shutil
from pathlib import Path

from libreseg_cli.main import run
from support import saved, scene, write_clip

from libreseg import LibreYOLO, model
from libreseg.data import shapes


def run_page(page, monkeypatch):
    """Returns the number of examples."""
    shapes.write(Path())
    shutil.copy("data.yaml", "my-dataset.yaml")
    shutil.copytree("images/val", "photos")
    write_clip(Path("clip.mp4"), [scene()] * 4)
    saved(Path("photo.jpg"), scene())
    saved(Path("sunset.jpg"), scene(1))
    for name in ("LibreEoMTs-panoptic.pt", "LibreEoMTl-semantic.pt", "LibreEoMTs-semantic"):  # a local file wins
        task = "panoptic" if "panoptic" in name else "semantic"
        LibreYOLO("demo-panoptic", task, names=["sky", "ground", "person", "car", "triangle"]).save(name)
    overrides_among = model.overrides_among
    monkeypatch.setattr(model, "overrides_among", lambda *arguments: overrides_among(*arguments) | {"epochs": 1})

    count, variables = 0, {}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        if language == "python":
            exec(compile(code, page.name, "exec"), variables)
            count += 1
        for line in re.findall(r"(?:^|&& )libreseg (.*)", code, re.MULTILINE) if language == "sh" else ():
            assert run(shlex.split(line, comments=True)) == 0, line
            count += 1
    return count
