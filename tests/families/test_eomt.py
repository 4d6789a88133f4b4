import pytest
import torch
import torch.nn.functional as F
from support import seeded_transformers

from libreseg.families.eomt import EOMT
from libreseg.families.network import IMAGENET_MEAN, IMAGENET_STD


def ours(theirs):
    return EOMT.assemble(EOMT.converter.convert(theirs.state_dict(), {}, None).state)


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
    hinted_classes, hinted = network(pixels, content, conf)
    rows, columns = ((side + 1) // 4 + 1 for side in content)
    torch.testing.assert_close(hinted_classes, classes[:, best > conf])
    torch.testing.assert_close(hinted[..., :rows, :columns], masks[:, best > conf, :rows, :columns], atol=1e-4, rtol=0)
