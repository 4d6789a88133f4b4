"""The model that users hold. Each method checks its arguments and hands over to the package for its subject."""

from collections.abc import Generator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from libreseg.errors import DataError, ModelError, UnsupportedError, UsageError
from libreseg.files import PathLike
from libreseg.hub.checkpoint import Checkpoint
from libreseg.hub.resolve import resolve, task_in_name
from libreseg.inference.options import Options
from libreseg.inference.pipeline import OnError, Pipeline
from libreseg.inference.predict import predict_and_write, recorded
from libreseg.labels import Classes, Names
from libreseg.progress import note
from libreseg.results.outputs import Outputs
from libreseg.results.result import Result
from libreseg.results.run import Run
from libreseg.runtimes import Device, choose_device, choose_precision, make_runtime
from libreseg.sources.listing import Source


class LibreYOLO:
    """A segmentation model, from a catalogue name, a local file or folder, or a Hub id `owner/repo[@revision]`."""

    def __init__(
        self,
        model: PathLike,
        task: str | None = None,
        device: Device = "auto",
        precision: str = "auto",
        *,
        names: Names | None = None,
        things: Classes | None = None,
    ) -> None:
        self.device: torch.device = choose_device(device)
        self.precision = choose_precision(precision, self.device)
        self.name = str(model)
        checkpoint, self.card = resolve(model, task, names, things)
        if checkpoint.graph:
            if (device != "auto" and self.device.type != "cpu") or precision not in ("auto", "fp32"):
                raise UsageError(f"{model} is an ONNX file, which runs on the CPU in fp32. Leave out device and precision.")
            self.device, self.precision = torch.device("cpu"), "fp32"
        self._hold(checkpoint)

    @property
    def task(self) -> str:
        return self._checkpoint.task

    @property
    def names(self) -> dict[int, str]:
        return dict(enumerate(self._checkpoint.labels.names))

    @property
    def imgsz(self) -> int:
        return self._checkpoint.imgsz

    def predict(
        self,
        source: Any,
        *,
        conf: float | None = None,
        classes: Classes | None = None,
        imgsz: int | None = None,
        batch: int | None = None,
        confidence: bool = False,
        stream: bool = False,
        vid_stride: int = 1,
        color_format: str = "bgr",
        save: bool = False,
        save_masks: bool = False,
        save_json: bool = False,
        project: PathLike = "runs",
        name: str = "predict",
        exist_ok: bool = False,
        resume: bool = False,
        ray: bool | str = False,
        on_error: OnError | None = None,
        verbose: bool = True,
    ) -> Any:
        """Segment one image (a Result), several or a video (a list), or with `stream=True` a generator of them."""
        pipeline = self._pipeline(imgsz, batch, conf, classes, confidence)
        if save_json and self.task != "panoptic":
            raise UsageError("save_json=True writes COCO panoptic files. For a semantic model, pass save_masks=True.")
        if resume and not (save or save_masks or save_json):
            raise UsageError("resume=True goes on with saved outputs. Also pass save, save_masks or save_json.")
        listed = Source.of(source, color_format, vid_stride)
        on_error = on_error or (_skip if listed.searched else None)
        saving = outputs = None
        if save or save_masks or save_json:
            settings = {"model": self.name, "task": self.task, "root": listed.root, "vid_stride": vid_stride}
            settings |= asdict(replace(pipeline.options, batch=None)) | {"save": (save, save_masks, save_json)}
            run = Run(project, name, exist_ok, resume, settings)
            outputs = Outputs(run.folder, self._checkpoint.labels, save, save_masks, save_json)
            saving, listed = (run, outputs), run.remaining(listed)
        written = predict_and_write(pipeline, listed, outputs, on_error)
        results: Generator[Result, None, None] = recorded(written, listed, saving, verbose)
        if stream:
            return results
        found = list(results)
        return found[0] if listed.single and found else found

    __call__ = predict

    def save(self, path: PathLike) -> Path:
        """Write one self-describing safetensors file."""
        self._require_weights("save")
        target = Path(path).expanduser()
        if target.is_dir():
            raise UsageError(f"{target} is a folder. Pass a file name, such as {target / f'my-{self.task}.safetensors'}.")
        if task_in_name(target.name) not in (None, self.task):
            raise UsageError(f"The name {target.name} says another task than this model's, {self.task}.")
        self._checkpoint.save(target)
        return target

    def __repr__(self) -> str:
        return f"LibreYOLO({self.name!r}, task={self.task!r}, device={str(self.device)!r}, precision={self.precision!r})"

    def _hold(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self._runtime = make_runtime(checkpoint, self.device, self.precision) if checkpoint.labels else None

    def _pipeline(self, *options: Any) -> Pipeline:
        if not self._runtime:
            raise self._untrained()
        return Pipeline(self._checkpoint, self._runtime, Options.checked(self._checkpoint, *options))

    def _require_weights(self, action: str) -> None:
        if self._checkpoint.graph:
            raise UnsupportedError(f"Cannot {action} an ONNX file. Open the checkpoint that it was exported from.")
        if not self._runtime and action != "train":
            raise self._untrained()

    def _untrained(self) -> ModelError:
        return ModelError(f"{self.name} has no trained head. Train it first: libreseg train model={self.name} data=...")


def _skip(error: DataError) -> None:
    note(f"Skipped: {error}")
