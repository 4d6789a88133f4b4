"""Training on data of any range and scale with no option, and predicting on images of any size."""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest
import tifffile
import torch
import yaml
from PIL import Image, ImageDraw
from support import PEAK_MB, QUICK, needs_linux, python, saved

from libreseg import LibreYOLO, UsageError
from libreseg.data import SemanticDataset, shapes
from libreseg.families.eomt import EOMT
from libreseg.hub.checkpoint import Checkpoint
from libreseg.hub.reading import read_checkpoint
from libreseg.inference.decoding import ImageQueries
from libreseg.inference.geometry import Geometry
from libreseg.inference.options import Options
from libreseg.labels import Labels
from libreseg.runtimes import EXACT
from libreseg.runtimes.base import Queries, Window, stack_windows
from libreseg.tasks.semantic.decoder import SemanticDecoder
from libreseg.training import plan, samples
from libreseg.training.batches import Batches
from libreseg.training.initial import InitialModel
from libreseg.training.plan import Planner
from libreseg.training.scale import side_for_classes
from libreseg.training.settings import Settings


def unet():
    return LibreYOLO("LibreUNetn-semantic", device="cpu", precision="fp32")


def cracked(seed, side, width):
    """A noisy wall with dark lines, and their mask."""
    random, mask = np.random.default_rng(seed), Image.new("L", (side, side))
    for _ in range(4):
        ImageDraw.Draw(mask).line((random.random(8) * side).tolist(), 255, width)
    wall = random.normal(160, 8, (side, side)) - 0.35 * np.asarray(mask)
    return wall.clip(0, 255).astype(np.uint8), np.asarray(mask)


def write_cracks(count, side, width):
    for seed in range(count):
        for folder, values in zip(("images", "masks"), cracked(seed, side, width), strict=True):
            saved(Path(f"set/{folder}/{seed}.png"), values, compress_level=1)
    return "set"


def mosaic(count):
    scenes = [[shapes.scene(64 + row * count + column) for column in range(count)] for row in range(count)]
    image = np.vstack([np.hstack([np.asarray(scene.image) for scene in row]) for row in scenes])
    return Image.fromarray(image), np.block(
        [[np.array([0, *scene.classes])[scene.ids] for scene in row] for row in scenes]
    )


@pytest.mark.slow
def test_thermal_frames_train_as_well_as_a_photo_and_the_model_keeps_their_range():
    random = np.random.default_rng(0)
    for seed in range(20):
        is_warm = shapes.scene(seed, (64, 64)).ids > 2
        bands = random.normal(7400, 8, (5, 64, 64)) + 100 * is_warm * np.array([0, 0, 0, 0, 1])[:, None, None]
        saved(Path(f"set/masks/{seed}.png"), is_warm)
        Path("set/images").mkdir(exist_ok=True)
        tifffile.imwrite(
            f"set/images/{seed}.tif", bands.astype(np.uint16), photometric="minisblack", planarconfig="separate"
        )
    Path("set/data.yaml").write_text("bands: [4]")
    outcome = unet().train("set", epochs=12)
    model = LibreYOLO(outcome["best_checkpoint"])
    assert outcome["fitness"] > 0.95 and model.val("set")["fitness"] > 0.95
    nothing_warm = random.normal(7400, 8, (64, 64, 5)).astype(np.uint16)  # its own range would make noise of it
    assert model(nothing_warm).semantic_mask.classes == [0]

    Path("set/data.yaml").unlink()
    tuned = model.train("set", epochs=1, lr0=1e-6)
    assert read_checkpoint(Path(tuned["best_checkpoint"])).rule.bands == (4,)


@pytest.mark.parametrize(
    ("width", "stride", "expected"), [(1, 1, 1536), (1, 2, 3072), (1, 4, 1536), (40, 1, 512), (40, 4, 512)]
)
def test_the_scale_is_the_least_at_which_the_labels_survive(width, stride, expected):
    dataset = SemanticDataset(write_cracks(2, 1536, width), "all")
    assert side_for_classes(dataset, dataset.scan_labels(False), 512, 1536, stride) == pytest.approx(expected, rel=0.06)


