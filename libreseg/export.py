"""Writing a model as one ONNX file that describes itself."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch
from PIL import Image

from libreseg.errors import ExportError, LibresegError, OutputError, require_extra
from libreseg.families.network import NetworkState
from libreseg.formats.images import read_image
from libreseg.hub.catalogue import ASSETS
from libreseg.hub.checkpoint import METADATA_KEY, Checkpoint
from libreseg.hub.reading import is_our_file
from libreseg.runs.location import RunLocation
from libreseg.runs.run import Run, require_replaceable, write_named_file
from libreseg.runtimes.base import Window
from libreseg.runtimes.onnx import INPUT, OUTPUTS, OnnxRuntime
from libreseg.runtimes.portable import TorchRuntime

_OPSET = 18
_TOLERANCE = 5e-3  # on probabilities


def export_to_path(checkpoint: Checkpoint, imgsz: int, path: Path) -> Path:
    """It replaces an earlier export, and no other file."""
    with _exporting(path):
        require_replaceable(path, _is_export)
        write_named_file(path, _verified_graph(checkpoint, imgsz), _is_export)
    return path


def export_to_run(checkpoint: Checkpoint, imgsz: int, name: str) -> Path:
    with _exporting(name):
        graph = _verified_graph(checkpoint, imgsz)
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


def _verified_graph(checkpoint: Checkpoint, imgsz: int) -> bytes:
    weights = {
        key: tensor.float() if tensor.is_floating_point() else tensor for key, tensor in checkpoint.weights.items()
    }
    state = checkpoint.family.at_size(NetworkState(checkpoint.config, weights), imgsz)
    checkpoint = replace(checkpoint, config=state.config, weights=state.weights, imgsz=imgsz)
    graph = trace(checkpoint)
    _verify(checkpoint, graph)
    return graph


def trace(checkpoint: Checkpoint) -> bytes:
    example = torch.zeros(2, checkpoint.imgsz, checkpoint.imgsz, 3, dtype=torch.uint8)
    with _quiet_exporter():
        program = torch.onnx.export(
            checkpoint.network(),
            (example,),
            input_names=[INPUT],
            output_names=OUTPUTS,
            dynamic_shapes=({0: "batch"},),
            opset_version=_OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program
    model = program.model_proto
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


def _verify(checkpoint: Checkpoint, graph: bytes) -> None:
    """Compare with torch on a photo, at a batch size other than the traced one."""
    side = checkpoint.imgsz
    photo = read_image(ASSETS / "coffee.png").resize((side, side), Image.Resampling.BILINEAR)
    windows = [Window(photo, 0, 0, side)]
    (exported,) = OnnxRuntime(graph)(windows, None)
    (expected,) = TorchRuntime(checkpoint.network(), torch.device("cpu"), torch.float32)(windows, None)
    class_gap = float(abs(exported.probs - expected.probs).max())
    mask_gap = float((exported.masks.sigmoid() - expected.masks.sigmoid()).abs().max())
    if (gap := max(class_gap, mask_gap)) > _TOLERANCE:
        raise ExportError(f"The exported graph's probabilities differ from torch's by {gap:.2g}; nothing was written.")
