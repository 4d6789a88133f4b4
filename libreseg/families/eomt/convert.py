"""Pure converters from other libraries' EoMT state dicts to ours."""

import math
import re
from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from libreseg.families.base import Converted, Normalisation
from libreseg.families.eomt.keys import patch_matrix, renamed
from libreseg.families.eomt.network import NORM_EPS, PATCH
from libreseg.families.network import IMAGENET_MEAN, IMAGENET_STD, NetworkState, Weights

_DINOV3 = "eomt_dinov3"
MODEL_TYPES = ("eomt", _DINOV3)

_HEAD_WIDTH = 64
_ROTARY_BASE = 100.0
_GELU, _SILU = ("gelu", "gelu_python"), ("silu", "swish")
_FIXED_SETTINGS = {
    "patch_size": (PATCH, [PATCH, PATCH]),
    "num_channels": (3,),
    "num_upscale_blocks": (2,),
    "quantization_config": (None,),
}
"""Fields of transformers' config.json, and the values that our network has."""
_SIZE_SETTINGS = {
    "hidden_size": "width",
    "num_hidden_layers": "depth",
    "num_blocks": "query_blocks",
    "num_queries": "queries",
    "num_register_tokens": "registers",
}
"""Fields that the weights' shapes give too, and our names for them."""


def recognises(tensors: Mapping[str, Tensor]) -> bool:
    return any(re.search(r"(^|\.)(q|query)\.weight$", key) for key in tensors) and any(
        re.search(r"(class_head|class_predictor)\.weight$", key) for key in tensors
    )


def check_settings(settings: Mapping[str, Any]) -> None:
    activations = _GELU + _SILU if settings.get("use_gated_mlp") else _GELU
    if (settings.get("rope_parameters") or {}).get("rope_type", "default") != "default":
        raise ValueError(f"its config has rope_parameters={settings['rope_parameters']!r}, which is not supported")
    for key, supported in (_FIXED_SETTINGS | {"hidden_act": activations}).items():
        if key in settings and settings[key] not in supported:
            raise ValueError(f"its config has {key}={settings[key]!r}, and only {supported[0]!r} is supported")
    size = settings.get("image_size")
    if isinstance(size, list | tuple) and len(set(size)) != 1:
        raise ValueError(f"it was trained with image_size={size!r}, and only square inputs are supported")


