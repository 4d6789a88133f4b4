"""Writing a model as one ONNX file that describes itself."""

import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from libreseg.errors import ExportError, LibresegError, OutputError, require_count, require_extra
from libreseg.families.network import Network, NetworkState
from libreseg.formats.images import read_image
from libreseg.hub.catalogue import ASSETS, PHOTO
from libreseg.hub.checkpoint import METADATA_KEY, Checkpoint
from libreseg.hub.reading import is_our_file
from libreseg.runs.location import RunLocation
from libreseg.runs.run import Run, require_replaceable, write_named_file
from libreseg.runtimes.base import Queries, Window, stack_windows
from libreseg.runtimes.onnx import INPUT, OUTPUTS, OnnxRuntime
from libreseg.runtimes.portable import TorchRuntime

DEFAULT_OPSET = 18

_OLDEST_OPSET = 17
_LARGEST_FILE_BYTES = 2**31
_TOLERANCE = 5e-3  # on probabilities, and on the share of a map's pixels


@dataclass(frozen=True)
class GraphForm:
    imgsz: int
    outputs: str = "queries"
    opset: int = DEFAULT_OPSET

    def __post_init__(self) -> None:
        require_count("opset", self.opset, _OLDEST_OPSET)


class ClassMap(nn.Module):
    """A network with the semantic recipe for one window: uint8 RGB (B, S, S, 3) to class indices (B, S, S)."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixels: Tensor) -> Tensor:
        class_logits, masks = self.network(pixels)
        masks = F.interpolate(masks, pixels.shape[1:3], mode="bilinear").sigmoid()
        scores = class_logits.softmax(-1)[..., :-1].mT @ masks.flatten(2)
        return scores.argmax(1).unflatten(1, pixels.shape[1:3]).int()


def export_to_path(checkpoint: Checkpoint, form: GraphForm, path: Path) -> Path:
    """It replaces an earlier export, and no other file."""
    with _exporting(path):
        require_replaceable(path, _is_export)
        write_named_file(path, _verified_graph(checkpoint, form), _is_export)
    return path


def export_to_run(checkpoint: Checkpoint, form: GraphForm, name: str) -> Path:
    with _exporting(name):
        graph = _verified_graph(checkpoint, form)
        with Run(RunLocation("runs", "export").create()) as run:
            return run.write("export", name, graph)


def _is_export(path: Path) -> bool:
    return is_our_file(path, "onnx")


@contextmanager
def _exporting(target: object) -> Iterator[None]:
    for module in ("onnx", "onnxscript", "onnxruntime"):
        require_extra(module, "onnx")
    try:
        yield
    except OutputError as error:
        raise ExportError(str(error)) from error
    except LibresegError:
        raise
    except Exception as error:  # the exporter and ONNX Runtime share no base class
        cause = str(error).strip().partition("\n")[0]
        raise ExportError(f"Cannot export to {target}: {cause}") from error


def _verified_graph(checkpoint: Checkpoint, form: GraphForm) -> bytes:
    if (nbytes := 4 * sum(tensor.numel() for tensor in checkpoint.weights.values())) > _LARGEST_FILE_BYTES:
        raise ExportError(f"Its weights take {nbytes / 1e9:.1f} GB, and one ONNX file holds 2. Export a smaller model.")
    weights = {
        key: tensor.float() if tensor.is_floating_point() else tensor for key, tensor in checkpoint.weights.items()
    }
    state = checkpoint.family.at_size(NetworkState(checkpoint.config, weights), form.imgsz)
    checkpoint = replace(checkpoint, config=state.config, weights=state.weights, imgsz=form.imgsz)
    graph = trace(checkpoint, form)
    _verify(checkpoint, graph, form.outputs)
    return graph


def trace(checkpoint: Checkpoint, form: GraphForm) -> bytes:
    example = torch.zeros(2, checkpoint.imgsz, checkpoint.imgsz, 3, dtype=torch.uint8)
    with _quiet_exporter():
        program = torch.onnx.export(
            ClassMap(checkpoint.network()).eval() if form.outputs == "map" else checkpoint.network(),
            (example,),
            input_names=[INPUT],
            output_names=OUTPUTS[form.outputs],
            dynamic_shapes=({0: "batch"},),
            opset_version=form.opset,
            dynamo=True,
            verbose=False,
        )
    assert program
    model = program.model_proto
    if (reached := program.model.opset_imports[""]) != form.opset:  # the exporter only warns
        raise ExportError(f"This network cannot be written in opset {form.opset}. Pass opset={reached}.")
    for part in (model.graph, *model.graph.node):  # they hold stack traces, with the exporting machine's paths
        del part.metadata_props[:]
    model.metadata_props.add(key=METADATA_KEY, value=checkpoint.description())
    return model.SerializeToString()


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)


def _verify(checkpoint: Checkpoint, graph: bytes, outputs: str) -> None:
    """Compare with torch on a photo, at a batch size other than the traced one."""
    side, cpu = checkpoint.imgsz, torch.device("cpu")
    photo = read_image(ASSETS / PHOTO).resize((side, side), Image.Resampling.BILINEAR)
    windows = [Window(photo, 0, 0, side)]
    exported = OnnxRuntime(graph, len(checkpoint.labels), cpu)
    if outputs == "map":
        expected = ClassMap(checkpoint.network())(stack_windows(windows)[..., :3])
        gap = float((exported.outputs(windows)[0] != expected.numpy()).mean())
    else:
        gap = _gap(exported(windows, None)[0], TorchRuntime(checkpoint.network(), cpu, torch.float32)(windows, None)[0])
    if gap > _TOLERANCE:
        raise ExportError(f"The exported graph's answers differ from torch's by {gap:.2g}; nothing was written.")


def _gap(one: Queries, other: Queries) -> float:
    """In probability. The queries may be in another order, as where a network ranks its patches."""
    rows, other_rows = (
        torch.cat([torch.from_numpy(queries.probs), queries.masks.sigmoid().flatten(1)], 1) for queries in (one, other)
    )
    gaps = (rows - other_rows).abs().amax(1)
    moved = gaps > _TOLERANCE
    gaps[moved] = torch.cdist(rows[moved], other_rows, p=math.inf).amin(1)
    return float(gaps.max())
