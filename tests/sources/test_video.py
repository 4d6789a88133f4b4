import socket
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from PIL import ImageChops
from support import SHARED, needs_shared, scene, serving, write_clip

from libreseg import DataError
from libreseg.formats import video

av = pytest.importorskip("av")


def drifting(count, size=(160, 120)):
    return [ImageChops.offset(scene(size=size), step, 0) for step in range(count)]


def played(path):
    with av.open(str(path)) as container:
        stream = container.streams.video[0]
        frames = [np.asarray(frame.to_image()) for frame in container.decode(stream)]
        return frames, float(stream.duration * stream.time_base), (stream.codec_context.name, stream.pix_fmt)


@pytest.mark.parametrize(("rate", "stride"), [(25, 1), (25, 4), (Fraction(105611, 500), 1), (Fraction(30000, 1001), 3)])
def test_a_saved_video_has_the_same_length_and_plays_in_browsers(demo, rate, stride):
    results = demo(write_clip(Path("clip.mp4"), drifting(10, (161, 121)), rate), save=True, vid_stride=stride)
    assert [result.frame_idx for result in results] == list(range(0, 10, stride))
    frames, seconds, coding = played(results[0].saved_path)
    assert (len(frames), coding) == (len(results), ("h264", "yuv420p")) and seconds == pytest.approx(
        10 / rate, abs=2e-3
    )
    assert abs(frames[-1][:121, :161].astype(int) - results[-1].plot()[..., ::-1]).mean() < 7
    content = results[0].saved_path.read_bytes()
    assert content.index(b"moov") < content.index(b"mdat")


@needs_shared
def test_a_rotated_phone_clip_is_upright(demo):
    path = SHARED / "data/formats/video/iphone_rotated.mov"
    results = demo(path, save=True, vid_stride=5)
    _, theirs = pytest.importorskip("cv2").VideoCapture(str(path)).read()
    assert abs(np.asarray(results[0].image).astype(int) - theirs[..., ::-1]).mean() < 4
    frames, seconds, _ = played(results[0].saved_path)
    assert frames[0].shape == theirs.shape and seconds == pytest.approx(played(path)[1], abs=0.01)


def test_stopping_early_leaves_a_playable_file_that_resume_does_again(demo):
    clip = write_clip(Path("clip.mkv"), drifting(20))
    stream = demo(clip, save=True, stream=True)
    path = [next(stream) for _ in range(3)][-1].saved_path
    stream.close()
    assert len(played(path)[0]) == 3
    assert len(demo(clip, save=True, resume=True)) == len(played(path)[0]) == 20
    assert demo(clip, save=True, resume=True) == []


def test_a_video_by_url(demo):
    content = write_clip(Path("clip.mp4"), drifting(3)).read_bytes()
    with serving(lambda _: (200, {}, content)) as address:
        assert len(demo(f"{address}/clip.mp4?x=1")) == 3


def test_a_cut_off_video_is_reported(demo):
    whole = demo(write_clip(Path("clip.mp4"), [scene(seed) for seed in range(12)]), save=True)[
        0
    ].saved_path.read_bytes()
    for content in (whole[: len(whole) * 2 // 3], whole[:200], b"text"):
        Path("cut.mp4").write_bytes(content)
        with pytest.raises(DataError, match=r"cut\.mp4"):
            demo("cut.mp4")


def test_a_live_source_is_not_read_ahead(demo, monkeypatch):
    read = []

    def camera(source, name, stride):
        clip = video.Clip(Fraction(30), None)
        for index in range(99):
            read.append(source)
            yield video.VideoFrame(av.VideoFrame.from_image(scene()), Fraction(1), index, Fraction(index, 30), clip)

    monkeypatch.setattr("libreseg.sources.frames.live_frames", camera)
    assert next(demo("0", stream=True)).path == "camera 0" and read == [0]


def test_a_stream_that_refuses_keeps_its_password(demo):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(DataError, match=r"rtsp://127\.0\.0\.1") as caught:
            demo(f"rtsp://me:secret@127.0.0.1:{closed.getsockname()[1]}/cam")
    assert "secret" not in str(caught.value) and caught.value.__cause__ is None
