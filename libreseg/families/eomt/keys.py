"""Other libraries' names for EoMT's and DINOv2's weights."""

import re
from collections.abc import Mapping

import torch
from torch import Tensor

from libreseg.families.network import Weights

# Every rule that matches applies, in order. The rules serve transformers' EoMT (which LibreYOLO stores too), the
# authors' EoMT, and transformers' DINOv2 and EoMT on DINOv3.
_RENAMES = (
    (r"\b_orig_mod\.", ""),
    (r"^network\.(encoder\.(backbone\.)?)?|^embeddings\.|^encoder\.", ""),
    (r"^cls_token$", "class_token"),
    (r"^(reg_token|register_tokens)$", "registers"),
    (r"^(pos_embed|position_embeddings(\.weight)?)$", "positions"),
    (r"^(patch_embed\.proj|patch_embeddings(\.projection)?)\.", "patches."),
    (r"^(q|query)\.weight$", "queries"),
    (r"^layers?\.", "blocks."),
    (r"\.attention\.attention\.(q|k|v)[a-z]+\.", r".\1_proj."),
    (r"\.(attn\.proj|attention\.o(ut)?_proj|attention\.output\.dense)\.", ".proj."),
    (r"\.mlp\.(up_proj|weights_in|w12)\.", ".fc1."),
    (r"\.mlp\.(down_proj|weights_out|w3)\.", ".fc2."),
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
_MAY_LACK_BIAS = re.compile(r"^blocks\.\d+\.(\w*proj|fc\d)\.weight$")
_TRAINING_ONLY = ("criterion.empty_weight", "mask_token")
_TOKEN_TABLES = ("class_token", "registers", "positions")


def renamed(foreign: Mapping[str, Tensor]) -> Weights:
    """Our names, with q, k and v fused, a SwiGLU's gates before its values, and without the tables' leading axis."""
    weights = {}
    for key, tensor in foreign.items():
        for pattern, replacement in _RENAMES:
            key = re.sub(pattern, replacement, key)
        if key not in _TRAINING_ONLY:
            weights[key] = tensor.flatten(0, -2) if key in _TOKEN_TABLES else tensor
    for key in [key for key in weights if _MAY_LACK_BIAS.search(key)]:
        weights.setdefault(key.replace(".weight", ".bias"), weights[key].new_zeros(len(weights[key])))
    for key in [key for key in weights if ".gate_proj." in key]:
        fused = key.replace("gate_proj", "fc1")
        weights[fused] = torch.cat([weights.pop(key), weights[fused]])
    for key in [key for key in weights if ".q_proj." in key]:
        parts = [weights.pop(key.replace("q_proj", f"{part}_proj")) for part in "qkv"]
        weights[key.replace("q_proj", "qkv")] = torch.cat(parts)
    return weights


def patch_matrix(kernel: Tensor) -> Tensor:
    """A convolution's kernel (width, 3, 16, 16) as a matrix over channels-last patches."""
    return kernel.permute(0, 2, 3, 1).flatten(1)
