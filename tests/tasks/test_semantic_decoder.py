import weakref

import pytest
import reference
import torch

from libreseg.inference.decoding import ImageQueries
from libreseg.inference.geometry import MOST_WINDOWS, Geometry
from libreseg.inference.options import Options
from libreseg.labels import Labels
from libreseg.runtimes.base import Queries
from libreseg.tasks.semantic.decoder import SemanticDecoder

SIDE, CLASSES = 128, 20
KINDS = {"confident": (8, 15), "unconfident": (0.3, 0.5), "nearly tied": (0.01, 0.02), "mostly no object": (2, 30)}


def window(kind):
    sharpness, contrast = KINDS[kind]
    logits = torch.randn(30, CLASSES + 1) * sharpness
    logits[:, -1] += 12 * (kind == "mostly no object")
    return logits.softmax(1), contrast * (reference.bilinear(torch.randn(30, 4, 4), (SIDE // 4,) * 2) - 0.7)


def decoded(geometry, windows, count=CLASSES, **options):
    queries = (Queries(probs[:, :-1].numpy(), masks, 4) for probs, masks in windows)
    return SemanticDecoder(Labels(("x",) * count), Options(SIDE, **options))([ImageQueries(geometry, queries)])[0]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("fit", ["windows", "pad"])
@pytest.mark.parametrize("shape", [(300, 300), (350, 525), (700, 200), (20, 900), (5, 7), (1, 1), (2, 1)])
def test_shortcuts_equal_the_plain_recipe(shape, fit, kind):
    geometry = Geometry.fitted(shape, SIDE, fit)
    windows = [window(kind) for _ in geometry.origins]
    scores = reference.semantic_scores(windows, shape, SIDE, fit)
    assert (decoded(geometry, windows).data == scores.argmax(0)).float().mean() >= 0.999
    confidence = decoded(geometry, windows, confidence=True).confidence
    torch.testing.assert_close(confidence, scores.amax(0) / scores.sum(0), atol=2e-3, rtol=0)


def test_conf_and_classes_turn_pixels_to_ignore():
    geometry, windows = Geometry.fitted((90, 90), SIDE, "windows"), [window("confident")]
    whole = decoded(geometry, windows, confidence=True)
    kept = tuple(whole.classes[:3])
    found = decoded(geometry, windows, conf=0.4, classes=kept)
    wanted = (whole.confidence >= 0.4) & torch.isin(whole.data, torch.tensor(kept))
    assert 0 < wanted.sum() < wanted.numel() and found.confidence is None
    assert torch.equal(found.data, torch.where(wanted, whole.data, 255))


def test_class_255_is_not_ignore_when_there_are_more():
    probs = torch.eye(301)[[255]]
    found = decoded(Geometry.fitted((9, 9), SIDE, "windows"), [(probs, torch.ones(1, 32, 32))], 300)
    assert (found.classes, found.ignore_index) == ([255], 65535)


def test_a_strip_holds_a_few_windows_at_a_time():
    geometry, made, most = Geometry.fitted((64, 6400), SIDE, "windows"), [], 0

    def windows():
        nonlocal most
        for _ in geometry.origins:
            probs, masks = window("confident")
            made.append(weakref.ref(masks))
            most = max(most, sum(ref() is not None for ref in made))
            yield probs, masks

    assert decoded(geometry, windows()).data.shape == (64, 6400)
    assert len(made) == 100 and most <= 4


def test_windows_always_cover_the_image():
    for length in range(640, 9000, 7):
        starts = [left for _, left in Geometry.fitted((640, length), 640, "windows").origins]
        assert starts == reference.window_starts(length, 640) and starts[-1] + 640 == length
    assert len(Geometry.fitted((1, 2000), 640, "windows").origins) == MOST_WINDOWS


@pytest.mark.parametrize(
    ("resized_hw", "map_hw"), [((300, 420), (300, 420)), ((500, 257), (333, 170)), ((256, 256), (9, 9))]
)
def test_a_grid_of_windows_in_two_dimensions(resized_hw, map_hw):
    geometry = Geometry(map_hw, resized_hw, SIDE)
    tops, lefts = (reference.window_starts(length, SIDE) for length in resized_hw)
    assert sorted(geometry.origins) == [(top, left) for top in tops for left in lefts]

    windows = [window("confident") for _ in geometry.origins]
    sums, counts = torch.zeros(CLASSES, *resized_hw), torch.zeros(resized_hw)
    for (top, left), one in zip(geometry.origins, windows, strict=True):
        sums[:, top : top + SIDE, left : left + SIDE] += reference.semantic_scores([one], (SIDE, SIDE), SIDE, "windows")
        counts[top : top + SIDE, left : left + SIDE] += 1
    expected = reference.bilinear(sums / counts, map_hw).argmax(0)
    assert (decoded(geometry, windows).data == expected).float().mean() >= 0.999
