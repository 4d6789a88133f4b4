"""Devices that are not at hand: the operators that they would need, and the memory that they would have."""

import importlib.resources

import numpy as np
import pytest
import torch
import yaml
from support import QUICK, all_same, scene, spy_on_passes
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from libreseg import LibresegError, LibreYOLO
from libreseg.families.eomt import EOMT
from libreseg.runtimes import base, cuda
from libreseg.runtimes.portable import TorchRuntime
from libreseg.tasks.panoptic import assignment

CHOSEN_BY_DEVICE = {
    "_scaled_dot_product_flash_attention_for_cpu",
    "_scaled_dot_product_flash_attention_for_cpu_backward",
}
"""torch itself picks these on a CPU, and others on MPS."""


@pytest.fixture(scope="module")
def runs_on_mps():
    """By torch's own table of kernels."""
    table = importlib.resources.files("torchgen") / "packaged/ATen/native/native_functions.yaml"
    entries = {entry["func"].partition("(")[0]: entry for entry in yaml.load(table.read_bytes(), yaml.CSafeLoader)}

    def has_kernel(name):
        entry = entries[name]
        backends = {backend.strip() for key in entry.get("dispatch", {}) for backend in key.split(",")}
        if any(backend == "MPS" or backend.startswith("Composite") for backend in backends):
            return True
        if "structured_delegate" in entry:
            return has_kernel(entry["structured_delegate"])
        return not backends and "ufunc_inner_loop" not in entry

    return has_kernel


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operators = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        output = func(*args, **kwargs or {})
        if func.namespace == "aten" and func.__name__.partition(".")[0] not in CHOSEN_BY_DEVICE:
            self.operators.add(func.__name__.removesuffix(".default"))
        assert not any(torch.is_tensor(leaf) and leaf.dtype == torch.float64 for leaf in tree_leaves(output)), func
        return output


@pytest.fixture
def portable(monkeypatch):
    """The CPU takes the runtime and the branches that MPS does."""
    monkeypatch.setattr("libreseg.runtimes.CpuRuntime", lambda *arguments: TorchRuntime(*arguments[:3]))
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)


def test_the_table_knows_what_mps_lacks(runs_on_mps):
    assert runs_on_mps("index_select") and runs_on_mps("add.Tensor") and not runs_on_mps("mkldnn_linear")


@pytest.mark.parametrize("task", ["panoptic", "semantic", "instance"])
def test_predict_and_val_use_only_operators_that_mps_has(runs_on_mps, portable, task, monkeypatch):
    options = {"confidence": True, "conf": 0.5} if task == "semantic" else {}
    with Recorder() as recorder:
        model = LibreYOLO("demo-panoptic", task, "cpu", "fp32")
        model(scene(), imgsz=128, classes=[0, 2], save=True, save_masks=True, augment=True, **options).cutout("circle")
        monkeypatch.setattr("libreseg.tasks.panoptic.decoder.assign_pixels", assignment.assign_together)
        model.val("shapes", batch=4)
    assert len(recorder.operators) > 30 and [name for name in recorder.operators if not runs_on_mps(name)] == []


@pytest.mark.parametrize(
    ("name", "task"),
    [
        ("LibreUNetn-semantic", "semantic"),
        ("demo-panoptic", "semantic"),
        ("demo-panoptic", "instance"),
        (None, "instance"),
    ],
)
@pytest.mark.slow
def test_training_uses_only_operators_that_mps_has(runs_on_mps, portable, name, task, request):
    model = LibreYOLO(name, task, "cpu", "fp32") if name else request.getfixturevalue("with_patch_queries")
    with Recorder() as recorder:
        model.train("shapes", **QUICK | {"epochs": 1, "batch": 32})
    assert "convolution_backward" in recorder.operators
    assert [name for name in recorder.operators if not runs_on_mps(name)] == []


def test_only_a_copy_to_cuda_does_not_wait(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, device, non_blocking: non_blocking)
    assert [base.upload(np.zeros(1), torch.device(kind)) for kind in ("cuda", "mps", "cpu")] == [True, False, False]


@pytest.mark.parametrize(
    ("width", "side", "free_gb", "expected"),
    [
        (384, 640, 15, 32),
        (1024, 640, 78, 32),
        (1024, 1280, 78, 32),
        (1024, 1280, 15, 8),
        (1024, 1024, 15, 8),
        (1024, 1280, 1, 1),
    ],
)
def test_the_default_batch_fits_the_model_and_the_free_memory(width, side, free_gb, expected):
    config = {"classes": 133, "width": width, "depth": 4, "heads": 4, "query_blocks": 1, "queries": 200, "grid": 40}
    with torch.device("meta"):
        window_bytes = EOMT.build(config).pass_bytes(side, 2)
    assert cuda.fitting_batch(window_bytes, free_gb * 10**9) == expected


def test_compiling_takes_each_block_for_a_while(demo, monkeypatch):
    network = demo._checkpoint.network()
    monkeypatch.setattr(torch, "compile", lambda forward, dynamic: "compiled")
    with cuda.compiled(network.compilable_parts()):
        assert [part.forward for part in (*network.blocks, *network.upscale)] == ["compiled"] * 8
    assert callable(network.blocks[0].forward)


def test_running_out_of_memory_costs_no_result(demo, monkeypatch):
    images = [scene(seed) for seed in range(11)]
    expected, call, room = demo(images), type(demo._runtime).__call__, 3

    def limited(runtime, windows, least_score):
        if len(windows) > room:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return call(runtime, windows, least_score)

    monkeypatch.setattr(type(demo._runtime), "__call__", limited)
    sizes = spy_on_passes(demo, monkeypatch)
    assert all_same(demo(images, batch=8), expected) and sizes == [8, 4, 2, 2, 2, 2, 2, 1]
    room = 0
    with pytest.raises(LibresegError, match=r"not enough memory.*lower imgsz"):
        demo(images, batch=8)
