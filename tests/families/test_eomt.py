import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import scene, seeded_transformers

from libreseg import LibreYOLO
from libreseg.families.eomt import EOMT
from libreseg.families.network import IMAGENET_MEAN, IMAGENET_STD, Hints
from libreseg.runtimes.base import Window
from libreseg.runtimes.cpu import CpuRuntime
from libreseg.runtimes.portable import TorchRuntime


def ours(theirs):
    return EOMT.assemble(EOMT.converter.convert(theirs.state_dict(), theirs.config.to_dict(), None).state)


def agree(network, theirs, side):
    pixels = torch.randint(256, (2, side, side, 3), dtype=torch.uint8)
    values = (pixels / 255 - torch.tensor(IMAGENET_MEAN)) / torch.tensor(IMAGENET_STD)
    expected = theirs(pixel_values=values.permute(0, 3, 1, 2))
    classes, masks = network(pixels)
    torch.testing.assert_close(classes, expected.class_queries_logits, atol=2e-4, rtol=0)
    torch.testing.assert_close(masks, expected.masks_queries_logits, atol=2e-4 * float(masks.std()), rtol=0)


@pytest.mark.parametrize(
    "shape",
    [
        (64, 2, 2, 3, 1, 48),
        (128, 3, 1, 7, 5, 80),
        (384, 12, 3, 200, 133, 96),
        (768, 12, 3, 200, 133, 64),
        pytest.param((1024, 24, 4, 100, 150, 64), marks=pytest.mark.slow),
    ],
    ids=["all-query-blocks", "tiny", "s", "b", "l"],
)
def test_logits_match_transformers(shape):
    theirs = seeded_transformers(*shape)
    agree(ours(theirs), theirs, shape[-1])


@pytest.mark.parametrize("side", [32, 96])
def test_another_size_resamples_the_position_table(side):
    theirs, resized = seeded_transformers(side=64), seeded_transformers(side=side)
    weights, key = theirs.state_dict(), "embeddings.position_embeddings.weight"
    table = F.interpolate(weights[key].T.reshape(1, -1, 4, 4), side // 16, mode="bicubic", antialias=True)
    resized.load_state_dict(weights | {key: table[0].flatten(1).T})
    agree(ours(theirs), resized, side)


@pytest.mark.parametrize("content", [(1, 128), (16, 128), (17, 128), (128, 63), (128, 64), (128, 128)])
def test_hints_change_nothing_that_the_decoder_reads(content):
    network, pixels = ours(seeded_transformers(side=128)), torch.randint(256, (1, 128, 128, 3), dtype=torch.uint8)
    classes, masks = network(pixels)
    best = classes[0].softmax(-1)[:, :-1].amax(1)
    conf = float(best.sort().values[2:4].mean())
    hinted_classes, hinted = network(pixels, Hints(content, conf))
    rows, columns = ((side + 1) // 4 + 1 for side in content)
    torch.testing.assert_close(hinted_classes, classes[:, best > conf])
    torch.testing.assert_close(hinted[..., :rows, :columns], masks[:, best > conf, :rows, :columns], atol=1e-4, rtol=0)


@pytest.mark.parametrize("side", [96, 112, 272])
def test_masks_made_in_bands_are_the_same(side):
    network, pixels = ours(seeded_transformers(side=side)), torch.randint(256, (1, side, side, 3), dtype=torch.uint8)
    torch.testing.assert_close(network(pixels, Hints(save_memory=True)), network(pixels), atol=1e-4, rtol=0)


VARIANTS = {
    "dinov3": {"dinov3": True},
    "dinov3-wide": {"dinov3": True, "width": 192, "depth": 3, "blocks": 2, "layer_norm_eps": 1e-5},
    "dinov3-gated": {"dinov3": True, "use_gated_mlp": True, "hidden_act": "silu", "intermediate_size": 88},
    "dinov3-geglu": {"dinov3": True, "use_gated_mlp": True},
    "dinov3-bare": {"dinov3": True, "mlp_bias": False, "key_bias": True, "rope_parameters": {"rope_theta": 30.0}},
    "giant": {"use_swiglu_ffn": True, "width": 128},
}


@pytest.mark.parametrize("variant", VARIANTS.values(), ids=VARIANTS)
def test_rotary_positions_and_swiglu_match_transformers(variant):
    theirs = seeded_transformers(**variant)
    agree(ours(theirs), theirs, 64)
    for side in (32, 112) if variant.get("dinov3") else ():
        resized = seeded_transformers(**variant, side=side)
        resized.load_state_dict(theirs.state_dict())
        agree(ours(theirs), resized, side)


def answers(runtime_type, theirs, dtype=torch.float32):
    window = Window(scene(size=(64, 30)), 0, 0, 64)
    (queries,) = runtime_type(ours(theirs), torch.device("cpu"), dtype)([window], None)
    return queries.probs, queries.masks[:, :8].float()


@pytest.mark.parametrize("variant", [VARIANTS["dinov3-gated"], VARIANTS["giant"]], ids=["dinov3", "giant"])
def test_the_cpu_runtime_takes_them_too(variant):
    theirs = seeded_transformers(**variant)
    torch.testing.assert_close(answers(CpuRuntime, theirs), answers(TorchRuntime, theirs), atol=1e-3, rtol=1e-3)


@pytest.mark.slow
def test_they_open_from_a_folder_save_and_export():
    theirs = seeded_transformers(**VARIANTS["dinov3-gated"], names=list("abcd"))
    theirs.save_pretrained("v3-semantic")
    model = LibreYOLO(LibreYOLO("v3-semantic").save("mine.safetensors"), device="cpu", precision="fp32")
    expected = model(scene(), imgsz=96).map
    assert len(expected.classes) > 1
    assert np.mean(np.asarray(LibreYOLO(model.export(imgsz=96))(scene()).map) == np.asarray(expected)) > 0.999


@pytest.mark.parametrize("planted_in", ["bias", "weight", "layer scale"])
def test_an_activation_past_the_range_of_fp16_gives_the_right_answer(planted_in):
    theirs = seeded_transformers(dinov3=True, depth=3)
    layer, peaks = theirs.layers[0], []
    layer.layer_scale2.lambda1[5] = 1.5e5 if planted_in == "layer scale" else 1
    if planted_in != "layer scale":
        getattr(layer.mlp.down_proj, planted_in)[5] = 1.5e5 if planted_in == "bias" else 3e3
    with layer.register_forward_hook(lambda _, __, stream: peaks.append(float(stream.abs().max()))):
        agree(ours(theirs), theirs, 64)
    assert peaks[0] > 1.4e5
    (probs, masks), (exact_probs, exact_masks) = (answers(TorchRuntime, theirs, t) for t in (torch.half, torch.float))
    assert abs(probs - exact_probs).max() < 5e-3 and (masks - exact_masks).abs().max() < 0.02 * exact_masks.std()
