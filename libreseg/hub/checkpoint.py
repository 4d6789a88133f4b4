"""A model as stored, and our own file format. docs/models.md describes the format."""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pickle import UnpicklingError
from typing import Any, Literal

import msgspec
import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from libreseg.errors import LibresegError, ModelError, UsageError
from libreseg.families import FAMILIES, Family
from libreseg.families.network import Network, NetworkState, Weights
from libreseg.formats.depth import DEFAULT_RULE, PixelRule, ValueRange, parse_bands
from libreseg.formats.text import to_json
from libreseg.inference.options import Fit, check_imgsz
from libreseg.inference.view import TrainedView
from libreseg.labels import Labels, ordered_names

FORMAT_VERSION = 2
METADATA_KEY = "libreseg"
TRAINING_METADATA_KEY = "libreseg_training"
TRAINING_PREFIX = "training/"
"""Begins the keys of the tensors that only a resumed run needs."""


@dataclass(frozen=True)
class Checkpoint:
    """Fields that a foreign file does not give are empty until `resolve` settles them. It does not map its file."""

    family: Family
    config: dict[str, Any]
    imgsz: int
    task: str = ""
    fit: Fit | None = None
    labels: Labels = field(default=Labels(()))
    weights: Weights = field(default_factory=dict, repr=False)
    graph: bytes | None = field(default=None, repr=False)
    """An ONNX model, in place of weights."""
    graph_ends_in_map: bool = False
    rule: PixelRule = DEFAULT_RULE
    view: TrainedView | None = None
    training: dict[str, Any] | None = field(default=None, repr=False)
    """The settings, data and scores of the run that made it."""
    origin: str = "the model"
    stamp: str = ""
    """Its file's, when it was read."""
    is_bare: bool = False
    """It came as a state dict alone, which has no place for class names."""
    trained_for: str = ""
    """The task of its weights, if `task` cannot decode them until they are trained again."""

    @property
    def is_trained(self) -> bool:
        """If not, it is only an architecture from the catalogue."""
        return bool(self.weights or self.graph)

    def network(self) -> Network:
        with opening(self.origin):
            return self.family.assemble(NetworkState(self.config, self.weights))

    def description(self) -> str:
        """The JSON that makes a saved or exported file self-describing."""
        model = {
            "family": self.family.name,
            "config": self.config,
            "imgsz": self.imgsz,
            "task": self.task,
            "fit": self.fit,
        }
        learnt = {"view": msgspec.to_builtins(self.view), "training": self.training}
        return to_json(
            {"format_version": FORMAT_VERSION, **model, **asdict(self.labels), **asdict(self.rule), **learnt}
        )

    def encode(self, training_tensors: Mapping[str, Tensor] | None = None, training_state: str | None = None) -> bytes:
        """As a safetensors file."""
        tensors = self.weights | {TRAINING_PREFIX + key: tensor for key, tensor in (training_tensors or {}).items()}
        metadata = {METADATA_KEY: self.description()}
        if training_state:
            metadata[TRAINING_METADATA_KEY] = training_state
        return safetensors.torch.save({key: tensor.cpu().contiguous() for key, tensor in tensors.items()}, metadata)


class _Version(msgspec.Struct):
    format_version: int


class _Description(_Version, forbid_unknown_fields=True):
    family: str
    config: dict[str, Any]
    imgsz: int
    task: str
    fit: Fit
    names: tuple[str, ...]
    things: tuple[int, ...] | None = None
    ids: tuple[int, ...] | None = None
    bands: tuple[int, ...] | None = None
    value_range: ValueRange | Literal["auto", "type"] = "auto"
    view: TrainedView | None = None
    training: dict[str, Any] | None = None


def _migrated(fields: dict[str, Any]) -> dict[str, Any]:
    """In version 1, a model that a user trained is one that knows no things. It learnt values scaled by their type."""
    if fields["format_version"] == 1 and fields.get("things") is None:
        return fields | {"value_range": "type"}
    return fields


def _checked_rule(described: _Description) -> PixelRule:
    value_range = described.value_range
    if not isinstance(value_range, str) and not -math.inf < value_range[0] < value_range[1] < math.inf:
        raise ValueError(f"its value_range of {value_range} is damaged")
    return PixelRule(None if described.bands is None else parse_bands(described.bands), value_range)


def from_description(text: str, weights: Weights | None = None, graph: bytes | None = None) -> Checkpoint:
    """Raises ValueError for a description that is damaged, or at odds with itself."""
    try:
        fields = json.loads(text)
        version = msgspec.convert(fields, _Version).format_version
        if version > FORMAT_VERSION:
            raise ValueError("a newer libreseg wrote it, so upgrade libreseg")
        described = msgspec.convert(_migrated(fields), _Description)
        if described.family not in FAMILIES:
            raise ValueError(f"its family {described.family!r} is unknown. If a newer libreseg wrote it, upgrade")
        family = FAMILIES[described.family]
        class_count = msgspec.convert(described.config, family.config_type).classes
        check_imgsz(described.imgsz, family.patch_size)
    except (json.JSONDecodeError, msgspec.ValidationError, UsageError) as error:
        raise ValueError(f"its metadata is damaged ({str(error).rstrip('.')})") from error
    if version < 1 or not described.task:
        raise ValueError("its metadata is damaged (it has no format version or no task)")
    labels = Labels(described.names, described.things, described.ids)
    check_labels(labels, class_count)
    return Checkpoint(
        family,
        described.config,
        described.imgsz,
        described.task,
        described.fit,
        labels,
        weights=weights or {},
        graph=graph,
        rule=_checked_rule(described),
        view=described.view,
        training=described.training,
    )


def check_labels(labels: Labels, class_count: int) -> None:
    """Raises ValueError unless a file's labels suit its network."""
    if len(labels) != class_count:
        raise ValueError(f"it has {len(labels)} class names for {class_count} classes")
    ordered_names(labels.names)
    if not all(0 <= index < class_count for index in labels.things or ()):
        raise ValueError(f"its things are not all among its {class_count} classes")
    if labels.ids is not None and not len(labels.ids) == len(set(labels.ids)) == class_count:
        raise ValueError(f"it does not have {class_count} distinct category ids")


@contextmanager
def opening(name: object) -> Iterator[None]:
    """Turns any fault of a model's files inside the block into a ModelError that names the model."""
    try:
        yield
    except LibresegError:
        raise
    except UnpicklingError as error:
        raise ModelError(
            f"Cannot open {name}: it holds pickled Python objects, which could run code, or is damaged. "
            "Save its state dict alone, or as safetensors."
        ) from error
    except (SafetensorError, RuntimeError, EOFError, OSError) as error:
        raise ModelError(
            f"Cannot open {name}: it is unreadable, truncated or damaged ({str(error).split('. ')[0].strip()}). "
            "Delete it and download or copy it again."
        ) from error
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ModelError(f"Cannot open {name}: {cause}. `libreseg models` lists models that work.") from error
