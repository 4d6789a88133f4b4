import cv2
import numpy as np
import pytest
from PIL import Image, ImageDraw
from pycocotools import mask as coco_masks
from support import blobs, iou

from libreseg.formats.patches import mask_patch, patches_by_value
from libreseg.formats.polygons import joined, simplified
from libreseg.formats.tracing import trace, trace_centres, trace_each


def rasterised(ring, hw):
    return coco_masks.decode(coco_masks.frPyObjects([ring.flatten().tolist()], *hw))[..., 0].astype(bool)


def painted(parts, hw):
    return np.any(
        [rasterised(part[0], hw) & ~np.any([rasterised(hole, hw) for hole in part[1:]], 0) for part in parts], 0
    )


@pytest.mark.parametrize("seed", range(12))
def test_polygons_rasterise_back_to_their_mask(seed):
    mask = blobs(seed, level=0.3 + seed / 30) if seed else np.random.default_rng(0).random((30, 40)) > 0.5
    parts = trace(mask_patch(mask))
    assert iou(painted(parts, mask.shape), mask) > 0.995
    assert iou(rasterised(joined([ring for part in parts for ring in part]), mask.shape), mask) > 0.995
    assert len(parts) == cv2.connectedComponents(mask.view(np.uint8), connectivity=8)[0] - 1


@pytest.mark.parametrize("seed", range(40))
def test_parts_holes_and_outermost_pixels_are_opencvs(seed):
    random = np.random.default_rng(seed)
    mask = np.pad(random.random(random.integers(1, 25, 2)) < random.uniform(0.3, 0.95), 2)
    mask[2, 2] = True
    contours, (hierarchy,) = cv2.findContours(mask.view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    expected = {}
    for index, (contour, (*_, parent)) in enumerate(zip(contours, hierarchy, strict=True)):
        expected.setdefault(index if parent < 0 else parent, []).append(contour[:, 0])

    def corners(parts):
        return sorted(sorted(sorted(set(map(tuple, ring.tolist()))) for ring in part) for part in parts)

    assert corners(trace_centres(mask_patch(mask))) == corners(expected.values())
    assert (painted(trace(mask_patch(mask)), mask.shape) == mask).all()


def test_masks_traced_together_are_as_each_alone():
    patches = [mask_patch(blobs(seed, level=seed / 8)) for seed in (*range(12), 3)]  # from full to empty
    np.testing.assert_equal(trace_each(patches), [trace(patch) for patch in patches])
    assert trace_each([]) == []


def test_a_frame_is_an_outline_and_a_hole():
    mask = np.zeros((20, 30), bool)
    mask[:10, 5:25], mask[3:6, 10:12] = True, False
    ((outline, hole),) = trace(mask_patch(mask))
    assert [*outline.min(0), *outline.max(0), *hole.min(0), *hole.max(0)] == [5, 0, 25, 10, 10, 3, 12, 6]
    assert len(outline) <= 8 and trace(mask_patch(mask & False)) == []


@pytest.mark.parametrize("seed", range(4))
def test_simplified_outlines_stay_near_with_far_fewer_points(seed):
    mask = np.asarray(Image.fromarray(blobs(seed) * np.uint8(255)).resize((640, 480), Image.Resampling.BICUBIC)) > 127
    parts = trace(mask_patch(mask))
    fewer = simplified(parts, 1)
    assert iou(painted(fewer, mask.shape), mask) > 0.98 and 3 * len(fewer[0][0]) < len(parts[0][0])
    kept = fewer[0][0].astype(np.float32)
    assert max(abs(cv2.pointPolygonTest(kept, point, True)) for point in parts[0][0].tolist()) <= 1.001


@pytest.mark.parametrize("seed", range(4))
def test_outlines_through_centres_suit_tools_that_paint_the_outline_too(seed):
    mask, canvas = blobs(seed), Image.new("1", (80, 60))
    for part in trace_centres(mask_patch(mask)):
        if len(part[0]) > 1:
            ImageDraw.Draw(canvas).polygon(joined(part).flatten().tolist(), 1, 1)
    assert iou(canvas, mask) > 0.98


def test_patches_by_value():
    values = np.random.default_rng(0).integers(40, size=(9, 7)).repeat(3, 1)
    found = patches_by_value(values)
    assert list(found) == np.unique(values).tolist()
    assert all((patch.on_image(values.shape) == (values == value)).all() for value, patch in found.items())
