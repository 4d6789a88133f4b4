import numpy as np
import pytest
import reference
import torch
from support import PEAK_MB, needs_linux, python

from libreseg.inference.decoding import ImageQueries
from libreseg.inference.geometry import Geometry
from libreseg.inference.options import Options
from libreseg.labels import Labels
from libreseg.runtimes.base import Queries
from libreseg.tasks.panoptic import assignment
from libreseg.tasks.panoptic.decoder import PanopticDecoder

LABELS = Labels(tuple("abcde"), things=(0, 3))
SHAPES = [(400, 400), (350, 525), (1, 2000), (3, 500), (500, 3), (37, 23), (1, 1), (900, 700)]
SIDE = 128


def outputs(seed):
    """Masks that mostly share the image out, with noise, overlaps and saturation as the seed has it."""
    torch.manual_seed(seed)
    fields = reference.bilinear(torch.randn(12, 4, 4), (SIDE // 4,) * 2)
    masks = (fields - fields.topk(2, 0).values.mean(0) + 0.1 * (seed % 3)) * (3, 20, 300)[seed % 3]
    return (torch.randn(12, 6) * 8).softmax(1), masks + torch.randn_like(masks) * (seed % 2)


def decoded(cases, conf=0.8, **options):
    images = [
        ImageQueries(Geometry.fitted(shape, SIDE, "pad"), iter([Queries(p[:, :-1].numpy(), m, 4)]))
        for shape, p, m in cases
    ]
    return PanopticDecoder(LABELS, Options(SIDE, conf=conf, **options))(images)


@pytest.mark.parametrize("grouped", [False, True], ids=["tiled as on a CPU", "grouped as on a GPU"])
@pytest.mark.parametrize(("seed", "conf"), [(0, 0.8), (1, 0.8), (2, 0.8), (3, 0.0), (4, 0.3), (5, 0.95)])
def test_equals_the_plain_recipe(seed, conf, grouped, monkeypatch):
    if grouped:
        monkeypatch.setattr("libreseg.tasks.panoptic.decoder.assign_pixels", assignment.assign_together)
    cases = [(shape, *outputs(seed + 6 * at)) for at, shape in enumerate(SHAPES) if not grouped or max(shape) < 600]
    maps = decoded(cases, conf=conf)
    assert sum(len(found.segments_info) for found in maps) > 5
    for (shape, probs, masks), found in zip(cases, maps, strict=True):
        ids, categories = reference.panoptic(probs, masks, shape, SIDE, LABELS.things, conf)
        assert [segment["category_id"] for segment in found.segments_info] == categories
        assert (found.data == ids).float().mean() >= 0.9995
        for segment in found.segments_info:
            rows, columns = np.nonzero(found.segment_mask(segment["id"]).numpy())
            box = [columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1]
            assert (segment["area"], segment["bbox"]) == (len(rows), box)
            assert segment["isthing"] == (segment["category_id"] in LABELS.things)


def test_classes_void_the_rest_and_move_nothing():
    case = [((200, 300), *outputs(0))]
    (whole,) = decoded(case)
    wanted = whole.segments_info[-1]["category_id"]
    (found,) = decoded(case, classes=(wanted,))
    assert torch.equal(found.data > 0, whole.class_map(255).data == wanted)
    assert found.segment_ids == list(range(1, len(found.segments_info) + 1))


def test_groups_fit_their_budget_and_leave_out_only_what_cannot():
    sizes = [(12, (480, 640)), (30, (640, 480)), (200, (3000, 4000))] * 20
    entries = [
        assignment.KeptQueries(Geometry.fitted(shape, 640, "pad"), None, 4, np.arange(k), None, [])
        for k, shape in sizes
    ]
    groups = list(assignment.groups(entries))
    assert sorted(at for group in groups for at in group) == [at for at in range(60) if at % 3 < 2]
    for group in groups:
        assert len(group) * np.max([(sizes[at][0], *sizes[at][1]) for at in group], 0).prod() <= assignment._GPU_VALUES


@needs_linux
@pytest.mark.slow
@pytest.mark.parametrize(("task", "fit"), [("panoptic", "pad"), ("semantic", "windows")])
def test_memory_does_not_grow_with_queries_times_pixels(task, fit):
    code = """
import sys, torch
from libreseg.inference.geometry import Geometry
from libreseg.inference.options import Options
from libreseg.inference.decoding import ImageQueries
from libreseg.tasks import TASKS
from libreseg.labels import Labels
from libreseg.runtimes.base import Queries
torch.manual_seed(0)
masks = 10 * torch.nn.functional.interpolate(torch.randn(1, 200, 8, 8), 160, mode="bilinear")[0] - 12
queries = Queries(0.9 * torch.eye(150)[torch.arange(200) % 150].numpy(), masks, 4)
geometry, before = Geometry.fitted((3000, 4000), 640, sys.argv[2]), peak_mb()
windows = iter([queries] * len(geometry.origins))
decoder = TASKS[sys.argv[1]].make_decoder(Labels(("x",) * 150, ()), Options(640))
(found,) = decoder([ImageQueries(geometry, windows)])
print(*found.data.shape, peak_mb() - before)
"""
    height, width, megabytes = map(int, python(PEAK_MB + code, task, fit).stdout.split())
    assert (height, width) == (3000, 4000) and megabytes < 400
