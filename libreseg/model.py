"""The model that users hold. Each method checks its arguments and hands over to the package for its subject."""

import re
from collections.abc import Generator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from libreseg.cluster import Cluster, check_shareable
from libreseg.errors import DataError, ModelError, UnsupportedError, UsageError
from libreseg.evaluation import validate
from libreseg.evaluation.judges import JUDGES, PanopticJudge
from libreseg.export import export_onnx
from libreseg.files import PathLike, new_run, stamp
from libreseg.hub.checkpoint import Checkpoint, read_checkpoint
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
from libreseg.runtimes.cuda import CudaRuntime
from libreseg.sources.listing import Source
from libreseg.training.loop import train
from libreseg.training.settings import Asked, Place, Start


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
        compile: bool = False,
    ) -> None:
        self.device: torch.device = choose_device(device)
        self.precision = choose_precision(precision, self.device)
        self.name, self._asked, self._compile = str(model), (str(device), precision), compile
        checkpoint, self.card = resolve(model, task, names, things)
        if checkpoint.graph:
            if (device != "auto" and self.device.type != "cpu") or precision not in ("auto", "fp32"):
                raise UsageError(
                    f"{model} is an ONNX file, which runs on the CPU in fp32. Leave out device and precision."
                )
            self.device, self.precision = torch.device("cpu"), "fp32"
        if compile and (self.device.type != "cuda" or checkpoint.family != "eomt"):
            raise UsageError("compile=True is for EoMT on CUDA. Leave it out here.")
        self._hold(checkpoint)
        if self.card and self.card.note:
            note(self.card.note)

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
        if ray:
            check_shareable(listed)
        on_error = on_error or (_skip if listed.searched else None)
        saving = outputs = None
        if save or save_masks or save_json:
            model = (self._checkpoint.description(), stamp(self._checkpoint.origin), self.precision)
            settings: dict[str, Any] = {"model": model, "root": listed.root, "vid_stride": vid_stride}
            settings |= asdict(replace(pipeline.options, batch=None)) | {"save": (save, save_masks, save_json)}
            run = Run(project, name, exist_ok, resume, settings)
            outputs = Outputs(run.folder, self._checkpoint.labels, save, save_masks, save_json)
            saving, listed = (run, outputs), run.remaining(listed)
        if ray:
            written = self._cluster(ray, pipeline).predict(listed, outputs, on_error)
        else:
            written = predict_and_write(pipeline, listed, outputs, on_error)
        results: Generator[Result, None, None] = recorded(written, listed, saving, verbose)
        if stream:
            return results
        found = list(results)
        return found[0] if listed.single and found else found

    __call__ = predict

    def val(
        self,
        data: PathLike,
        *,
        split: str = "val",
        conf: float | None = None,
        imgsz: int | None = None,
        batch: int | None = None,
        save_json: bool = False,
        plots: bool = False,
        project: PathLike = "runs",
        name: str = "val",
        exist_ok: bool = False,
        ray: bool | str = False,
        verbose: bool = True,
    ) -> dict[str, Any]:
        """Score the model on a dataset's split: Panoptic Quality, or mIoU."""
        pipeline = self._pipeline(imgsz, batch, conf)
        if save_json and self.task != "panoptic":
            raise UsageError("save_json=True writes COCO panoptic files, so it needs a panoptic model.")
        judge = JUDGES[self.task](data, split, self._checkpoint.labels, verbose)
        folder = new_run(project, name, exist_ok) if save_json or plots else None
        json_folder = folder if save_json else None
        if ray:
            parts = self._cluster(ray, pipeline).tallies(judge, json_folder)
        else:
            parts = validate.tallies(judge, json_folder, pipeline, range(len(judge.sizes)))
        whole = validate.total(judge, parts, verbose)
        if json_folder and isinstance(judge, PanopticJudge):
            judge.write_json(json_folder, whole.annotations)
        if folder and plots:
            validate.write_plots(folder, pipeline, judge, whole)
        note(f"Saved to {folder}", verbose and bool(folder))
        return validate.metrics(whole)

    def train(
        self,
        data: PathLike | None = None,
        *,
        epochs: int | None = None,
        time: float | None = None,
        batch: int | None = None,
        imgsz: int | None = None,
        lr0: float | None = None,
        seed: int | None = None,
        patience: int | None = None,
        freeze: int | None = None,
        ce: float | None = None,
        dice: float | None = None,
        class_weights: Sequence[float] | None = None,
        flip: bool | None = None,
        workers: int = 2,
        resume: bool = False,
        project: PathLike = "runs",
        name: str = "train",
        exist_ok: bool = False,
        verbose: bool = True,
    ) -> dict[str, Any]:
        """Train a semantic model, which then holds its best weights. None is the default for the model and data."""
        self._require_semantic("train")
        asked = Asked(epochs, time, batch, imgsz, lr0, seed, patience, freeze, ce, dice, class_weights, flip)
        start = Start(
            self.card.name if self.card else self.name, self._checkpoint, self.card, self.device, self.precision
        )
        outcome = train(start, data, asked, Place(project, name, exist_ok, resume), workers, verbose)
        self.name, self.card = outcome["best_checkpoint"], None
        self._hold(read_checkpoint(Path(self.name)).in_memory())
        return outcome

    def export(self, format: str = "onnx", *, imgsz: int | None = None, path: PathLike | None = None) -> Path:
        """Write a semantic model as one ONNX file, by default in a new folder under `runs/`."""
        self._require_semantic("export")
        if str(format).lower() != "onnx":
            raise UsageError(f"format={format!r}: only 'onnx' is supported.")
        size = Options.checked(self._checkpoint, imgsz).imgsz
        stem = re.sub(r"-(panoptic|sem)(?![a-z0-9])", "-semantic", Path(self.name).stem or "model", flags=re.I)
        target = self._target(path) if path else new_run("runs", "export", False) / f"{stem}.onnx"
        if target.suffix.lower() in (".pt", ".bin", ".safetensors"):
            raise UsageError(f"path={str(target)!r} is a checkpoint's name. End it in .onnx.")
        export_onnx(self._checkpoint, size, target)
        return target

    def save(self, path: PathLike) -> Path:
        """Write one self-describing safetensors file."""
        self._require_weights("save")
        target = self._target(path)
        self._checkpoint.save(target)
        return target

    def __repr__(self) -> str:
        return (
            f"LibreYOLO({self.name!r}, task={self.task!r}, device={str(self.device)!r}, precision={self.precision!r})"
        )

    def _hold(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self._runtime = make_runtime(checkpoint, self.device, self.precision) if checkpoint.labels else None
        if isinstance(self._runtime, CudaRuntime):
            self._runtime.compiles = self._compile

    def _cluster(self, address: bool | str, pipeline: Pipeline) -> Cluster:
        if self._compile:
            raise UsageError("compile=True does not apply to ray=. Leave one of them out.")
        return Cluster(address, self._checkpoint, pipeline.options, *self._asked)

    def _target(self, path: PathLike) -> Path:
        target = Path(path).expanduser()
        if target.is_dir():
            raise UsageError(f"{target} is a folder. Pass a file's name.")
        if task_in_name(target.name) not in (None, self.task):
            raise UsageError(f"The name {target.name} says another task than this model's, {self.task}.")
        return target

    def _require_semantic(self, action: str) -> None:
        if self.task != "semantic":
            raise UnsupportedError(
                f"A panoptic model cannot {action}; it can predict, val and save. To {action} its class map, open it "
                "with task='semantic', or use a -semantic model."
            )
        self._require_weights(action)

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
