"""From a checkpoint to a segmenter."""

from dataclasses import replace

import torch

from libreseg.errors import ModelError, UsageError
from libreseg.hub.checkpoint import Checkpoint
from libreseg.inference.framing import Framing
from libreseg.inference.mirroring import MirroringRuntime
from libreseg.inference.options import Options, check_imgsz
from libreseg.inference.pipeline import Pipeline
from libreseg.runtimes import Precision, choose_device, choose_precision, make_runtime
from libreseg.runtimes.base import Runtime
from libreseg.runtimes.onnx import OnnxRuntime
from libreseg.tasks import TASKS, Task


def open_runtime(checkpoint: Checkpoint, device: torch.device, precision: Precision, compile: bool = False) -> Runtime:
    if not checkpoint.graph:
        return make_runtime(checkpoint.network(), device, precision, compile)
    try:
        return OnnxRuntime(checkpoint.graph, len(checkpoint.labels), device)
    except Exception as error:
        if not type(error).__module__.startswith("onnxruntime"):  # whose errors share no base class
            raise
        raise ModelError(f"Cannot open {checkpoint.origin}: its graph is damaged ({error}).") from error


def make_pipeline(checkpoint: Checkpoint, runtime: Runtime, options: Options, task: Task | None = None) -> Pipeline:
    task = task or TASKS[checkpoint.task]
    if options.conf is None:
        options = replace(options, conf=task.default_conf)
    if checkpoint.graph_ends_in_map and (options.conf or options.confidence):
        raise UsageError("This file ends in a class map, so it has no confidence. Export it with outputs='queries'.")
    if options.augment:
        runtime = MirroringRuntime(runtime, task.finds_objects)
    decoder = task.make_decoder(checkpoint.labels, options)
    framing = Framing(
        settle_imgsz(checkpoint, options.imgsz), checkpoint.fit or task.fit, checkpoint.view, options.tile
    )
    return Pipeline(checkpoint.labels, runtime, decoder, framing, options.batch)


def open_pipeline(checkpoint: Checkpoint, task: Task, options: Options, precision: str, device: str) -> Pipeline:
    """All in one, for another process, where "auto" may mean something else."""
    chosen = choose_device(device)
    return make_pipeline(
        checkpoint, open_runtime(checkpoint, chosen, choose_precision(precision, chosen)), options, task
    )


def settle_imgsz(checkpoint: Checkpoint, imgsz: int | None) -> int:
    if imgsz is None:
        return checkpoint.imgsz
    check_imgsz(imgsz, checkpoint.family.patch_size)
    if checkpoint.graph and imgsz != checkpoint.imgsz:
        raise UsageError(f"imgsz={imgsz}: this file was exported at {checkpoint.imgsz}. Export it again.")
    return int(imgsz)