@pytest.mark.slow
def test_cracks_of_one_pixel_in_large_images(capsys):
    outcome = unet().train(write_cracks(5, 1536, 1), epochs=12)
    assert outcome["per_class"]["foreground"]["IoU"] > 0.9 and "finer labels would be lost" in capsys.readouterr().err
    piece, truth = (values[:400, :500] for values in cracked(9, 1536, 1))
    assert (LibreYOLO(outcome["best_checkpoint"])(piece).numpy().map.data == (truth > 0)).mean() > 0.999


@pytest.mark.parametrize(("spared_disk_bytes", "decodes"), [(0, 3), (2**60, 20)])
def test_when_memory_is_full_large_images_wait_on_a_disk_that_has_room(monkeypatch, spared_disk_bytes, decodes):
    dataset, settings = SemanticDataset(write_cracks(3, 256, 3), "all"), Settings("", "", 4, 64, 64, 1, 0)
    expected = [Batches(dataset, settings, 256)(number) for number in range(5)]
    monkeypatch.setattr(samples, "_MEMORY_BYTES", 0)
    monkeypatch.setattr(samples, "_LARGE_PIXELS", 0)
    monkeypatch.setattr(samples, "_SPARED_DISK_BYTES", spared_disk_bytes)
    decoded, image = [], SemanticDataset.image
    monkeypatch.setattr(SemanticDataset, "image", lambda *arguments: decoded.append(1) or image(*arguments))
    batches = Batches(dataset, settings, 256)
    torch.testing.assert_close([batches(number) for number in range(5)], expected)
    assert len(decoded) == decodes


@needs_linux
def test_images_on_disk_hold_no_files_open(monkeypatch):
    monkeypatch.setattr(samples, "_MEMORY_BYTES", 0)
    monkeypatch.setattr(samples, "_LARGE_PIXELS", 0)
    monkeypatch.setattr(samples, "_SPARED_DISK_BYTES", 0)
    kept = samples.Samples(SemanticDataset("shapes", "train"), 256)
    open_before = psutil.Process().num_fds()
    assert all(kept[index].classes.any() for index in 2 * [*range(40)])
    assert psutil.Process().num_fds() <= open_before


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    model = unet()
    model.train("shapes", epochs=5, project=tmp_path_factory.mktemp("view"), verbose=False)
    return model


@pytest.mark.parametrize("exported", [False, True])
@pytest.mark.slow
def test_a_mosaic_is_tiled_and_a_finer_picture_is_fitted(trained, exported, capsys):
    model = LibreYOLO(trained.export()) if exported else trained
    finer = shapes.scene(70, (640, 480))
    for (image, truth), is_tiled in (
        (mosaic(4), True),
        ((finer.image, np.array([0, *finer.classes])[finer.ids]), False),
    ):
        result, other = model(image), model(image, tile=not is_tiled)
        assert (result.tiled, other.tiled) == (is_tiled, not is_tiled)
        assert ("tiled at" if is_tiled else "fitted whole") in capsys.readouterr().err
        assert (result.numpy().map.data == truth).mean() > 0.95
    assert model(shapes.scene(70).image).tiled is None and capsys.readouterr().err == ""


def test_tile_on_a_model_that_was_not_trained_here(demo, demo_semantic):
    image, truth = mosaic(5)
    tiled, fitted = (demo_semantic(image, tile=tile).numpy().map.data for tile in (True, None))
    assert (tiled == truth).mean() > (fitted == truth).mean() + 0.05
    with pytest.raises(UsageError, match="tile= is for semantic or instance"):
        demo(image, tile=True)


def test_blended_windows_leave_no_seam():
    geometry = Geometry.tiled((150, 200), 64, 1)
    assert min(np.diff(geometry.starts(1))) <= 64 - 8 and len(geometry.origins) == 12
    certain = np.eye(2, dtype=np.float32)
    opinions = [
        torch.tensor([logit, -logit])[:, None, None].expand(2, 16, 16) for logit in np.resize([3.0, 0.1], 12).tolist()
    ]
    decoder = SemanticDecoder(Labels(("a", "b")), Options(confidence=True))

    def largest_step(geometry):
        (mask,) = decoder([ImageQueries(geometry, (Queries(certain, masks, 4) for masks in opinions))])
        return max(float(mask.confidence.diff(dim=axis).abs().max()) for axis in (0, 1))

    assert largest_step(geometry) < 0.06 and largest_step(replace(geometry, overlap=0)) > 0.2


