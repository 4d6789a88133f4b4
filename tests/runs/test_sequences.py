"""Any sequence of runs, kills and edits ends in a clean run's outputs, with every foreign file untouched."""

import os
import random
import shutil
from contextlib import suppress
from pathlib import Path

import pytest
from support import files_in, saved, scene

from libreseg.runs import journal

OUT = Path("runs/predict")
SAVING = {"save": True, "save_masks": True, "save_json": True, "imgsz": 64, "verbose": False}
NAMES = ["1.jpg", "1.png", "2.jpg", "A.png", "sub/1.jpg", "sub/deep/7.jpg", "image0.jpg"]


class Killed(BaseException):
    pass


class World:
    def __init__(self, model, seed):
        self.model, self.chance, self.foreign, self.conf = model, random.Random(seed), {}, None
        saved(Path("photos/kept.jpg"), scene(seed, (64, 48)))
        for _ in range(3):
            self.write_source()
        OUT.mkdir(parents=True)

    def predict(self, **how):
        self.model("photos", conf=self.conf, **SAVING, **how)

    def rerun(self):
        self.predict(exist_ok=True)

    def resume(self):
        self.predict(exist_ok=True, resume=True)

    def kill(self):
        """The folder is left as it was at a random change to the disk, which no clean-up code gets to see."""
        countdown = iter(range(self.chance.randrange(30)))

        def mortal(function):
            def call(*arguments, **options):
                if next(countdown, None) is None and not Path("frozen").exists():
                    shutil.copytree(OUT, "frozen")
                    raise Killed
                return function(*arguments, **options)

            return call

        with pytest.MonkeyPatch.context() as patch, suppress(Killed):
            for owner, name in ((os, "replace"), (os, "unlink"), (journal.Journal, "_append")):
                patch.setattr(owner, name, mortal(getattr(owner, name)))
            self.chance.choice([self.rerun, self.resume])()
        if Path("frozen").exists():
            shutil.rmtree(OUT)
            os.rename("frozen", OUT)
            with open(OUT / journal.JOURNAL, "a") as file:
                file.write(self.chance.choice(["", '{"group": "item:1", "fa']))

    def change_settings(self):
        self.conf = self.chance.choice([None, 0.3, 0.99])

    def write_source(self):
        saved(Path("photos", self.chance.choice(NAMES)), scene(self.chance.randrange(999), (64, 48)))

    def delete_source(self):
        Path("photos", self.chance.choice(NAMES)).unlink(missing_ok=True)

    def rename_source(self):
        old, new = (Path("photos", name) for name in self.chance.sample(NAMES, 2))
        if old.exists():
            new.parent.mkdir(parents=True, exist_ok=True)
            old.replace(new)

    def damage_output(self):
        if own := sorted(files_in(OUT).keys() - self.foreign.keys()):
            path = OUT / self.chance.choice(own)
            if self.chance.random() < 0.5:
                path.unlink()
            else:
                os.truncate(path, 0 if path.suffix == ".json" else max(0, path.stat().st_size - 60))

    def add_foreign_file(self):
        name = self.chance.choice(["notes.txt", "masks/mine.png", "sub/deep/mine.jpg", "panoptic/1.txt"])
        self.foreign[name] = self.chance.randbytes(9)
        (OUT / name).parent.mkdir(parents=True, exist_ok=True)
        (OUT / name).write_bytes(self.foreign[name])


@pytest.mark.parametrize("seed", [*range(20), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(20, 100))])
def test_any_sequence_ends_in_a_clean_runs_outputs(demo, seed):
    world = World(demo, seed)
    runs = [world.rerun, world.resume, world.kill, world.kill]
    edits = [world.write_source, world.delete_source, world.rename_source, world.damage_output]
    for step in world.chance.choices([*runs, *edits, world.add_foreign_file, world.change_settings], k=14):
        step()
    world.chance.choice([world.rerun, world.resume])()
    world.predict(name="clean")
    assert files_in(OUT) == files_in("runs/clean") | world.foreign
    assert not list(OUT.rglob("*partial"))
