"""Masks as people save them, read alike by datasets and by score."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from support import QUICK, SHARED, needs_shared, saved, scene

from libreseg import DataError, LibreYOLO, check, score
from libreseg.data import SemanticDataset
from libreseg.labels import match_classes


def disc(number, factor=1):
    y, x = (np.mgrid[: 40 * factor, : 40 * factor] + 0.5) / factor
    return np.hypot(x - 14 - number, y - 20) < 9


def white(number):
    return 255 * disc(number).astype(np.uint8)


def paletted(indices, palette):
    picture = Image.fromarray(indices.astype(np.uint8))
    picture.putpalette(palette)
    return picture


def layer(color, number):
    return np.dstack([np.full((40, 40, 3), color, np.uint8), white(number)])


WRITERS = {
    "boolean.tif": lambda path, n: tifffile.imwrite(path, disc(n)),
    "float.tif": lambda path, n: tifffile.imwrite(path, disc(n).astype(np.float32)),
    "one bit.tif": lambda path, n: saved(path, disc(n)),
    "black strokes.png": lambda path, n: saved(path, layer(0, n)),
    "white strokes.png": lambda path, n: saved(path, layer(255, n)),
    "red on clear.png": lambda path, n: saved(path, layer((255, 0, 0), n) * disc(n)[..., None]),
    "red on black.png": lambda path, n: saved(path, (layer((128, 0, 0), n) * disc(n)[..., None])[..., :3]),
    "grey 38.png": lambda path, n: saved(path, white(n) // 255 * 38),
    "16 bits.png": lambda path, n: saved(path, white(n).astype(np.uint16) * 257),
    "white first.png": lambda path, n: saved(path, paletted(~disc(n), [255] * 3 + [0] * 3)),
    "either first.png": lambda path, n: saved(
        path, paletted(disc(n) ^ n % 2, [255 * (n % 2)] * 3 + [255 * (1 - n % 2)] * 3)
    ),
    "lossy.jpg": lambda path, n: saved(path, white(n), quality=60),
    "lossy colour.jpg": lambda path, n: saved(path, np.dstack([white(n)] * 3), quality=85),
    "anti-aliased.png": lambda path, n: saved(path, Image.fromarray(255 * disc(n, 5).astype(np.uint8)).reduce(5)),
}


def write(masks, keys=None, name="{}.png"):
    """Each of `masks` is an array, or a function that writes a path."""
    for number, mask in enumerate(masks):
        saved(Path(f"images/{number}.png"), scene(number, (40, 40)))
        Path("masks").mkdir(exist_ok=True)
        path = Path("masks", name.format(number))
        mask(path, number) if callable(mask) else saved(path, mask)
    if keys is not None:
        Path("data.yaml").write_text(f"val: images\n{keys}")


def truths():
    dataset = SemanticDataset(".", "all")
    return np.stack([dataset.truth(index) for index in range(len(dataset))])


@pytest.mark.parametrize("keys", [None, "names: [background, spot]", "names: [spot]\nignore_index: 255"])
@pytest.mark.parametrize("form", WRITERS)
def test_a_two_class_mask_in_any_form(form, keys):
    write([WRITERS[form]] * 4, keys, "{}" + Path(form).suffix)
    assert (truths() == np.stack([disc(number) for number in range(4)])).mean() > 0.997
    for number in range(4):
        saved(Path(f"pred/{number}.png"), disc(number).astype(np.uint8))
    assert score("masks", "pred")["fitness"] > 0.99 and score("pred", "masks")["fitness"] > 0.99


@needs_shared
@pytest.mark.parametrize("name", ["bool-mask.tif", "alpha-mask.png", "two-colour-mask.png", "jpeg-mask.jpg"])
def test_reported_masks_hold_forty_pixels(name):
    write(
        [lambda path, _: path.write_bytes((SHARED / "data/faults" / name).read_bytes())], name="{}" + Path(name).suffix
    )
    assert truths().sum() == 40


@pytest.mark.parametrize(
    ("masks", "keys", "message"),
    [
        ([white(0)] * 9 + [disc(0).astype(np.uint8)], "names: [a, b]\nignore_index: 255", r"9\.png' hold 1"),
        ([white(0)] + [disc(0).astype(np.uint8)] * 9, None, r"0\.png' hold 255"),
        ([paletted(disc(0), [255] * 3 + [0] * 3)], "names: [a, b]", "either colour"),
        ([lambda path, n: saved(path, white(n) // 128, format="JPEG")], "names: [a, b]", "JPEG"),
        ([lambda path, n: saved(path, white(n), format="JPEG")], "names: [a, b, c]", "JPEG"),
        ([white(0) // 2 + white(9) // 2], "names: [a, b]", "holds 127"),
    ],
    ids=range(6),
)
def test_what_cannot_be_told_is_named(masks, keys, message):
    write(masks, keys)
    with pytest.raises(DataError, match=message):
        truths()


@pytest.mark.parametrize(
    ("values", "names", "classes"),
    [
        ([0, 1, 3, 255], ("0", "1", "2", "3"), [0, 1, 3, 255]),
        ([0, 85, 170, 255], ("0", "85", "170", "255"), [0, 1, 2, 3]),
        ([(0, 0, 0), (255, 0, 0), (0, 0, 255), (255, 255, 255)], ("0", "255", "#0000ff", "#ff0000"), [0, 3, 2, 1]),
    ],
)
def test_classes_without_names_are_called_by_their_values(values, names, classes):
    write([np.array([values], np.uint8).repeat(10, 1).repeat(40, 0)])
    assert SemanticDataset(".", "all").labels.names == names and truths()[0, 0, ::10].tolist() == classes


def test_a_missing_mask_is_an_error_unless_it_means_background():
    write([white(0), white(1), white(2)], "names: [a, b]")
    Path("masks/1.png").unlink()
    assert "1.png has no mask" in check(".")["problems"][0]
    Path("data.yaml").write_text("missing_masks: background")
    assert truths().any((1, 2)).tolist() == [True, False, True]


def test_check_shows_the_ignored_share():
    write([np.array([[0, 1, 2, 255]], np.uint8).repeat(10, 1).repeat(40, 0)], "names: [a, b, c]")
    assert check(".")["splits"]["val"]["ignored_share"] == 0.25


def test_training_refuses_labels_of_one_class():
    write([np.zeros((40, 40), np.uint8)] * 4)
    with pytest.raises(DataError, match="only one class"):
        LibreYOLO("LibreUNetn-semantic").train(".", **QUICK)


def test_score_reads_truth_that_counts_from_one_by_vals_keys():
    stored = np.array([[0, 1, 2, 3]], np.uint8).repeat(10, 1).repeat(40, 0)
    write([stored], "names: [a, b, c]\nreduce_zero_label: true")
    saved(Path("pred/0.png"), np.maximum(stored, 1) - 1)
    with pytest.raises(DataError, match="reduce_zero_label"):
        score("masks", "pred")
    for keys in ({"reduce_zero_label": True}, {"label_mapping": {1: 0, 2: 1, 3: 2}}, {"data": "data.yaml"}):
        assert score("masks", "pred", **keys)["fitness"] == 1
    assert list(score(data="data.yaml", pred="pred")["per_class"]) == ["a", "b", "c"]


def test_a_stack_is_as_many_samples_as_it_has_pages():
    for folder, pages in (("images", [scene(n, (40, 40)) for n in range(5)]), ("masks", map(white, range(5)))):
        Path(folder).mkdir()
        tifffile.imwrite(f"{folder}/a.tif", np.stack(list(pages)))
    dataset = SemanticDataset(".", "all")
    assert (
        len(dataset) == 5
        and dataset[3][0].tobytes() == scene(3, (40, 40)).tobytes()
        and (dataset[3][1] == disc(3)).all()
    )
    for page in range(5):
        saved(Path(f"pred/a-page{page:04d}.png"), white(page))
    assert score("masks", "pred")["fitness"] == score("masks", "masks")["fitness"] == 1
    tifffile.imwrite("masks/a.tif", white(0))
    with pytest.raises(DataError, match="5 pages"):
        SemanticDataset(".", "all")


@pytest.mark.parametrize(
    ("names", "among", "expected"),
    [
        (["dogs", "cats"], ["cat", "dog"], [1, 0]),
        (["Buses", "berry", "glass", "horses"], ["horse", "glasses", "berries", "bus"], [3, 2, 1, 0]),
        (["glasses", "glass"], ["glass", "glasses"], [1, 0]),
        (["a", "b", "sidewalk"], ["a", "b", "pavement"], [0, 1, 2]),
        (["car", "bus"], ["cat", "dog"], None),
        (["background", "car"], ["background", "cat"], None),
    ],
)
def test_classes_meet_by_name_or_not_at_all(names, among, expected):
    if expected:
        assert match_classes(names, among, "the dataset", "the model") == expected
    else:
        with pytest.raises(DataError, match="To pair them"):
            match_classes(names, among, "the dataset", "the model")
