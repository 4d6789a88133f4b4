import io
import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image
from support import SHARED, needs_linux, needs_shared, python, saved, scene

from libreseg import DataError
from libreseg.formats import pixels as pixel_formats
from libreseg.formats.images import IMAGE_SUFFIXES, read_header, read_image
from libreseg.sources.frames import frames_of
from libreseg.sources.source import open_source

RGB = np.asarray(scene())
STORED = {
    0: RGB,
    1: RGB,
    2: RGB[:, ::-1],
    3: RGB[::-1, ::-1],
    4: RGB[::-1],
    5: RGB.swapaxes(0, 1),
    6: np.rot90(RGB),
    7: RGB[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(RGB, -1),
}


def pixels(source, **options):
    (frame,) = frames_of(open_source(source, **options))
    return np.asarray(frame.load()).astype(int)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", STORED)
def test_upright_on_every_route(tmp_path, orientation, suffix):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = (
        saved(tmp_path / "in" / f"a.{suffix}", STORED[orientation], exif=exif, quality=95)
        if suffix != "tif"
        else (saved(tmp_path / "in" / "a.tif", STORED[orientation], exif=exif))
    )
    for source in (path, str(path), [path], path.parent, path.read_bytes(), Image.open(path), iter([Image.open(path)])):
        assert abs(pixels(source) - RGB).mean() < 4
    assert read_header(path).hw == RGB.shape[:2]


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGBA", "CMYK"])
def test_modes(tmp_path, mode):
    image = scene().convert(mode)
    for source in (image, saved(tmp_path / "a.tif", image)):
        assert (pixels(source) == np.asarray(image.convert("RGB"))).all()


def test_sixteen_bits_are_scaled_and_transparency_shows_white(tmp_path):
    deep = np.array([[0, 255, 1000, 32768, 65535]], np.uint16)
    for source in (deep, saved(tmp_path / "a.png", deep), saved(tmp_path / "a.tif", deep.astype(">u2"))):
        assert pixels(source)[0, :, 1].tolist() == [0, 1, 4, 128, 255]
    assert pixels(Image.new("RGBA", (1, 1), (9, 9, 9, 0))).tolist() == [[[255, 255, 255]]]


def test_arrays_are_bgr_and_tensors_rgb():
    tensor, bgr = torch.tensor(RGB).permute(2, 0, 1), RGB[..., ::-1]
    opaque = np.dstack([bgr, np.full(RGB.shape[:2], 255, np.uint8)])
    arrays = (bgr, bgr / 255, bgr.astype(np.float32), bgr.astype(int), bgr.transpose(2, 0, 1), bgr[None], opaque)
    for source in (
        *arrays,
        tensor,
        tensor / 255,
        tensor[None],
        torch.tensor(RGB),
        (tensor / 255).half().requires_grad_(),
    ):
        assert (pixels(source) == RGB).all()
    assert (pixels(RGB, color_format="rgb") == RGB).all()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (torch.randn(3, 32, 32), "not normalised"),
        (np.full((8, 8), np.nan), "only NaN"),
        (np.zeros((8, 8, 2), np.uint8), "shape"),
        (np.zeros((0, 8, 3), np.uint8), "empty"),
        (np.zeros((1, 4001), np.uint8), "4000:1"),
        (b"<html>", "not an image"),
        (b"", "not an image"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not an image"),
    ],
    ids=range(8),
)
def test_what_is_no_picture_is_refused(source, message):
    with pytest.raises(DataError, match=message):
        pixels(source)


@needs_linux
@pytest.mark.parametrize("side", [18000, 60000])
def test_past_the_pixel_limit_is_refused_under_a_memory_cap(tmp_path, side):
    Image.new("RGB", (1, 1)).save(buffer := io.BytesIO(), "PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + buffer.getvalue()[24:29]
    (tmp_path / "a.png").write_bytes(
        buffer.getvalue()[:12] + header + zlib.crc32(header).to_bytes(4) + buffer.getvalue()[33:]
    )
    code = """
import pathlib, resource
from libreseg.formats.images import read_image
resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29))
read_image(pathlib.Path("a.png"), "a.png")
"""
    error = python(code, env={"OPENBLAS_NUM_THREADS": "1"}, check=False).stderr
    assert "limit of 300 megapixels" in error.splitlines()[-1] and "Warning" not in error


@pytest.mark.filterwarnings("error")
@pytest.mark.slow
def test_200_megapixels_work_and_pillows_own_limit_is_left_alone(tmp_path, demo, monkeypatch):
    limit = 12345
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", limit)  # which no earlier read can have left behind
    path = saved(tmp_path / "a.jpg", scene().convert("L").resize((16320, 12240), 0))
    result = demo(path, conf=0.5)
    assert result.orig_shape == (12240, 16320) and result.panoptic.segments_info and limit == Image.MAX_IMAGE_PIXELS


@needs_shared
@pytest.mark.parametrize(
    "path",
    [p for p in sorted(SHARED.glob("data/formats/*/*")) if p.suffix in IMAGE_SUFFIXES],
    ids=lambda path: path.name,
)
def test_ordinary_files_agree_with_a_second_decoder(path):
    """FFmpeg, turned by hand where a file says so; OpenCV for JPEG and TIFF; libheif for HEIF."""
    ours = np.asarray(read_image(path, path.name)).astype(int)
    if path.suffix in (".heic", ".heif"):
        theirs = np.array(pytest.importorskip("pillow_heif").open_heif(path).to_pillow())
    elif path.suffix in (".jpg", ".mpo", ".tiff"):
        theirs = pytest.importorskip("cv2").imread(str(path))[..., ::-1]
    else:
        with pytest.importorskip("av").open(str(path)) as container:
            frames = [next(packet_frames) for packet_frames in map(iter, _streams(container))]
        deep = frames[0].format.components[0].bits > 8
        theirs = frames[0].to_ndarray(format="rgba64le" if deep else "rgba") / (257 if deep else 1)
        if len(frames) > 1:
            theirs[..., 3] = frames[1].to_ndarray(format="gray")
        theirs = theirs[..., :3] * theirs[..., 3:] / 255 + 255 - theirs[..., 3:]
        if path.name.startswith("16bit."):  # they use a small part of their range
            theirs = (theirs - theirs.min()) / np.ptp(theirs) * 255
        if path.name == "rot1mir0.avif":
            theirs = np.rot90(theirs)[::-1]
        if path.name == "hopper_orientation_6.webp":
            theirs = np.rot90(theirs, -1)
    assert ours.shape == theirs.shape and abs(ours - theirs).mean() < 3


def _streams(container):
    frames = {stream.index: [] for stream in container.streams.video}
    for packet in container.demux():
        frames[packet.stream.index] += packet.decode()
    return frames.values()


@pytest.mark.parametrize(("top", "left"), [(0, 0), (30, 7), (100, 130)])
def test_pasting_without_pillows_private_core(monkeypatch, top, left):
    assert pixel_formats._pillow_core_pastes()
    expected = np.pad(RGB, ((0, 64), (0, 64), (0, 0)))[top : top + 64, left : left + 64]
    for has_core in (True, False):
        monkeypatch.setattr(pixel_formats, "_pillow_core_pastes", lambda has_core=has_core: has_core)
        array = np.zeros((64, 64, 4), np.uint8)
        pixel_formats.paste_into(array, scene(), top, left)
        assert (array[..., :3] == expected).all()
