import pytest
import torch
from support import scene

from libreseg import LibreYOLO, UsageError
from libreseg.families.layers import Attention
from libreseg.runtimes import Precision, choose_device, choose_precision, cpu, onednn
from libreseg.runtimes.base import Window
from libreseg.runtimes.portable import TorchRuntime

PATHS = {
    "AVX2 only": ({"avx2": True}, cpu.InPlaceLinear, cpu.ContiguousAttention),
    "Arm": ({}, cpu.InPlaceLinear, cpu.ContiguousAttention),
    "Intel with AVX-512": ({"avx2": True, "avx512_f": True}, cpu.PackedLinear, cpu.ContiguousAttention),
    "AMD with AVX-512": ({"avx2": True, "avx512_f": True}, cpu.PackedLinear, cpu.TiledAttention),
    "AMD without torch's private names": ({"avx2": True, "avx512_f": True}, cpu.InPlaceLinear, cpu.ContiguousAttention),
}


@pytest.mark.parametrize("path", PATHS)
def test_each_cpu_takes_its_layers_and_equals_the_plain_network(demo, monkeypatch, path):
    capabilities, linear, attention = PATHS[path]
    if linear is cpu.PackedLinear and not onednn.runs(torch.float32):
        pytest.skip("needs oneDNN on x86-64")
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities | {"cpu_name": path})
    if "private" in path:
        monkeypatch.setattr(torch.ops, "mkldnn", object())
    image, checkpoint = scene(size=(192, 192)), demo._checkpoint
    runtime = cpu.CpuRuntime(checkpoint.network(), torch.device("cpu"), torch.float32)
    for block in runtime.network.blocks:
        assert {type(layer) for layer in (block.qkv, block.proj, block.fc1, block.fc2)} == {linear}
        assert type(block.attention) is attention

    pixels = torch.frombuffer(bytearray(image.tobytes()), dtype=torch.uint8).view(1, 192, 192, 3)
    classes, masks = checkpoint.network().float()(pixels)
    for one in (runtime, TorchRuntime(checkpoint.network(), torch.device("cpu"), torch.float32)):
        (queries,) = one([Window(image, 0, 0, 192)], None)
        torch.testing.assert_close(torch.from_numpy(queries.probs), classes[0].softmax(-1)[:, :-1], atol=1e-4, rtol=0)
        torch.testing.assert_close(queries.masks, masks[0], atol=2e-3, rtol=1e-4)


@pytest.mark.skipif(not onednn.runs(torch.float32), reason="needs oneDNN on x86-64")
def test_tiled_attention_over_several_tiles():
    q, k, v = torch.randn(2, 3, 1100, 64), torch.randn(2, 3, 1205, 64) + 2, torch.randn(2, 3, 1205, 64)
    for bias in (None, torch.rand(1205)):
        torch.testing.assert_close(cpu.TiledAttention()(q, k, v, bias), Attention()(q, k, v, bias), atol=1e-5, rtol=0)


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
    assert choose_precision("auto", torch.device("cuda")) == Precision("fp16", pools_padding=False)


@pytest.mark.parametrize("device", ["gpu", "cuda:99", 99, "0,1"])
def test_a_bad_device_is_named(device):
    with pytest.raises(UsageError, match="device="):
        choose_device(device)


def test_under_torchrun_each_process_opens_its_own_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setenv("LOCAL_RANK", "2")
    assert [str(choose_device(device)) for device in ("auto", "cuda", 1)] == ["cuda:2", "cuda:2", "cuda:1"]
