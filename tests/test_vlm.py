"""The real runtime with a random miniature, and the conversion with a known caption and painting."""

import json
import os
import random
from types import SimpleNamespace

import huggingface_hub.constants
import numpy as np
import psutil
import pytest
import torch
from libreseg_cli.main import run
from PIL import Image
from safetensors.torch import save_file
from support import files_in, scene

from libreseg import LibresegError, LibreVLM, LibreYOLO, UsageError
from libreseg.data import shapes
from libreseg.hub.catalogue import find_card

CARD = find_card("sensenova-vision")
SPECIAL_TOKENS = ["<|im_start|>", "<|im_end|>", "<|vision_start|>", "<|vision_end|>"]


def with_free_memory(patch, gigabytes):
    patch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=gigabytes * 10**9))


def write_miniature(folder, vae):
    from libreyolo.models.sensenova.modeling import bagel, qwen2_navit, siglip_navit
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    tokenizer = Tokenizer(models.BPE({c: i for i, c in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(), decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"))
    added = {256 + index: {"content": token} for index, token in enumerate(SPECIAL_TOKENS)}
    sizes = {"num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    language = sizes | {"hidden_size": 64, "num_key_value_heads": 2, "vocab_size": 260}
    vision = sizes | {"hidden_size": 32, "patch_size": 14, "image_size": 980}
    for name, content in {
        "tokenizer_config": {"tokenizer_class": "PreTrainedTokenizerFast", "added_tokens_decoder": added},
        "llm_config": language,
        "vit_config": vision | {"num_hidden_layers": 3},
    }.items():
        (folder / f"{name}.json").write_text(json.dumps(content))

    language = qwen2_navit.Qwen2Config(**language, qk_norm=True, layer_module="Qwen2MoTDecoderLayer")
    vision = siglip_navit.SiglipVisionConfig(**vision, rope=False)
    config = bagel.BagelConfig(llm_config=language, vit_config=vision, vae_config=vae, max_latent_size=64)
    network = bagel.Bagel(qwen2_navit.Qwen2ForCausalLM(language), siglip_navit.SiglipVisionModel(vision), config)
    network.vit_model.vision_model.embeddings.convert_conv2d_to_linear(vision)
    save_file(
        {key: value.bfloat16().contiguous() for key, value in network.state_dict().items()}, folder / CARD.weights
    )


@pytest.fixture(scope="module")
def miniature(tmp_path_factory):
    """The Hub's cache holds it under the pinned commit. Its autoencoder, pictures and schedule are small too."""
    pytest.importorskip("accelerate")
    runtime = pytest.importorskip("libreyolo.models.sensenova.model")
    from libreyolo.models.sensenova import transforms
    from libreyolo.models.sensenova.modeling import autoencoder

    cache = tmp_path_factory.mktemp("hub")
    folder = cache / f"models--{CARD.repo.replace('/', '--')}" / "snapshots" / CARD.revision
    folder.mkdir(parents=True)
    sizes = {"resolution": 64, "in_channels": 3, "out_ch": 3, "downsample": 8, "ch": 32, "ch_mult": [1, 1, 1, 1]}
    vae = autoencoder.AutoEncoderParams(**sizes, num_res_blocks=1, z_channels=4, scale_factor=1, shift_factor=0)
    write_miniature(folder, vae)
    with pytest.MonkeyPatch.context() as patch:
        with_free_memory(patch, 64)
        transform = transforms.ImageTransform
        patch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(cache))
        patch.setattr(autoencoder, "load_ae", lambda local_path: (autoencoder.AutoEncoder(vae), vae))
        patch.setattr(transforms, "ImageTransform", lambda _, __, stride: transform(3 * stride, 2 * stride, stride))
        patch.setitem(runtime.BASE_PARAMS["caption_generate"], "num_timesteps", 2)
        patch.setitem(runtime.BASE_PARAMS["caption_generate"], "max_think_token_n", 4)
        yield


@pytest.fixture
def prompts(miniature, monkeypatch):
    """The model paints a scene of `shapes` truly, and calls its triangles something else. This gets its prompts."""
    from libreyolo.models.sensenova.inferencer import InterleaveInferencer

    scenes = {(one := shapes.scene(seed)).image.tobytes(): one for seed in shapes.SEEDS["val"]}
    asked = []

    def answer(_, inputs, **options):
        asked.append(inputs[1])
        _, ids, classes = scenes[inputs[0].tobytes()]
        ids = np.where((ids == 1) & (np.arange(128) > 60), len(classes) + 1, ids)  # the sky in two pieces
        names = [["sky", "ground", "circle", "square", "wedge"][kind] for kind in [*classes, 0]]
        colors = np.array([(0, 0, 0), *((30 * id, 250 - 30 * id, 120 * (id % 3)) for id in range(1, 9))], np.uint8)
        tags = [
            f"<p>{name}-{id}<color>({r},{g},{b})</color></p>"
            for id, (name, (r, g, b)) in enumerate(zip(names, colors[1:], strict=False))
        ]
        return [" and ".join(tags), Image.fromarray(colors[ids]).resize((256, 192), Image.Resampling.NEAREST)]

    monkeypatch.setattr(InterleaveInferencer, "interleave_inference", answer)
    return asked


def random_state():
    return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()


def test_the_real_runtime_runs_and_leaves_the_random_state_alone(miniature, capsys):
    before = random_state()
    model = LibreVLM("sensenova-vision", task="panoptic", device="cpu")
    assert "non-commercial" in capsys.readouterr().err and len(model.names) == 133 and CARD.cached
    result = model.set_classes(["sky", "kite"])(scene())
    assert result.panoptic.data.shape == (120, 160) and result.names == {0: "sky", 1: "kite"}
    assert random_state() == before and os.listdir() == []


def test_a_caption_and_a_painting_become_our_result(prompts):
    model = LibreVLM(device="cpu").set_classes(["Sky", "ground", "circle", "square"], things=["circle", "square"])
    for seed in (64, 65, 66):
        image, ids, classes = shapes.scene(seed)
        found = model(image).numpy().panoptic
        kept = [id for id, kind in enumerate(classes, 1) if kind != 4]
        assert (found.data == np.array([kept.index(id) + 1 if id in kept else 0 for id in range(9)])[ids]).all()
        for segment, id in zip(found.segments_info, kept, strict=True):
            left, top, right, bottom = Image.fromarray(ids == id).getbbox()
            assert (segment["category_id"], segment["isthing"]) == (classes[id - 1], id > 2)
            assert (segment["area"], segment["bbox"]) == ((ids == id).sum(), [left, top, right - left, bottom - top])
    assert "<p>Sky</p>, <p>ground</p>" in prompts[0] and len(model.names) == 4
    assert [row["name"] for row in model(image, classes="sky").summary()] == ["Sky"]


def test_saving_val_and_the_command(prompts, dataset, capsys):
    model = LibreVLM(device="cpu", names=shapes.LABELS.names, things=shapes.LABELS.things)
    assert [row["PQ"] for row in model.val(dataset, plots=True)["per_class"].values()] == [1, 1, 1, 1, 0]
    source = f"source={dataset / 'images/val/064.png'}"
    assert run(["predict", "model=sensenova-vision", "device=cpu", source, "save=True", "save_json=True"]) == 0
    assert "sky-other-merged" in capsys.readouterr().out and "<p>traffic light</p>" in prompts[-1]
    assert list(files_in("runs/predict")) == ["064.jpg", "panoptic/064.png", "panoptic.json"]


def test_cocos_stuff_is_stuff_by_default_and_bad_arguments_raise(miniature):
    model = LibreVLM(device="cpu").set_classes(["sky", "red kite", "grass", "person"])
    assert model._labels.things == (1, 3)
    for wrong in (
        lambda: model.set_classes("sky"),
        lambda: model.set_classes(["sky", "Sky"]),
        lambda: model.set_classes(["a</p>"]),
        lambda: model(scene(), conf=0.5),
        lambda: LibreVLM(task="semantic"),
        lambda: LibreYOLO("sensenova-vision"),
    ):
        with pytest.raises(UsageError):
            wrong()


def test_too_little_memory_is_refused_before_any_download(monkeypatch, capsys):
    with_free_memory(monkeypatch, 24)
    with pytest.raises(LibresegError, match="needs 38 GB on cpu, and 24 GB are free"):
        LibreVLM(device="cpu")
    assert "29.6 GB" in capsys.readouterr().err
