"""Scientific images: any depth, any bands, stacks and maps."""

from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from support import SHARED, all_same, needs_shared, saved, scene

from libreseg import DataError, UsageError
from libreseg.formats.depth import PixelRule
from libreseg.formats.images import read_image
from libreseg.sources.frames import frames_of
from libreseg.sources.source import open_source

RGB = np.asarray(scene())
GREY = np.asarray(scene().convert("L")).astype(float)
FULL_CONTRAST = (GREY - GREY.min()) / np.ptp(GREY) * 255


def tiff(values, **options):
    tifffile.imwrite("a.tif", values, **options)
    return Path("a.tif")


def pictures(source, bands=None):
    frames = frames_of(open_source(source, "rgb", rule=PixelRule(bands)))
    return [np.asarray(frame.load()).astype(int) for frame in frames]


@pytest.mark.parametrize(
    "values",
    [
        (GREY * 12).astype(np.uint16),
        (7400 + GREY).astype(np.uint16),
        (GREY - 900).astype(np.int16),
        (GREY * 1e5).astype(np.int32),
        (GREY * 1e3 - 4e4).astype(np.float32),
        GREY * 7.5,
    ],
    ids=["12 bits", "thermal", "signed", "32 bits", "float32", "float64"],
)
@pytest.mark.parametrize("hot_pixel", [False, True])
def test_values_of_any_range_get_full_contrast(values, hot_pixel):
    values = values.copy()
    if hot_pixel:
        values[5, 5] = 1e30 if values.dtype.kind == "f" else np.iinfo(values.dtype).max
    for source in (tiff(values, compression="lzw"), values):
        assert np.median(abs(pictures(source)[0][..., 0] - FULL_CONTRAST)) < 1


@pytest.mark.parametrize(
    "values",
    [
        GREY.astype(np.int32),
        GREY.astype(np.uint16),
        GREY.astype(np.float32),
        GREY / 255,
        (GREY * 257).astype(np.uint16),
    ],
    ids=lambda values: f"{values.dtype} to {values.max():.0f}",
)
def test_values_that_follow_a_convention_keep_their_look(values):
    assert (pictures(tiff(values))[0][..., 0] == GREY).all() and (
        pictures(Image.fromarray(values))[0][..., 0] == GREY
    ).all()


def test_a_hot_pixel_among_fractions_and_a_value_for_no_data():
    hot, holed = (GREY / 255).astype(np.float32), (GREY + 1000).astype(np.float32)
    hot[0, 0], holed[:20] = 200, -9999
    assert np.median(abs(pictures(tiff(hot))[0][..., 0] - FULL_CONTRAST)) < 1
    (shown,) = pictures(tiff(holed, extratags=[(42113, 2, 0, "-9999")]))
    assert not shown[:20].any() and shown[20:].std() > 0.9 * FULL_CONTRAST[20:].std()


def test_twelve_bit_colour_in_a_png():
    Path("a.png").write_bytes(imagecodecs.png_encode(RGB.astype(np.uint16) * 16))
    expected = (RGB - RGB.min()) / np.ptp(RGB) * 255
    assert abs(pictures("a.png")[0] - expected).max() < 2


def test_a_fourth_band_is_transparency_only_if_it_looks_it():
    unused, infrared, cutout = np.zeros_like(GREY), GREY, 255 * (GREY > 150)
    for fourth in (unused, infrared, cutout):
        bands = np.dstack([RGB, fourth.astype(np.uint8)])
        expected = np.where(fourth[..., None] > 0, RGB, 255) if fourth is cutout else RGB
        for source in (bands, tiff(bands), Image.open(tiff(bands))):
            assert (pictures(source)[0] == expected).all()
    assert (pictures(saved(Path("screen.png"), np.dstack([RGB, unused.astype(np.uint8)])))[0] == RGB).all()


@pytest.mark.parametrize("count", [4, 13])
@pytest.mark.parametrize("layout", ["contig", "separate", "bare", "pages", "array"])
def test_bands_picks_three(count, layout):
    bands = np.dstack([GREY[::-1].astype(np.uint8), RGB[..., ::-1], *[RGB[..., 0]] * (count - 4)])
    source = {
        "contig": lambda: tiff(bands, photometric="minisblack", planarconfig="contig"),
        "separate": lambda: tiff(bands.transpose(2, 0, 1), photometric="minisblack", planarconfig="separate"),
        "bare": lambda: tiff(bands),
        "pages": lambda: tiff(bands.transpose(2, 0, 1), photometric="minisblack"),
        "array": lambda: bands,
    }[layout]()
    assert (pictures(source, (3, 2, 1))[0] == RGB).all()
    if layout in ("contig", "separate", "bare"):
        assert (pictures(source)[0] == bands[..., :3]).all()
    with pytest.raises(DataError, match="count from 0"):
        pictures(source, (1, 2, count))


@pytest.mark.parametrize("writer", ["tifffile", "a page at a time", "Pillow", "ImageJ"])
def test_each_page_of_a_stack_is_an_image(demo, writer):
    pages = [scene(seed) for seed in range(5)]
    if writer == "Pillow":
        pages[0].save("a.tif", save_all=True, append_images=pages[1:])
    elif writer == "a page at a time":
        for page in pages:
            tiff(np.asarray(page), append=True)
    else:
        tiff(np.stack(pages), imagej=writer == "ImageJ")
    results = demo("a.tif", save=True)
    assert all_same(results, demo(pages)) and [result.frame_idx for result in results] == list(range(5))
    assert results[3].saved_path.name == "a-page0003.jpg" and demo("a.tif", save=True, resume=True) == []


def test_a_pyramids_levels_are_no_pages(demo):
    with tifffile.TiffWriter("a.tif") as file:
        file.write(RGB, tile=(32, 32), metadata=None)
        file.write(RGB[::2, ::2], tile=(32, 32), subfiletype=1, metadata=None)
    assert demo("a.tif").orig_shape == (120, 160)
    with pytest.raises(UsageError, match="bands="):
        demo("a.tif", bands=[1, 2])


def test_a_geotiffs_mask_keeps_its_place(demo_semantic):
    place = [
        (33550, 12, 3, (0.5, 0.5, 0.0)),
        (33922, 12, 6, (0.0, 0.0, 0.0, 500000.0, 4649776.0, 0.0)),
        (34735, 3, 8, (1, 1, 0, 1, 3072, 0, 1, 32633)),
        (34737, 2, 0, "WGS 84 / UTM zone 33N|"),
    ]
    result = demo_semantic(tiff(RGB, extratags=place), save_masks=True)
    with Image.open("runs/predict/masks/a.tif") as mask:
        assert [mask.tag_v2[code] for code, *_ in place] == [value for *_, value in place]
        assert mask.mode == "P" and (np.asarray(mask) == result.numpy().map.data).all()


@needs_shared
@pytest.mark.parametrize("name", ["thermal.png", "twelve-bit.tif", "signed.tif", "infrared.tif", "float-rgb.tif"])
def test_reported_files_are_neither_black_nor_washed_out(name):
    assert np.ptp(np.asarray(read_image(SHARED / "data/faults" / name))) >= 185
