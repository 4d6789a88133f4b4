"""Writing a semantic model as one ONNX file that describes itself."""

import logging
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from libreseg import SAMPLE_IMAGE
from libreseg.errors import ExportError, LibresegError, require_extra
from libreseg.files import atomic
from libreseg.hub.checkpoint import METADATA_KEY, Checkpoint
from libreseg.networks.eomt import PATCH, resampled_positions
from libreseg.runtimes.base import TorchRuntime, Window
from libreseg.runtimes.onnx import INPUT, OUTPUTS, OnnxRuntime
from libreseg.sources.images import read_image

_OPSET = 18
_TOLERANCE = 5e-3  # on probabilities


def export_onnx(checkpoint: Checkpoint, imgsz: int, path: Path) -> None:
    for module in ("onnx", "onnxscript", "onnxruntime"):
        require_extra(module, "onnx")
    weights = {
        key: tensor.float() if tensor.is_floating_point() else tensor for key, tensor in checkpoint.weights.items()
    }
    config = dict(checkpoint.config)
    if "positions" in weights:  # ONNX has no antialiased resize to do this in the graph
        config["grid"] = imgsz // PATCH
        weights["positions"] = resampled_positions(weights["positions"], config["grid"])
    checkpoint = replace(checkpoint, config=config, weights=weights, imgsz=imgsz)
    try:
        with atomic(path) as partial:
            graph = _traced(checkpoint).SerializeToString()
            _verify(checkpoint, graph)
            partial.write_bytes(graph)
    except LibresegError:
        raise
    except Exception as error:  # the exporter and ONNX Runtime share no base class
        cause = str(error).strip().partition("\n")[0]
        raise ExportError(f"Cannot export to {path}: {cause}") from error


def _traced(checkpoint: Checkpoint) -> Any:
    example = torch.zeros(2, checkpoint.imgsz, checkpoint.imgsz, 3, dtype=torch.uint8)
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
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
    finally:
        logger.setLevel(level)
    assert program
    model = program.model_proto
    for part in (model.graph, *model.graph.node):  # they hold stack traces, with the exporting machine's paths
        del part.metadata_props[:]
    model.metadata_props.add(key=METADATA_KEY, value=checkpoint.description())
    return model


def _verify(checkpoint: Checkpoint, graph: bytes) -> None:
    """Compare with torch on a photo, at a batch size other than the traced one."""
    side = checkpoint.imgsz
    photo = read_image(Path(SAMPLE_IMAGE), SAMPLE_IMAGE).resize((side, side), Image.Resampling.BILINEAR)
    runtimes = OnnxRuntime(graph), TorchRuntime(checkpoint.network(), torch.device("cpu"), torch.float32)
    (ours,), (theirs,) = (runtime([Window(photo, (0, 0), side)], None) for runtime in runtimes)
    gaps = (
        float(abs(ours.probs - theirs.probs).max()),
        float((ours.masks.sigmoid() - theirs.masks.sigmoid()).abs().max()),
    )
    if not all(gap <= _TOLERANCE for gap in gaps):
        raise ExportError(
            f"The exported graph's probabilities differ from torch's by {max(gaps):.2g}; nothing was written."
        )
