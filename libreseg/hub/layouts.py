"""Pure converters from other libraries' EoMT state dicts to ours."""

import math
import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from libreseg.networks.eomt import NORM_EPS, PATCH
from libreseg.networks.layers import IMAGENET_MEAN, IMAGENET_STD

Weights = dict[str, Tensor]

# Every rule that matches applies, in order. The rules serve transformers' EoMT (which LibreYOLO stores too), the
# authors' EoMT, and transformers' DINOv2.
_RENAMES = (
    (r"\b_orig_mod\.", ""),
    (r"^network\.(encoder\.(backbone\.)?)?|^embeddings\.|^encoder\.", ""),
    (r"^cls_token$", "class_token"),
    (r"^(reg_token|register_tokens)$", "registers"),
    (r"^(pos_embed|position_embeddings(\.weight)?)$", "positions"),
    (r"^(patch_embed\.proj|patch_embeddings\.projection)\.", "patches."),
    (r"^(q|query)\.weight$", "queries"),
    (r"^layers?\.", "blocks."),
    (r"\.attention\.attention\.(q|k|v)[a-z]+\.", r".\1_proj."),
    (r"\.(attn\.proj|attention\.out_proj|attention\.output\.dense)\.", ".proj."),
    (r"\.(attn|attention|mlp)\.", "."),
    (r"\.(ls1\.gamma|layer_scale1\.lambda1)$", ".proj.scale"),
    (r"\.(ls2\.gamma|layer_scale2\.lambda1)$", ".fc2.scale"),
    (r"^layernorm\.", "norm."),
    (r"^class_predictor\.", "class_head."),
    (r"^mask_head\.fc2\.", "mask_head.2."),
    (r"^mask_head\.fc1\.", "mask_head.0."),
    (r"^mask_head\.fc3\.", "mask_head.4."),
    (r"^upscale_block\.block\.", "upscale."),
    (r"^(upscale\.\d)\.conv1\.", r"\1.expand."),
    (r"^(upscale\.\d)\.conv2\.", r"\1.smooth."),
    (r"^(upscale\.\d)\.layernorm2d\.", r"\1.norm."),
)
_TRAINING_ONLY = ("criterion.empty_weight", "mask_token")


def renamed(foreign: Mapping[str, Tensor]) -> Weights:
    """Our names, with q, k and v fused and without the tables' leading axis."""
    weights = {}
    for key, tensor in foreign.items():
        for pattern, replacement in _RENAMES:
            key = re.sub(pattern, replacement, key)
        if key not in _TRAINING_ONLY:
            weights[key] = tensor.flatten(0, -2) if key in ("class_token", "registers", "positions") else tensor
    for key in [key for key in weights if ".q_proj." in key]:
        parts = [weights.pop(key.replace("q_proj", f"{part}_proj")) for part in "qkv"]
        weights[key.replace("q_proj", "qkv")] = torch.cat(parts)
    return weights


def patch_matrix(kernel: Tensor) -> Tensor:
    """A convolution's kernel (width, 3, 16, 16) as a matrix over channels-last patches."""
    return kernel.permute(0, 2, 3, 1).flatten(1)


def convert_eomt(foreign: Mapping[str, Tensor], settings: Mapping[str, Any]) -> tuple[dict[str, int], Weights]:
    """Our config and weights; `settings` is transformers' config.json, if any. Raises ValueError or KeyError."""
    weights = renamed(foreign)
    if "queries" not in weights or "class_head.weight" not in weights:
        raise ValueError("it is not an EoMT checkpoint")
    if "positions" not in weights:
        raise ValueError("it has no position table, like the DINOv3 files, which are differences from gated weights")
    for key, value in (("hidden_act", "gelu"), ("layer_norm_eps", NORM_EPS), ("patch_size", PATCH)):
        if settings.get(key, value) != value:
            raise ValueError(f"its config has {key}={settings[key]!r}, and only {value!r} is supported")
    for key, expected in (("pixel_mean", IMAGENET_MEAN), ("pixel_std", IMAGENET_STD)):
        if key in weights and not torch.allclose(weights.pop(key).flatten().float(), torch.tensor(expected), atol=2e-3):
            raise ValueError(f"its {key} is not ImageNet's")

    weights["patches.weight"] = patch_matrix(weights["patches.weight"])
    for stage in ("upscale.0.expand", "upscale.1.expand"):
        weights[f"{stage}.weight"] = weights[f"{stage}.weight"].permute(2, 3, 1, 0).flatten(0, 2)
        weights[f"{stage}.bias"] = weights[f"{stage}.bias"].repeat(4)
    queries, width = weights["queries"].shape
    config = {
        "classes": len(weights["class_head.weight"]) - 1,
        "width": width,
        "depth": len({key.split(".")[1] for key in weights if key.startswith("blocks.")}),
        "heads": settings.get("num_attention_heads", max(1, width // 64)),
        "query_blocks": len(weights.pop("attn_mask_probs")),
        "queries": queries,
        "grid": math.isqrt(len(weights["positions"])),
        "registers": len(weights["registers"]),
        "mlp_ratio": len(weights["blocks.0.fc1.weight"]) // width,
    }
    return config, weights
