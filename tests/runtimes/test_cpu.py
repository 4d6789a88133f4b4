import pytest
import torch
from support import scene

from libreseg import LibreYOLO, UsageError
from libreseg.networks.layers import Attention
from libreseg.runtimes import choose_device, choose_precision, cpu
from libreseg.runtimes.base import TorchRuntime, Window


@pytest.mark.parametrize("path", ["default", "AMD with AVX-512", "Intel with AVX-512", "no oneDNN"])
def test_every_cpu_path_equals_the_plain_network(demo, monkeypatch, path):
    real = dict(torch.cpu.get_capabilities())
    pretended = {"default": real, "no oneDNN": {}}.get(path, real | {"avx512_f": True, "cpu_name": path})
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: pretended)
    image, checkpoint = scene(size=(192, 192)), demo._checkpoint
    pixels = torch.frombuffer(bytearray(image.tobytes()), dtype=torch.uint8).view(1, 192, 192, 3)
    classes, masks = checkpoint.network().float()(pixels)
    for kind in (cpu.CpuRuntime, TorchRuntime):
        (found,) = kind(checkpoint.network(), torch.device("cpu"), torch.float32)([Window(image, (0, 0), 192)], None)
        torch.testing.assert_close(torch.from_numpy(found.probs), classes[0].softmax(-1)[:, :-1], atol=1e-4, rtol=0)
        torch.testing.assert_close(found.masks, masks[0], atol=2e-3, rtol=1e-4)


@pytest.mark.skipif(not cpu._onednn_runs(torch.float32), reason="needs oneDNN on x86-64")
def test_tiled_attention_over_several_tiles():
    q, k, v = torch.randn(2, 3, 1100, 64), torch.randn(2, 3, 1205, 64) + 2, torch.randn(2, 3, 1205, 64)
    torch.testing.assert_close(cpu.TiledAttention()(q, k, v), Attention()(q, k, v), atol=1e-5, rtol=0)


@pytest.mark.parametrize("precision", ["auto", "bf16", "fp16"])
def test_low_precision_stays_close(demo, precision):
    found = LibreYOLO("demo-panoptic", device="cpu", precision=precision)(scene())
    assert (found.class_map().data == demo(scene()).class_map().data).float().mean() > 0.998


@pytest.mark.parametrize(("cuda", "mps", "expected"), [(1, 1, "cuda:0"), (0, 1, "mps"), (0, 0, "cpu")])
def test_auto_takes_cuda_then_mps_then_cpu(monkeypatch, cuda, mps, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: cuda)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    monkeypatch.setattr(torch.mps, "device_count", lambda: mps)
    assert str(choose_device("auto")) == expected
    assert choose_precision("auto", torch.device("cuda")) == "fp16"


@pytest.mark.parametrize("device", ["gpu", "cuda:99", 99, "0,1"])
def test_a_bad_device_is_named(device):
    with pytest.raises(UsageError, match="device="):
        choose_device(device)
