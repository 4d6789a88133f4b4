"""Long lists of results, and streams of large photos, take little memory."""

import gc
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from support import PEAK_MB, all_same, needs_linux, python, saved, scene, write_clip

from libreseg import DataError, prediction


@pytest.fixture
def light(monkeypatch):
    return lambda: monkeypatch.setattr(prediction, "LIST_BYTES", 0)


@pytest.mark.parametrize("model", ["demo", "demo_semantic"])
@pytest.mark.parametrize("kind", ["folder", "video", "bytes"])
def test_light_results_are_the_same_results(model, kind, folder, light, request, monkeypatch):
    model, source = request.getfixturevalue(model), "photos"
    if kind == "video":
        source = write_clip(Path("clip.mp4"), [scene(seed) for seed in range(12)])
    elif kind == "bytes":
        source = [path.read_bytes() for path in folder.iterdir()]
    expected = model(source)
    light()
    results = model(source)
    monkeypatch.chdir(folder)
    assert all_same(results, expected) and results[0].map.data.dtype == torch.int32
    assert len(pickle.dumps(results[3])) < len(pickle.dumps(expected[3])) / 8
    for index in (5, 6, 11, 2, 2):
        assert (pickle.loads(pickle.dumps(results[index])).plot() == expected[index].plot()).all()
        assert (results[index].plot() == expected[index].plot()).all()


def test_edits_to_a_packed_map_are_kept(demo, folder, light):
    light()
    found = demo(folder)[0].panoptic
    found.data[:10] = 7
    row = found.data.numpy()[20]
    gc.collect()
    row[:] = 8
    assert (found.data[20] == 8).all()
    del row
    assert (found.data[:10] == 7).all() and (found.data[20] == 8).all() and (found.data[30] < 7).all()


def test_a_picture_that_has_changed_is_not_drawn_on(demo, folder, light):
    light()
    results = demo(folder)
    scene(99).save(folder / "00.jpg")
    with pytest.raises(DataError, match=r"00\.jpg has changed"):
        results[0].plot()
    assert results[0].summary() and results[1].plot().any()


def test_a_short_list_keeps_its_pictures(demo, folder):
    results = demo(folder)
    shutil.rmtree(folder)
    assert np.asarray(results[0].image).shape == results[0].plot().shape


@needs_linux
@pytest.mark.slow
def test_sixty_large_photos_take_the_memory_of_a_few():
    path = saved(Path("a.jpg"), scene().resize((4000, 3000)))
    code = """
import sys, libreseg
model = libreseg.LibreYOLO("demo-panoptic", device="cpu")
model([sys.argv[1]] * 8)
before = peak_mb()
results = model([sys.argv[1]] * 60)
assert all(result.panoptic.data.any() for result in results)
print(peak_mb() - before)
"""
    assert int(python(PEAK_MB + code, path).stdout) < 300


@needs_linux
@pytest.mark.slow
@pytest.mark.parametrize("save", [False, True])
def test_five_photos_of_200_megapixels_stream_in_the_memory_of_two(save):
    path = saved(Path("a.jpg"), scene().resize((16320, 12240), 0))
    code = f"""
import resource, sys, libreseg
model = libreseg.LibreYOLO("demo-panoptic", device="cpu")
resource.setrlimit(resource.RLIMIT_DATA, (5_500_000_000,) * 2)
print(sum(1 for result in model([sys.argv[1]] * 5, stream=True, save={save})), peak_mb())
"""
    count, peak = map(int, python(PEAK_MB + code, path).stdout.split())
    assert count == 5 and peak < 5000
