"""The networks, in plain torch. They know nothing of files or of other libraries' key names."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from libreseg.errors import some
from libreseg.networks.eomt import Eomt, EomtConfig
from libreseg.networks.layers import Network
from libreseg.networks.unet import Unet, UnetConfig

FAMILIES: dict[str, tuple[Any, Any]] = {"eomt": (Eomt, EomtConfig), "unet": (Unet, UnetConfig)}


def build(family: str, config: Mapping[str, Any]) -> Network:
    """A network with fresh weights."""
    network_type, config_type = FAMILIES[family]
    return network_type(config_type(**config))


def assemble(family: str, config: Mapping[str, Any], weights: Mapping[str, Tensor]) -> Network:
    """A network that holds `weights` themselves. Raises ValueError unless they fit it exactly."""
    with torch.device("meta"):
        network = build(family, config)
    expected = network.state_dict()
    problems = {
        "missing": expected.keys() - weights.keys(),
        "unexpected": weights.keys() - expected.keys(),
        "misshapen": {key for key in expected.keys() & weights.keys() if expected[key].shape != weights[key].shape},
    }
    if any(problems.values()):
        raise ValueError("; ".join(f"{kind} weights {some(sorted(keys))}" for kind, keys in problems.items() if keys))
    network.load_state_dict(weights, assign=True)
    return network.eval().requires_grad_(False)
