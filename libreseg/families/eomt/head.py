"""Starting a new EoMT's head from its frozen encoder's features, so that it is useful from the first step.

The upscaling starts as plain interpolation, and query c as "class c", too large for the blocks to change it much. The
network is then a linear classifier of the encoder's features, whose weights are the queries' mask embeddings.
"""

from collections.abc import Callable, Iterable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from libreseg.families.eomt.network import Eomt, Tokens
from libreseg.families.losses import soft_targets

_QUERY_DEVIATION = 10.0
_GELU_SHIFT = 1.0
"""Moves most features to where GELU is nearly straight. The norm that follows takes it out again."""
_FEATURE_SCALE = 0.1
"""Small features need large embeddings, which a step of the optimiser then changes less."""
_CERTAIN_LOGIT = 12.0
_CELLS_PER_CROP = 1024
_RIDGE = 1e-4
_ITERATIONS = 40


@torch.no_grad()
def fit_queries(network: Eomt, batches: Iterable[tuple[Tensor, Tensor]], encode: Callable[[Tensor], Tokens]) -> None:
    """`batches` are pixels and class indices."""
    network.queries.copy_(_QUERY_DEVIATION * torch.randn(network.queries.shape))
    query_tokens, features, targets = _observe(network, batches, encode)
    classes, width = network.config.classes, network.config.width
    embeddings = _fit_classifier(features, targets)
    _solve(network.class_head, query_tokens, _CERTAIN_LOGIT * torch.eye(classes, classes + 1))
    _solve(network.mask_head[-1], network.mask_head[:-1](query_tokens), embeddings[:, :width])
    if network.detail:
        _solve(network.detail.head, query_tokens, embeddings[:, width:])


@torch.no_grad()
def reset_upscaling(network: Eomt) -> None:
    taps = torch.tensor([0.25, 0.5, 0.25])
    stages: list[Any] = list(network.upscale)
    for stage in stages:
        stage.expand.weight.copy_(torch.eye(network.config.width).repeat(4, 1))
        stage.expand.bias.fill_(_GELU_SHIFT)
        stage.smooth.weight.copy_(taps[:, None] * taps)
    stages[-1].norm.weight.fill_(_FEATURE_SCALE)


def _observe(
    network: Eomt, batches: Iterable[tuple[Tensor, Tensor]], encode: Callable[[Tensor], Tokens]
) -> tuple[Tensor, Tensor, Tensor]:
    """The queries' mean final tokens (Q, width), and a sample of N cells' features and targets (N, C)."""
    queries, features, targets = [], [], []
    for pixels, classes in batches:
        tokens = encode(pixels)
        grids = [network.upscale(tokens.patches), *([network.detail.features(pixels)] if network.detail else [])]
        shares = soft_targets(classes, network.config.classes, network.stride).permute(0, 2, 3, 1).flatten(0, 2)
        chosen = torch.randperm(len(shares))[: _CELLS_PER_CROP * len(pixels)].to(shares.device)
        queries.append(tokens.queries)
        features.append(torch.cat([grid.flatten(0, 2)[chosen] for grid in grids], 1))
        targets.append(shares[chosen])
    return torch.cat(queries).mean(0), torch.cat(features), torch.cat(targets)


def _fit_classifier(features: Tensor, targets: Tensor) -> Tensor:
    """Logistic regression (C, width) of each class against the rest, in whitened features, where it is quick."""
    features, targets = features.cpu(), targets.cpu()
    variances, axes = torch.linalg.eigh(features.T @ features / len(features))
    whitening = axes * (variances.clamp(min=0) + 0.01 * variances.mean()).rsqrt()
    whitened = features @ whitening
    # Rare classes count for more, as they do in mIoU.
    importance = targets @ targets.sum(0).clamp(min=1).pow(-0.3)
    importance = (importance / importance.sum().clamp(min=1e-6))[:, None]

    weights = torch.zeros(features.shape[1], targets.shape[1], requires_grad=True)
    optimizer = torch.optim.LBFGS([weights], max_iter=_ITERATIONS, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        value = F.binary_cross_entropy_with_logits(whitened @ weights, targets, importance, reduction="sum")
        value = value + _RIDGE * weights.square().sum()
        value.backward()
        return value.detach()

    optimizer.step(loss)
    return (whitening @ weights).T


def _solve(layer: nn.Module, inputs: Tensor, outputs: Tensor) -> None:
    """Give a linear layer the smallest weights that map those rows to these."""
    assert isinstance(layer, nn.Linear)
    layer.weight.copy_((torch.linalg.pinv(inputs.cpu()) @ outputs.cpu()).T)
    layer.bias.zero_()