@pytest.mark.parametrize("scale", [0.37, 1.6])
def test_windows_cut_from_the_original_equal_those_of_a_resized_copy(scale):
    image = mosaic(3)[0]
    geometry = Geometry.tiled((image.height, image.width), 128, scale)
    resized = image.resize(geometry.resized_hw[::-1], Image.Resampling.BILINEAR)
    expected = stack_windows([Window(resized, top, left, 128) for top, left in geometry.origins])
    assert (stack_windows(geometry.windows(image)).int() - expected)[..., :3].abs().max() <= 2


@needs_linux
@pytest.mark.slow
def test_a_hundred_megapixels_add_under_a_gigabyte(trained):
    tifffile.imwrite("a.tif", np.tile(np.asarray(mosaic(4)[0]), (27, 20, 1))[:10000, :10000])
    code = """
import sys, libreseg
model = libreseg.LibreYOLO(sys.argv[1], device="cpu")
model(libreseg.SAMPLE_IMAGE)
before = peak_mb()
print(*model("a.tif", tile=True, imgsz=96).orig_shape, peak_mb() - before)
"""
    height, width, megabytes = map(int, python(PEAK_MB + code, trained.name).stdout.split())
    assert (height, width) == (10000, 10000) and megabytes < 950


@pytest.mark.slow
def test_a_fitted_head_is_useful_before_the_first_step(demo):
    """The demo model's encoder stands in for DINOv2."""
    config = demo._checkpoint.config | {"queries": 5, "query_per_class": True}
    network = EOMT.build(config)
    encoder = {
        key: value
        for key, value in demo._checkpoint.weights.items()
        if not key.startswith(("queries", "class_head", "mask_head", "upscale"))
    }
    network.load_state_dict(encoder, strict=False)
    batches = Batches(SemanticDataset("shapes", "train"), Settings("", "", 4, 192, 192, 1, 0), 192)
    EOMT.class_recipe(network).start_head(map(batches, range(6)), fine_tuning=False)

    Path("fitted").write_bytes(
        replace(demo._checkpoint, config=config, weights=network.state_dict(), task="semantic", fit="windows").encode()
    )
    model = LibreYOLO("fitted", device="cpu", precision="fp32")
    before = model.val("shapes")["fitness"]
    assert before > 0.6 and model.train("shapes", epochs=1, verbose=False)["fitness"] > before
    assert model.train(write_cracks(5, 96, 20), epochs=1, verbose=False)["fitness"] > 0.5  # other classes refit it


@pytest.mark.parametrize(
    ("length", "is_short"),
    [({"epochs": 2}, True), ({"epochs": 200}, False), ({"time": 1e-4}, True), ({"time": 9}, False)],
)
def test_a_short_run_gets_a_query_per_class_and_a_long_one_free_queries(length, is_short, demo, monkeypatch):
    monkeypatch.setattr(plan, "initial_network", lambda *_: demo._checkpoint.network())  # in place of a download
    tiny = {"width": 32, "depth": 2, "heads": 2, "query_blocks": 1, "query_per_class": True}
    model = InitialModel("tiny", Checkpoint(EOMT, tiny, imgsz=0, task="semantic"), None, torch.device("cpu"), EXACT)
    dataset = SemanticDataset("shapes", "train")
    scan = dataset.scan_labels(verbose=False)
    config = Planner(model, dataset, scan, scan, length | {"imgsz": 64}).plan().config
    assert config["query_per_class"] == is_short
    assert EOMT.class_recipe.config_for(config, 5)["queries"] == (5 if is_short else 32)


def test_a_run_records_itself_and_logs_often_enough_to_draw(dataset):
    outcome = unet().train(dataset, **QUICK | {"epochs": 1, "batch": 2})
    arguments = yaml.safe_load(Path("runs/train/args.yaml").read_text("utf-8"))
    assert (arguments["data"], arguments["batch"], arguments["train_images"]) == ("set/data.yaml", 2, 64)
    record = read_checkpoint(Path(outcome["best_checkpoint"])).training
    assert (
        record["best_scores"] == arguments["best_scores"]
        and record["best_scores"]["metrics/mIoU"] == outcome["fitness"]
    )
    assert str(dataset).encode() not in Path(outcome["best_checkpoint"]).read_bytes()
    with open("runs/train/results.csv") as log:
        assert [row["step"] for row in csv.DictReader(log)] == ["5", "10", "15", "20", "25", "30", "32"]
