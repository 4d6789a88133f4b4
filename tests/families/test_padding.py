"""The default precision pools the padding on a CPU."""

import msgspec
import numpy as np
import pytest
import torch
from PIL import Image
from support import scene, seeded_transformers

from libreseg import SAMPLE_IMAGE, LibreYOLO, ModelError
from libreseg.data import shapes
from libreseg.families.eomt import EOMT
from libreseg.families.eomt.padding import PatchGroups
from libreseg.families.network import Hints
from libreseg.hub.download import fetch
from libreseg.runtimes import EXACT
from libreseg.runtimes.base import Window, stack_windows
from libreseg.training.initial import InitialModel, initial_network

CPU = torch.device("cpu")


def padded(image, side):
    return stack_windows([Window(image, 0, 0, side)])[..., :3]


@pytest.mark.parametrize(
    ("content", "tokens"), [((31, 40), 1340), ((40, 28), 1240), ((24, 40), 1120), ((40, 40), 1600)]
)
def test_the_token_counts_of_usual_photos(content, tokens):
    assert len(PatchGroups.of(40, content, True, CPU).sizes) == tokens


@pytest.mark.parametrize("seed", range(20))
def test_content_keeps_its_tokens_and_a_group_is_at_most_two_by_two(seed):
    grid = 2 + seed
    rows, columns = np.random.default_rng(seed).integers(1, grid + 1, 2).tolist()
    groups = PatchGroups.of(grid, (rows, columns), True, CPU)
    tokens, count = groups.token_of_patch.view(grid, grid), len(groups.sizes)
    assert tokens[:rows, :columns].flatten().tolist() == list(range(count - rows * columns, count))
    for token, size in enumerate(groups.sizes.tolist()):
        places = (tokens == token).nonzero()
        assert len(places) == size and (places.amax(0) - places.amin(0)).max() <= 1


@pytest.mark.parametrize("content", [(40, 128), (128, 17), (20, 50)])
def test_pooling_is_exact_where_the_patches_of_the_padding_are_equal(content):
    theirs = seeded_transformers(side=128, depth=3, blocks=2)
    theirs.embeddings.position_embeddings.weight.zero_()
    network = EOMT.assemble(EOMT.converter.convert(theirs.state_dict(), theirs.config.to_dict(), None).state)
    pixels = padded(scene(size=content[::-1]), 128)
    pooled, exact = (network(pixels, Hints(content, pool_padding=pool)) for pool in (True, False))
    torch.testing.assert_close(pooled, exact, atol=2e-4, rtol=0)


def test_only_the_default_precision_pools():
    def token_count(precision):
        model, counts = LibreYOLO("demo-panoptic", device="cpu", precision=precision), []
        model._runtime.network.blocks[0].register_forward_hook(lambda _, __, tokens: counts.append(tokens.shape[1]))
        model(scene(size=(192, 80)))
        return counts[0]

    assert token_count("fp32") - token_count("auto") == 72 - 18


@pytest.mark.network
@pytest.mark.parametrize(("size", "rotary_base"), [("s", None), ("b", None), ("s", 100.0)])
def test_the_features_of_the_real_dinov2_hardly_move(size, rotary_base):
    """With rotary positions in place of its table, it stands in for DINOv3, whose own weights are gated."""
    model = LibreYOLO(f"LibreEoMT{size}-semantic", device="cpu")
    try:
        fetch(model.card.repo, model.card.revision)
    except ModelError:
        pytest.skip(f"the Hub does not serve {model.card.repo} here")
    with_table = initial_network(InitialModel("", model._checkpoint, model.card, CPU, EXACT), shapes.LABELS, 640)
    config = msgspec.to_builtins(with_table.config) | {"rotary_base": rotary_base}
    network = EOMT.build(config).requires_grad_(False)
    network.load_state_dict(with_table.state_dict(), strict=not rotary_base)

    pixels = padded(Image.open(SAMPLE_IMAGE).convert("RGB").resize((640, 427)), 640)
    pooled, exact = (network.encode(pixels, Hints((427, 640), None, pool)).patches[:, :26] for pool in (True, False))
    assert 0 < (pooled - exact).norm() / exact.norm() < 0.008  # bf16 moves them by 0.012
