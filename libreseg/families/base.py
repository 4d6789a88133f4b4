"""The Family seam: all that the loader, the runtimes, export and training know of a kind of network."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
import torch
from torch import Tensor

from libreseg.errors import UsageError, preview
from libreseg.families.network import Network, NetworkConfig, NetworkState
from libreseg.families.recipe import Recipe


class Normalisation(NamedTuple):
    """What a network was trained to take: (RGB / 255 - mean) / std."""

    mean: tuple[float, ...]
    std: tuple[float, ...]


class Converted(NamedTuple):
    state: NetworkState
    imgsz: int


@dataclass(frozen=True)
class Converter:
    """Pure functions that open other libraries' files. They raise ValueError or KeyError for what cannot run."""

    model_types: tuple[str, ...]
    """What transformers' config.json calls the family."""
    recognises: Callable[[Mapping[str, Tensor]], bool]
    check_settings: Callable[[Mapping[str, Any]], None]
    """Takes the fields of transformers' config.json, so it can refuse before the weights are at hand."""
    convert: Callable[[Mapping[str, Tensor], Mapping[str, Any], Normalisation | None], Converted]
    """Takes the tensors, those fields, and the normalisation if a file beside them states it."""


@dataclass(frozen=True)
class Family:
    name: str
    """As stored in cards and files."""
    config_type: type[NetworkConfig]
    network_type: Callable[[Any], Network]
    class_recipe: type[Recipe]
    patch_size: int
    """The input's side is a multiple of this."""
    at_size: Callable[[NetworkState, int], NetworkState] = lambda state, imgsz: state
    """The same network, made for another input size."""
    converter: Converter | None = None
    object_recipe: type[Recipe] | None = None
    """For a family that can tell objects apart."""

    def recipe(self, finds_objects: bool) -> type[Recipe]:
        if not finds_objects:
            return self.class_recipe
        if not self.object_recipe:
            raise UsageError(f"A {self.name} model cannot tell objects apart. Use an EoMT.")
        return self.object_recipe

    def build(self, config: Mapping[str, Any]) -> Network:
        """A network with fresh weights. Raises ValueError for a bad config."""
        try:
            return self.network_type(msgspec.convert(config, self.config_type))
        except msgspec.ValidationError as error:
            raise ValueError(f"its config is not valid: {error}") from error

    def assemble(self, state: NetworkState) -> Network:
        """A network for inference that shares the memory of the weights. Raises ValueError unless they fit exactly."""
        with torch.device("meta"):
            network = self.build(state.config)
        expected, given = network.state_dict(), state.weights
        shared = expected.keys() & given.keys()
        faults = {
            "missing": expected.keys() - shared,
            "unexpected": given.keys() - shared,
            "misshapen": {key for key in shared if expected[key].shape != given[key].shape},
            "quantised": {key for key in shared if expected[key].is_floating_point() and not _is_float(given[key])},
        }
        if any(faults.values()):
            raise ValueError(
                "; ".join(f"{kind} weights {preview(sorted(keys))}" for kind, keys in faults.items() if keys)
            )
        network.load_state_dict(given, assign=True)
        return network.eval().requires_grad_(False)


def _is_float(tensor: Tensor) -> bool:
    return tensor.is_floating_point() and tensor.element_size() > 1
