"""Each part of the pipeline alone, with stand-ins for its neighbours."""

import threading
import time

import pytest
import torch
from PIL import Image

from libreseg import DataError, parallel
from libreseg.inference.batching import Answer, Batcher
from libreseg.inference.decoding import decoded_images
from libreseg.inference.geometry import Geometry
from libreseg.inference.read_ahead import PreparedImage, prepared_images
from libreseg.runtimes.base import Runtime
from libreseg.sources.frames import Frame
from libreseg.sources.source import Item


def geometry_of(frame, image):
    return Geometry.fitted((image.height, image.width), 16, "windows")


def frame(number, load=lambda: Image.new("RGB", (16, 16)), nbytes=0):
    return Frame(Item(None, str(number)), load, nbytes, number)


def image(number, windows):
    """Its windows are pairs of its number and their own."""
    return PreparedImage(frame(number), None, None, [(number, index) for index in range(windows)], 0.0)


class Echo(Runtime):
    """Answers each window with itself, and runs out of memory on more than `room` of them."""

    def __init__(self, room=99, error=torch.OutOfMemoryError):
        self.room, self.error, self.sizes, self.releases = room, error, [], 0

    def __call__(self, windows, least_score):
        self.sizes.append(len(windows))
        if len(windows) > self.room:
            raise self.error
        return list(windows)

    def release_memory(self):
        self.releases += 1


def test_read_ahead_keeps_order_and_reports_a_fault_in_its_turn():
    def slow():
        time.sleep(0.05)
        return Image.new("RGB", (40, 16))

    def damaged():
        raise DataError("damaged")

    seen = []
    for prepared in prepared_images([frame(0, slow), frame(1, damaged), frame(2)], geometry_of, 4, seen.append):
        seen.append(len(prepared.windows))
    assert list(map(str, seen)) == ["3", "damaged", "1"]


@pytest.mark.parametrize(("nbytes", "most_ahead"), [(0, 8), (30, 2), (60, 0), (500, 0)])
def test_read_ahead_is_bounded_in_count_and_in_bytes(monkeypatch, nbytes, most_ahead):
    monkeypatch.setattr(parallel, "AHEAD_BYTES", 100)
    loads = threading.Semaphore(0)

    def load():
        loads.release()
        return Image.new("RGB", (16, 16))

    images = prepared_images((frame(number, load, nbytes) for number in range(99)), geometry_of, 8, None)
    next(images)
    assert all(loads.acquire(timeout=5) for _ in range(1 + most_ahead)) and not loads.acquire(timeout=0.1)


@pytest.mark.parametrize("ahead", [0, 2])
def test_batches_are_full_and_span_images(ahead):
    passes = Batcher(Echo(), 3, None).passes([image(0, 1), image(1, 4), image(2, 2)], ahead)
    answers = [[(answer.image.frame.index, answer.queries[1]) for answer in one] for one in passes]
    assert answers == [[(0, 0), (1, 0), (1, 1)], [(1, 2), (1, 3), (2, 0)], [(2, 1)]]


@pytest.mark.parametrize("error", [torch.OutOfMemoryError("CUDA"), RuntimeError("MPS backend out of memory")])
def test_batches_shrink_for_good_when_memory_runs_out(error):
    runtime = Echo(room=5, error=error)
    passes = Batcher(runtime, 16, None).passes([image(number, 1) for number in range(26)], 0)
    assert [answer.queries[0] for one in passes for answer in one] == list(range(26))
    assert runtime.sizes == [16, 8, 4, 4, 4, 4, 4, 4, 2] and runtime.releases == 2


@pytest.mark.parametrize(("runtime", "sizes"), [(Echo(0), [4, 2, 1]), (Echo(0, RuntimeError("other")), [4])])
def test_what_shrinking_cannot_help_is_raised(runtime, sizes):
    with pytest.raises(RuntimeError):
        list(Batcher(runtime, 4, None).passes([image(0, 4)], 0))
    assert runtime.sizes == sizes


def test_decoding_takes_finished_images_together_and_draws_a_long_one_out():
    images = [image(0, 1), image(1, 1), image(2, 5), image(3, 1)]
    answers = [Answer(one, window, 1.0) for one in images for window in one.windows]
    groups = []

    def first_windows(group):
        groups.append(len(group))
        return [next(one.windows) for one in group]

    decoded = list(decoded_images(parallel.batched(answers, 3), first_windows))
    assert [one.image for one in decoded] == images and groups == [2, 1, 1]
    assert [one.map for one in decoded] == [(number, 0) for number in range(4)]
    assert [one.inference_seconds for one in decoded] == [1, 1, 5, 1]
