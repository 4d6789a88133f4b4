import glob
import io
import os
import time
from pathlib import Path

import numpy as np
import pytest
from support import needs_linux, same, saved, scene, serving

from libreseg import DataError, Result, UsageError
from libreseg.sources import urls
from libreseg.sources.source import open_source


def paths(source):
    return [item.path for item in open_source(source).items]


def test_a_folder_is_recursive_and_sorted_and_passes_over_the_rest():
    for name in ("in/b.PNG", "in/a/z.jpg", "in/.cache/x.jpg", "in/._b.PNG", "elsewhere/c.jpg"):
        saved(Path(name), scene())
    Path("in/notes.txt").touch()
    os.symlink(os.path.abspath("elsewhere"), "in/linked")
    os.symlink(os.path.abspath("in"), "in/a/loop")
    assert paths("in") == ["in/a/z.jpg", "in/b.PNG", "in/linked/c.jpg"]


def test_a_path_that_exists_is_taken_literally():
    path = str(saved(Path("shots[1]/café.JPG"), scene()))
    assert paths(path) == paths("shots[1]") == paths("shots[1]/*.jpg") == paths("**/*.jpg") == [path]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_text_file_as_people_write_it(folder, encoding):
    lines = ["# mine", "00.jpg ", "", '"photos\\01.jpg"', str(folder / "02.jpg")]
    (folder / "list.txt").write_text("\r\n".join(lines), encoding)
    assert [Path(path).resolve() for path in paths(folder / "list.txt")] == sorted(folder.glob("*.jpg"))[:3]


def test_one_image_is_a_result_and_several_are_a_list(demo, folder):
    array, opened = np.asarray(scene()), io.BytesIO((folder / "00.jpg").read_bytes())
    assert all(isinstance(demo(one), Result) for one in (folder / "00.jpg", scene(), array, array[None], opened))
    assert [len(demo(many)) for many in ([], [array], np.stack([array] * 3), "photos/00*")] == [0, 1, 3, 1]
    assert isinstance(demo("photos/00*"), list)


def test_an_iterator_may_reuse_its_buffer(demo):
    def frames():
        buffer = np.empty((120, 160, 3), np.uint8)
        for seed in range(7):
            buffer[:] = scene(seed)
            yield buffer

    results = demo(frames(), color_format="rgb", vid_stride=2)
    assert [result.frame_idx for result in results] == [0, 2, 4, 6]
    assert all(same(result, demo(scene(result.frame_idx))) for result in results)


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("gone.jpg", DataError),
        ("*.jpg", DataError),
        (".", DataError),
        (None, UsageError),
        ("", UsageError),
        ([[1, 2]], UsageError),
    ],
)
def test_what_is_no_source(source, error):
    with pytest.raises(error):
        open_source(source)


def test_only_web_addresses_are_fetched(demo, folder, capsys):
    Path("list.txt").write_text((folder / "00.jpg").as_uri())
    assert demo("list.txt") == [] and "only http" in capsys.readouterr().err


def test_urls(demo, folder, monkeypatch):
    photo, logins = (folder / "00.jpg").read_bytes(), []

    def answer(request):
        logins.append(request.headers["Authorization"])
        time.sleep(0.6 * (request.path == "/slow"))
        return {
            "/gone": (404, {}, b""),
            "/cut": (200, {"Content-Length": len(photo)}, photo[:99]),
            "/declared": (200, {"Content-Length": 10**12}, b""),
            "/endless": (200, {"Content-Length": None}, photo * 99),
        }.get(request.path, (200, {}, photo))

    monkeypatch.setattr(urls, "SILENCE_SECONDS", 0.3)
    monkeypatch.setattr(urls, "MAX_BYTES", 10 * len(photo))
    with serving(answer) as address:
        private = address.replace("//", "//me:secret@")
        result = demo(f"{private}/my café/..%2F..%2Fa.jpg?size=1", save=True, save_json=True)
        assert same(result, demo(photo)) and logins == ["Basic bWU6c2VjcmV0"]
        assert result.saved_path.parent == Path("runs/predict")
        assert not any(b"secret" in path.read_bytes() for path in Path("runs").rglob("*") if path.is_file())
        for name, message in {
            "gone": "404",
            "cut": "cut",
            "slow": "timed out",
            "declared": "limit",
            "endless": "limit",
        }.items():
            with pytest.raises(DataError, match=message) as caught:
                demo(f"{private}/{name}")
            assert "secret" not in str(caught.value)


@pytest.mark.parametrize("pattern", ["**/*.jpg", "**", "*/*/*.jpg"])
def test_a_glob_passes_over_earlier_outputs(demo, pattern):
    for name in ("a/b/1.jpg", "a/c/2.jpg", "a/.hidden/3.jpg"):
        saved(Path(name), scene())
    assert [len(demo(pattern, save=True)) for _ in range(3)] == [2, 2, 2]
    assert len(demo("runs/predict2/**/*.jpg")) == 2 and len(demo("runs/predict*/b/*.jpg")) == 3


def test_folders_that_all_link_to_each_other_are_searched_once():
    for number in range(14):
        saved(Path(f"in/{number}/a.jpg"), scene(size=(8, 8)))
        for other in range(14):
            os.symlink(f"../{other}", f"in/{number}/to{other}")
    os.symlink("itself", "in/itself")
    for source in ("in", "in/**/*.jpg", "in/**/**/a.jpg"):
        assert len({os.path.realpath(path) for path in paths(source)}) == len(paths(source)) == 14


@pytest.mark.parametrize("pattern", ["**/*.jpg", "*/*.jpg", "a/**/b/*.jpg", "?/[bc]/*", "a/**", "**/.*/*.jpg"])
def test_a_glob_matches_what_pythons_does(pattern):
    for name in ("x.jpg", "a/y.jpg", "a/b/z.jpg", "a/c/b/w.jpg", "d/b/v.jpg", "d/.e/u.jpg", "d/.t.jpg"):
        saved(Path(name), scene(size=(8, 8)))
    assert sorted(paths(pattern)) == sorted(filter(os.path.isfile, glob.glob(pattern, recursive=True)))


@needs_linux
@pytest.mark.parametrize("name", ["x.jpg", "x.mp4", "x.txt"])
def test_a_pipe_is_refused_and_not_waited_for(demo, name):
    os.mkfifo(name)
    with pytest.raises(DataError, match="not a regular file"):
        demo(name)
