"""Reading a model file of any supported layout, and writing ours."""

import json
import pickle
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from libreseg.errors import ModelError, require_extra
from libreseg.files import atomic
from libreseg.hub.download import CONFIG
from libreseg.hub.layouts import convert_eomt
from libreseg.labels import Labels, ordered_names
from libreseg.networks import FAMILIES, Network, assemble
from libreseg.networks.eomt import PATCH

FORMAT_VERSION = 1
METADATA_KEY = "libreseg"
_REMEDY = "`libreseg models` lists models that work."
TRAINING = "training/"
"""Begins the keys of what only a resumed run needs."""


@dataclass(frozen=True)
class Checkpoint:
    """A model as stored. Fields that a foreign file does not give are empty until `resolve` settles them."""

    family: str
    config: dict[str, Any]
    imgsz: int
    task: str = ""
    fit: str = ""
    """How an image meets the square input: "pad" fits its long side, "windows" its short side."""
    labels: Labels = field(default=Labels(()))
    weights: dict[str, Tensor] = field(default_factory=dict, repr=False)
    graph: bytes | None = field(default=None, repr=False)
    """An ONNX model, in place of weights."""
    origin: str = "the model"

    def network(self) -> Network:
        try:
            return assemble(self.family, self.config, self.weights)
        except (ValueError, KeyError, TypeError) as error:
            raise ModelError(f"Cannot open {self.origin}: {error}. {_REMEDY}") from error

    def in_memory(self) -> "Checkpoint":
        """A copy that no longer maps its file, so that the file can be replaced on any system."""
        return replace(self, weights={key: tensor.clone() for key, tensor in self.weights.items()})

    def description(self) -> str:
        """The JSON that makes a saved or exported file self-describing."""
        fields = {key: getattr(self, key) for key in ("family", "config", "imgsz", "task", "fit")}
        return json.dumps({"format_version": FORMAT_VERSION, **fields, **asdict(self.labels)})

    def save(self, path: Path) -> None:
        write_tensors(path, self.weights, {METADATA_KEY: self.description()})


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str]) -> None:
    with atomic(path) as partial:
        partial.write_bytes(save({key: tensor.cpu().contiguous() for key, tensor in tensors.items()}, metadata))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """A safetensors file's tensors, mapped rather than copied, and its metadata."""
    with safe_open(path, "pt") as file:
        return {key: file.get_tensor(key) for key in file.keys()}, file.metadata() or {}  # noqa: SIM118


def read_checkpoint(path: Path) -> Checkpoint:
    """Open a file by its content, whatever its name. No code in it is run."""
    try:
        with path.open("rb") as file:
            head = file.read(9)
        if head[8:] == b"{":
            checkpoint = _read_safetensors(path)
        elif head.startswith((b"PK", b"\x80")):
            checkpoint = _read_torch(path, mmap=head.startswith(b"PK"))
        elif head.startswith(b"\x08"):
            checkpoint = _read_onnx(path)
        else:
            raise ValueError("it is not a safetensors, PyTorch or ONNX file")
        return replace(checkpoint, origin=str(path))
    except pickle.UnpicklingError as error:
        raise ModelError(
            f"Cannot open {path}: it holds pickled Python objects, which could run code, or is damaged. "
            "Save its state dict alone, or as safetensors."
        ) from error
    except (SafetensorError, RuntimeError, EOFError, OSError) as error:
        raise ModelError(
            f"Cannot open {path}: it is unreadable, truncated or damaged ({str(error).split('. ')[0].strip()}). "
            "Delete it and download or copy it again."
        ) from error
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ModelError(f"Cannot open {path}: {cause}. {_REMEDY}") from error


def _described(description: str, **content: Any) -> Checkpoint:
    fields = json.loads(description)
    if fields["format_version"] > FORMAT_VERSION or fields["family"] not in FAMILIES:
        raise ValueError("a newer libreseg wrote it, so upgrade libreseg")
    stored = {key: fields[key] for key in ("family", "config", "imgsz", "task", "fit")}
    return Checkpoint(**stored, labels=Labels.from_dict(fields), **content)


def _read_safetensors(path: Path) -> Checkpoint:
    tensors, metadata = read_tensors(path)
    if METADATA_KEY in metadata:
        weights = {key: tensor for key, tensor in tensors.items() if not key.startswith(TRAINING)}
        return _described(metadata[METADATA_KEY], weights=weights)
    return _foreign(tensors, _settings_beside(path))


def _read_torch(path: Path, mmap: bool) -> Checkpoint:
    stored = torch.load(path, "cpu", weights_only=True, mmap=mmap)
    if not isinstance(stored, dict):
        raise ValueError("it is not a state dict")
    if isinstance(stored.get("model"), dict):  # LibreYOLO's
        settings = {"id2label": stored.get("names")}
        return _foreign(stored["model"], settings, stored.get("task") or "", stored.get("thing_class_ids"))
    return _foreign(stored.get("state_dict", stored), _settings_beside(path))


def _read_onnx(path: Path) -> Checkpoint:
    onnx, graph = require_extra("onnx", "onnx"), path.read_bytes()
    try:
        metadata = {entry.key: entry.value for entry in onnx.load_from_string(graph).metadata_props}
    except require_extra("google.protobuf.message", "onnx").DecodeError as error:
        raise OSError(error) from error
    if METADATA_KEY not in metadata:
        raise ValueError("it is an ONNX file that libreseg did not export")
    return _described(metadata[METADATA_KEY], graph=graph)


def _settings_beside(path: Path) -> dict[str, Any]:
    """transformers' config.json, which describes only the files that transformers names."""
    config = path.with_name(CONFIG)
    return json.loads(config.read_bytes()) if path.stem in ("model", "pytorch_model") and config.is_file() else {}


def _foreign(
    tensors: Mapping[str, Tensor], settings: Mapping[str, Any], task: str = "", things: list[int] | None = None
) -> Checkpoint:
    config, weights = convert_eomt(tensors, settings)
    names = ordered_names(settings["id2label"]) if settings.get("id2label") else ()
    if all(name in (f"LABEL_{index}", f"class_{index}") for index, name in enumerate(names)):
        names = ()  # placeholders that transformers and LibreYOLO write
    if names and len(names) != config["classes"]:
        raise ValueError(f"it has {len(names)} class names for {config['classes']} classes")
    labels = Labels.from_dict({"names": names, "things": things})
    return Checkpoint("eomt", config, config["grid"] * PATCH, task, labels=labels, weights=weights)