def convert(
    foreign: Mapping[str, Tensor], settings: Mapping[str, Any], normalisation: Normalisation | None
) -> Converted:
    weights = renamed(foreign)
    if "positions" not in weights and settings.get("model_type") != _DINOV3:
        raise ValueError(
            "it has no position table and no config.json. The authors' own DINOv3 files are differences from gated "
            "weights: use a folder or repo in transformers' layout"
        )
    if weights["patches.weight"].shape[1:] != (3, PATCH, PATCH):
        raise ValueError(f"its patches have the shape {tuple(weights['patches.weight'].shape[1:])}, not (3, 16, 16)")
    masking = weights.pop("attn_mask_probs")
    if (masking > 0).any():
        raise ValueError(
            f"its attn_mask_probs are {masking.tolist()}, so it still needs masked attention, which is not supported. "
            "Train on until they are annealed to 0"
        )
    if "pixel_mean" in weights:  # the authors' network holds its own
        mean, std = (tuple(weights.pop(key).flatten().tolist()) for key in ("pixel_mean", "pixel_std"))
        normalisation = Normalisation(mean, std)
    if normalisation:
        weights |= _with_normalisation(weights, normalisation)

    weights["patches.weight"] = patch_matrix(weights["patches.weight"])
    for stage in ("upscale.0.expand", "upscale.1.expand"):
        weights[f"{stage}.weight"] = weights[f"{stage}.weight"].permute(2, 3, 1, 0).flatten(0, 2)
        weights[f"{stage}.bias"] = weights[f"{stage}.bias"].repeat(4)
    queries, width = weights["queries"].shape
    config = {
        "classes": len(weights["class_head.weight"]) - 1,
        "width": width,
        "depth": len({key.split(".")[1] for key in weights if key.startswith("blocks.")}),
        "heads": settings.get("num_attention_heads", max(1, width // _HEAD_WIDTH)),
        "query_blocks": len(masking),
        "queries": queries,
        **_position_config(weights, settings),
        "registers": len(weights["registers"]),
        **_mlp_config(weights, settings),
    }
    if settings.get("layer_norm_eps", NORM_EPS) != NORM_EPS:
        config["norm_eps"] = settings["layer_norm_eps"]
    for key, ours in _SIZE_SETTINGS.items():
        if settings.get(key, config[ours]) != config[ours]:
            raise ValueError(f"its config has {key}={settings[key]!r}, but its weights have {config[ours]}")
    return Converted(NetworkState(config, weights), config["grid"] * PATCH)


def _position_config(weights: Weights, settings: Mapping[str, Any]) -> dict[str, Any]:
    size = settings.get("image_size")
    side = size[0] if isinstance(size, list | tuple) else size
    if "positions" in weights:
        return {"grid": _grid(weights["positions"], side)}
    if side is None:
        raise ValueError("its config has no image_size")
    rotary = settings.get("rope_parameters") or settings
    return {"grid": side // PATCH, "rotary_base": float(rotary.get("rope_theta", _ROTARY_BASE))}


def _mlp_config(weights: Weights, settings: Mapping[str, Any]) -> dict[str, Any]:
    width, hidden = weights["blocks.0.fc2.weight"].shape
    is_gated = len(weights["blocks.0.fc1.weight"]) == 2 * hidden
    for key in ("use_swiglu_ffn", "use_gated_mlp"):
        if settings.get(key) and not is_gated:
            raise ValueError(f"its config has {key}=True, but its weights have no gates")
    if is_gated:  # on DINOv3 `hidden_act` is the gate's and the heads'; on DINOv2 it is only the heads'
        is_silu = settings.get("hidden_act") in _SILU
        gate = "gelu" if settings.get("use_gated_mlp") and not is_silu else "silu"
        return {"mlp_gate": gate, "silu_heads": is_silu, "mlp_width": hidden}
    if hidden % width:
        return {"mlp_width": hidden}
    if settings.get("mlp_ratio", hidden // width) != hidden // width:
        raise ValueError(f"its config has mlp_ratio={settings['mlp_ratio']!r}, but its weights have {hidden // width}")
    return {"mlp_ratio": hidden // width}


def _with_normalisation(weights: Weights, normalisation: Normalisation) -> Weights:
    """A patch embedding that answers ImageNet's normalisation as this one answers its own: both are affine."""
    mean, std, our_mean, our_std = (torch.tensor(values) for values in (*normalisation, IMAGENET_MEAN, IMAGENET_STD))
    if torch.allclose(torch.cat([mean, std]), torch.cat([our_mean, our_std]), atol=1e-6):
        return {}
    kernel, bias = weights["patches.weight"].float(), weights["patches.bias"].float()
    return {
        "patches.weight": kernel * (our_std / std)[:, None, None],
        "patches.bias": bias + kernel.sum((2, 3)) @ ((our_mean - mean) / std),
    }


def _grid(positions: Tensor, stated_size: int | None) -> int:
    """The side of the position table, which must be a square."""
    count, side = len(positions), math.isqrt(len(positions))
    if stated_size is not None:
        if (stated_size // PATCH) ** 2 != count:
            raise ValueError(f"it states an image_size of {stated_size!r}, but has positions for {count} patches")
    elif (columns := _row_length(positions)) ** 2 != count:
        size = f"{count // columns * PATCH}x{columns * PATCH}"
        raise ValueError(f"its position table is for inputs of about {size}, and only square ones are supported")
    return side


def _row_length(positions: Tensor) -> int:
    """How many positions make a row, for a file that does not say: 36 x 64 are as many as 48 x 48.

    In a trained table, a position is more like the one below it than like that one's neighbours. A table that shows no
    such likeness is taken for a square.
    """
    count, side = len(positions), math.isqrt(len(positions))
    table = positions.float()
    table = F.normalize(table - table.mean(0))

    def likeness(lag: int) -> float:
        return float(table[lag:].flatten() @ table[:-lag].flatten()) / (count - lag)

    if side < 8:
        return side
    lengths = [length for length in range(side // 3, 3 * side) if count % length == 0]
    peaks = [length for length in lengths if likeness(length) > max(likeness(length - 1), likeness(length + 1))]
    best = max(peaks, key=likeness, default=side)
    is_clearly_better = likeness(best) > 0.3 and 1 - likeness(best) < 0.7 * (1 - likeness(side))
    return best if is_clearly_better else side
