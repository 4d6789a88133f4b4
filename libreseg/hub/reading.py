"""Reading a model file of any supported layout. Its content decides, not its name, and no code in it is run."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import torch
from safetensors import safe_open

from libreseg.errors import ModelError, preview, require_extra
from libreseg.families.network import Weights
from libreseg.files import open_regular, stamp
from libreseg.hub import foreign
from libreseg.hub.checkpoint import METADATA_KEY, TRAINING_PREFIX, Checkpoint, from_description, opening
from libreseg.hub.download import SHARD_INDEX_SUFFIX, shard_names

Container = Literal["safetensors", "torch zip", "torch pickle", "onnx"]


def read_checkpoint(path: Path) -> Checkpoint:
    file_stamp = stamp(path)
    with opening(path):
        checkpoint = _read(path)
        return replace(checkpoint, weights=_copied(checkpoint.weights), origin=str(path), stamp=file_stamp)


def read_tensors(path: Path, prefix: str = "") -> Weights:
    """Copies of the tensors of a safetensors file whose keys have a prefix, without it."""
    with opening(path):
        tensors, _ = _map_safetensors(path)
        return {key.removeprefix(prefix): tensor.clone() for key, tensor in tensors.items() if key.startswith(prefix)}


def read_metadata(path: Path) -> dict[str, str]:
    """Of a safetensors or ONNX file; other files have none."""
    with opening(path):
        container = container_of(path)
        if container == "safetensors":
            with safe_open(path, "pt") as file:
                return file.metadata() or {}
        return _onnx_metadata(_parse_onnx(path.read_bytes())) if container == "onnx" else {}


def is_our_file(path: Path, container: Container) -> bool:
    try:
        with opening(path):
            return container_of(path) == container and METADATA_KEY in read_metadata(path)
    except ModelError:
        return False


def is_export(path: Path) -> bool:
    """By its first bytes alone."""
    with suppress(OSError, ValueError):
        return container_of(path) == "onnx"
    return False


def container_of(path: Path) -> Container:
    with open_regular(path) as file:
        head = file.read(9)
    if head[8:] == b"{":
        return "safetensors"
    if head.startswith((b"PK", b"\x80")):
        return "torch zip" if head.startswith(b"PK") else "torch pickle"
    if head.startswith(b"\x08"):
        return "onnx"
    raise ValueError("it is not a safetensors, PyTorch or ONNX file")


def _read(path: Path) -> Checkpoint:
    """Its tensors may map the file."""
    if path.name.endswith(SHARD_INDEX_SUFFIX):
        settings = foreign.transformers_settings(path.parent)
        shards = [_map_shard(path.with_name(name)) for name in shard_names(path)]
        return foreign.from_foreign({key: tensor for shard in shards for key, tensor in shard.items()}, settings)
    container = container_of(path)
    if container == "onnx":
        return _read_onnx(path)
    if container == "safetensors":
        tensors, metadata = _map_safetensors(path)
        if METADATA_KEY not in metadata:
            return foreign.from_foreign(tensors, _settings_beside(path))
        weights = {key: tensor for key, tensor in tensors.items() if not key.startswith(TRAINING_PREFIX)}
        return from_description(metadata[METADATA_KEY], weights)
    stored = _map_torch(path)
    if isinstance(stored.get("model"), dict):
        return foreign.from_foreign(stored["model"], foreign.libreyolo_settings(stored))
    if isinstance(stored.get("hyper_parameters"), Mapping):
        return foreign.from_foreign(stored["state_dict"], foreign.lightning_settings(stored["hyper_parameters"]))
    return foreign.from_foreign(stored.get("state_dict", stored), _settings_beside(path))


def _settings_beside(path: Path) -> foreign.ForeignSettings:
    """transformers' JSON files describe only the weights that transformers names."""
    is_named_by_transformers = path.name.partition(".")[0] in ("model", "pytorch_model")
    return foreign.transformers_settings(path.parent) if is_named_by_transformers else foreign.ForeignSettings()


def _map_safetensors(path: Path) -> tuple[Weights, dict[str, str]]:
    with safe_open(path, "pt") as file:
        return {key: file.get_tensor(key) for key in file.keys()}, file.metadata() or {}  # noqa: SIM118


def _map_torch(path: Path) -> dict[str, Any]:
    stored = torch.load(path, "cpu", weights_only=True, mmap=container_of(path) == "torch zip")
    if not isinstance(stored, dict):
        raise ValueError("it is not a state dict")
    return stored


def _map_shard(path: Path) -> Weights:
    if not path.is_file():
        raise ValueError(f"its shard {path.name} is missing")
    return _map_safetensors(path)[0] if container_of(path) == "safetensors" else _map_torch(path)


def _copied(weights: Weights) -> Weights:
    """So that the file may be replaced or deleted. Raises ValueError for NaN."""
    copies = {key: tensor.detach().clone() for key, tensor in weights.items()}
    floats = {key: tensor for key, tensor in copies.items() if tensor.is_floating_point() and tensor.element_size() > 1}
    if damaged := [key for key, tensor in floats.items() if not tensor.sum(dtype=torch.float32).isfinite()]:
        raise ValueError(f"its weights {preview(damaged)} hold NaN or infinity")
    return copies


def _read_onnx(path: Path) -> Checkpoint:
    graph = path.read_bytes()
    model = _parse_onnx(graph)
    metadata = _onnx_metadata(model)
    if METADATA_KEY not in metadata:
        raise ValueError("it is an ONNX file that libreseg did not export")
    checkpoint = from_description(metadata[METADATA_KEY], graph=graph)
    side = model.graph.input[0].type.tensor_type.shape.dim[1].dim_value
    ends_in_map = len(model.graph.output) == 1
    class_count = -1 if ends_in_map else model.graph.output[0].type.tensor_type.shape.dim[2].dim_value - 1
    if side not in (0, checkpoint.imgsz) or class_count not in (-1, len(checkpoint.labels)):  # 0 is an unstated size
        raise ValueError(f"its metadata is not that of its graph, which has {class_count} classes and imgsz={side}")
    return replace(checkpoint, graph_ends_in_map=ends_in_map)


def _parse_onnx(graph: bytes) -> Any:
    onnx = require_extra("onnx", "onnx")
    try:
        return onnx.load_from_string(graph)
    except require_extra("google.protobuf.message", "onnx").DecodeError as error:
        raise OSError(error) from error


def _onnx_metadata(model: Any) -> dict[str, str]:
    return {entry.key: entry.value for entry in model.metadata_props}
