import shutil
import socket
import struct
import subprocess
import sys
import time
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageChops
from support import SHARED, needs_shared, scene, serving, write_clip

from libreseg import SAMPLE_IMAGE, DataError
from libreseg.formats import hdr, video
from libreseg.sources.frames import frames_of
from libreseg.sources.source import open_source

av = pytest.importorskip("av")
needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs the ffmpeg program")


def ffmpeg(*arguments):
    subprocess.run(["ffmpeg", "-loglevel", "error", *map(str, arguments)], check=True)


def first_picture(path):
    return np.asarray(next(frames_of(open_source(path))).load()).astype(int)


def drifting(count, size=(160, 120)):
    return [ImageChops.offset(scene(size=size), step, 0) for step in range(count)]


def played(path):
    with av.open(str(path)) as container:
        stream = container.streams.video[0]
        frames = [np.asarray(frame.to_image()) for frame in container.decode(stream)]
        decoder = stream.codec_context
        return frames, float(stream.duration * stream.time_base), (decoder.name, decoder.pix_fmt)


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
    cv2 = pytest.importorskip("cv2")
    capture = cv2.VideoCapture(str(path))
    capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
    _, theirs = capture.read()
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


@pytest.mark.parametrize("format", ["matroska", "avi", "flv", "mp4"])
def test_a_cut_off_file_of_any_container_is_reported(demo, format):
    whole = write_clip(Path("clip"), [scene(seed, (64, 48)) for seed in range(40)], format=format).read_bytes()
    assert len(list(frames_of(open_source("clip")))) == 40 and demo("clip", vid_stride=39)[-1].frame_idx == 39
    Path("cut.mkv").write_bytes(whole[: len(whole) * 6 // 10])
    with pytest.raises(DataError, match=r"cut\.mkv"):
        demo("cut.mkv", vid_stride=39)


def test_sound_that_outlasts_the_picture_is_no_damage(demo):
    with av.open("clip.mkv", "w") as container:
        picture, sound = container.add_stream("mpeg4", 25), container.add_stream("pcm_s16le", 8000, layout="mono")
        picture.codec_context.width, picture.codec_context.height = 160, 120
        container.mux([*picture.encode(av.VideoFrame.from_image(scene())), *picture.encode()])
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 24000), np.int16), "s16", "mono")
        silence.sample_rate, silence.pts = 8000, 0
        container.mux([*sound.encode(silence), *sound.encode()])
    assert len(demo("clip.mkv")) == 1


@pytest.mark.parametrize("name", ["clip.ts", "clip", "clip.jpg"])
def test_the_content_decides_what_is_a_video(demo, name):
    content = write_clip(Path(name), drifting(3), format="mpegts").read_bytes()
    with serving(lambda _: (200, {}, content)) as address:
        for source in (name, [name], content, f"{address}/{name}"):
            assert [result.frame_idx for result in demo(source)] == [0, 1, 2]
    scene().save("photo.mp4", "JPEG")
    assert demo("photo.mp4").frame_idx is None


def test_a_playlist_is_no_video(demo):
    write_clip(Path("private.mp4"), drifting(3))
    Path("list.mp4").write_text("ffconcat version 1.0\nfile private.mp4\n")
    with pytest.raises(DataError, match=r"list\.mp4"):
        demo("list.mp4")


@pytest.mark.parametrize(
    ("matrix", "shown"),
    [
        ((-1, 0, 0, 1), lambda stored: stored[:, ::-1]),
        ((1, 0, 0, -1), lambda stored: stored[::-1]),
        ((0, 1, 1, 0), lambda stored: stored.swapaxes(0, 1)),
        ((0, -1, -1, 0), lambda stored: stored[::-1, ::-1].swapaxes(0, 1)),
        ((0, 1, -1, 0), lambda stored: np.rot90(stored, -1)),
    ],
    ids=["mirrored", "upside down", "transposed", "transverse", "turned"],
)
def test_a_mirrored_display_matrix(matrix, shown):
    content = write_clip(Path("clip.mp4"), [scene()]).read_bytes()
    at = content.index(b"tkhd") + 44
    a, b, c, d = (65536 * value for value in matrix)
    Path("clip.mp4").write_bytes(content[:at] + struct.pack(">5i", a, b, 0, c, d) + content[at + 20 :])
    assert abs(first_picture("clip.mp4") - shown(np.asarray(scene()))).mean() < 4


@needs_ffmpeg
@pytest.mark.parametrize("transfer", ["arib-std-b67", "smpte2084"])
def test_an_ordinary_photo_graded_into_hdr_comes_back(transfer):
    """zimg puts the photo's white at 203 nits, as BT.2408 has it."""
    Image.open(SAMPLE_IMAGE).save("photo.png")
    grade = f"zscale=tin=bt709:pin=bt709:t={transfer}:p=bt2020:m=bt2020nc:r=tv:npl=203,format=yuv420p10le"
    ffmpeg("-i", "photo.png", "-vf", f"format=gbrp,{grade}", "-c:v", "ffv1", "hdr.mkv")
    assert abs(first_picture("hdr.mkv") - np.asarray(Image.open("photo.png"))).mean() < 10


@pytest.mark.parametrize(("transfer", "signals"), [(hdr.HLG, [0, 0.38, 0.75, 1]), (hdr.PQ, [0, 0.38, 0.58, 0.75])])
def test_hdr_reference_levels(transfer, signals):
    """BT.2408's black, grey card, diffuse white and peak. The card is 26 of white's 203 nits."""
    greys = (np.array(signals) * 65535).astype(np.uint16)[None, :, None].repeat(3, 2)
    shown = np.asarray(hdr.tone_mapped(greys, transfer))[0]
    assert shown == pytest.approx(np.array([[0], [255 * (26 / 203) ** (1 / 2.4)], [246], [255]]).repeat(3, 1), abs=3)


def test_a_live_rtmp_stream_from_a_real_server(demo):
    pytest.importorskip("av", "18", reason="an older PyAV cannot listen, as this test's server does")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"rtmp://127.0.0.1:{free.getsockname()[1]}/live/cam"
    write_clip(Path("clip.flv"), drifting(30))
    server = """
import sys, av
with av.open("clip.flv") as clip, av.open(sys.argv[1], "w", "flv", options={"listen": "1", "timeout": "60"}) as out:
    stream = out.add_stream_from_template(clip.streams.video[0])
    for packet in clip.demux():
        if packet.dts is not None:
            packet.stream = stream
            out.mux(packet)
"""
    results, errors = [], []
    with subprocess.Popen([sys.executable, "-c", server, address]) as process:
        while not results and process.poll() is None:  # until it listens
            time.sleep(0.1)
            results = demo(address, save=True, exist_ok=True, on_error=errors.append)
    assert [result.frame_idx for result in results] == list(range(30)) and results[0].path == address
    assert len(played(results[0].saved_path)[0]) == 30
