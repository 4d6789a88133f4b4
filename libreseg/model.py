"""The model that users hold. Each method checks its arguments and hands over to the package for its subject."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

from libreseg.errors import ModelError, UnsupportedError, UsageError
from libreseg.export import DEFAULT_OPSET, GraphForm, export_to_path, export_to_run
from libreseg.files import PathLike
from libreseg.habits import advising
from libreseg.hub.checkpoint import Checkpoint
from libreseg.hub.reading import is_export, is_our_file, read_checkpoint
from libreseg.hub.resolve import resolve
from libreseg.hub.upload import push
from libreseg.inference.options import Options
from libreseg.inference.segmenter import RemoteSegmenter, Segmenter
from libreseg.labels import Classes, Names
from libreseg.loading import make_pipeline, open_pipeline, open_runtime, settle_imgsz
from libreseg.predictor import Predictor
from libreseg.progress import note
from libreseg.runs.location import RunLocation
from libreseg.runs.run import write_named_file
from libreseg.runtimes import EXACT, Device, choose_device, choose_precision
from libreseg.runtimes.base import Runtime
from libreseg.runtimes.onnx import choose_onnx_device
from libreseg.tasks import TASKS, Task, task_in_name, with_task_suffix
from libreseg.training.folder import is_run_weights
from libreseg.training.initial import InitialModel
from libreseg.training.settings import overrides_among
from libreseg.training.train import TrainRequest, train


class LibreYOLO(Predictor):
    """A segmentation model. Call it on a source to predict."""

    @advising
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
        """
        Args:
            model: A local file or folder; else a catalogue name; else a Hub id, `owner/repo[@revision]`.
            task: Needed only when neither the name nor the file says. A panoptic model also runs as the other two.
            device: "auto" (CUDA, then MPS, then the CPU), "cpu", "mps", "cuda", "cuda:1" or a GPU's number.
            precision: "fp32" is the authors' exact recipe. "auto" is quicker: fp16 on CUDA, and on a CPU, pooled
                padding and bf16 where there is that. "bf16" and "fp16" change the type alone.
            names: Class names, as a list or by index, in place of the file's.
            things: The countable classes, by index or name, in place of the file's.
            compile: For EoMT on CUDA: apply torch.compile to each batch size that recurs.
        """
        self.name = str(model)
        if isinstance(model, str | os.PathLike) and is_export(Path(model).expanduser()):
            if compile or precision not in ("auto", "fp32"):
                raise UsageError(f"{model} is an ONNX file, which runs in fp32. Leave out precision and compile.")
            self.device, self._precision = choose_onnx_device(device), EXACT
        else:
            self.device = choose_device(device)
            self._precision = choose_precision(precision, self.device)
        self._asked_device, self._asked_precision, self._compile = device, precision, compile
        checkpoint, self.card = resolve(model, task, names, things)
        self._hold(checkpoint)
        if self.card and self.card.note:
            note(self.card.note)

    @property
    def precision(self) -> str:
        """The type in which it multiplies: "fp32", "bf16" or "fp16"."""
        return self._precision.name

    @property
    def imgsz(self) -> int:
        """The network's input side, unless a call says otherwise."""
        return self._checkpoint.imgsz

    @advising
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
        """Train a semantic or instance model, which then holds its best weights. None leaves a value to the model.

        Args:
            data: The dataset's folder or YAML file, or "shapes". A resumed run remembers its own.
            epochs: Passes over the data: 30, unless `time` is given.
            time: A budget in hours, validation included.
            batch: Crops in a step, per process.
            imgsz: The side that images are fitted to, in training and afterwards. By default, it is measured.
            lr0: The peak learning rate of the new layers.
            seed: With `epochs`, a CPU run repeats exactly.
            patience: Stop after this many validations with no better score; 0 never does.
            freeze: How many of the encoder's first stages to keep fixed, along with the stem.
            ce: The weight of cross-entropy.
            dice: The weight of Dice.
            class_weights: A loss weight for each class.
            flip: Mirror crops at random.
            workers: Threads that prepare batches.
            resume: Go on with the run whose last checkpoint this model is, or with this model's latest run.
            project: The folder of all runs.
            name: This run's folder in `project`. A number is added if it exists.
            exist_ok: Use that folder even if it exists, as long as it holds no weights.
            verbose: Show progress and notes on stderr.

        Returns:
            The best validation's scores, with `best_checkpoint`, `last_checkpoint` and `save_dir`.
        """
        if not self._task.trains:
            raise UnsupportedError(
                f"A {self.task} model cannot train; it can predict, val, save and export(outputs='queries'). To train "
                f"its weights, open it with {_task_choices(lambda task: task.trains)}."
            )
        self._require_weights("train")
        overrides = overrides_among(locals(), self._checkpoint.family.patch_size)
        known_as = self.card.name if self.card else self.name
        initial = InitialModel(known_as, self._checkpoint, self.card, self.device, self._precision)
        location = RunLocation(project, name, exist_ok)
        outcome = train(TrainRequest(initial, data, overrides, location, resume, workers, verbose))
        self.name, self.card = outcome["best_checkpoint"], None
        self._hold(read_checkpoint(Path(self.name)))
        return outcome

    @advising
    def export(
        self,
        format: str = "onnx",
        *,
        outputs: str | None = None,
        opset: int = DEFAULT_OPSET,
        imgsz: int | None = None,
        path: PathLike | None = None,
    ) -> Path:
        """Write the model as one ONNX file in fp32, and return its path.

        Args:
            format: "onnx".
            outputs: What the graph ends in: "queries", or for a semantic model "map". A panoptic model must be told.
            opset: ONNX's, from 17.
            imgsz: The graph's input side. By default, the model's.
            path: The file. By default, one in a new folder under `runs/`.
        """
        if outputs is None and not self._task.exports_by_default:
            raise UnsupportedError(
                f"A {self.task} graph ends in queries, which a program must decode. Pass outputs='queries' for that; "
                f"libreseg opens the file. Or open it with {_task_choices(lambda task: task.exports_by_default)}."
            )
        outputs = outputs or self._task.export_outputs[0]
        if outputs not in self._task.export_outputs:
            choices = " or ".join(map(repr, self._task.export_outputs))
            raise UsageError(f"outputs={outputs!r}: for the {self.task} task, pass {choices}.")
        self._require_weights("export")
        self._require_trained()
        if str(format).lower() != "onnx":
            raise UsageError(f"format={format!r}: only 'onnx' is supported.")
        if self._asked_precision not in ("auto", "fp32"):
            raise UsageError(f"precision={self.precision!r}: an export is always fp32. Open the model without it.")
        form = GraphForm(settle_imgsz(self._checkpoint, imgsz), outputs, opset)
        if not path:
            stem = with_task_suffix(Path(self.name).stem or "model", self._task)
            return export_to_run(self._checkpoint, form, f"{stem}.onnx")
        target = self._target(path)
        if target.suffix.lower() in (".pt", ".bin", ".safetensors"):
            raise UsageError(f"path={str(target)!r} is a checkpoint's name. End it in .onnx.")
        return export_to_path(self._checkpoint, form, target)

    def save(self, path: PathLike) -> Path:
        """Write one self-describing safetensors file, and return its path.

        Args:
            path: The file. It may replace this model's own file or an earlier save, but not a training run's weights.
        """
        self._require_weights("save")
        self._require_trained()
        target = self._target(path)
        write_named_file(target, self._checkpoint.encode(), self._may_save_over)
        return target

    def push_to_hub(self, repo_id: str, *, private: bool = True) -> str:
        """Upload the model and a card of its classes and scores, and return the repo's address.

        Args:
            repo_id: `owner/name` on the Hugging Face Hub, which `LibreYOLO` then opens. It is made if need be.
            private: Only False uploads to a public repo.
        """
        self._require_weights("upload")
        self._require_trained()
        return push(self._checkpoint, self.card, repo_id, private)

    def __repr__(self) -> str:
        return (
            f"LibreYOLO({self.name!r}, task={self.task!r}, device={str(self.device)!r}, precision={self.precision!r})"
        )

    def _hold(self, checkpoint: Checkpoint) -> None:
        self._checkpoint, self._task, self._labels = checkpoint, TASKS[checkpoint.task], checkpoint.labels
        self._rule = checkpoint.rule
        self._other_runtimes: dict[torch.device, Runtime] = {}
        if checkpoint.is_trained:
            self._runtime = open_runtime(checkpoint, self.device, self._precision, self._compile)
        elif self._compile:
            raise UsageError("compile=True is for prediction. Train the model first.")

    def _segmenter(self, options: Options) -> Segmenter:
        self._require_trained()
        return make_pipeline(self._checkpoint, self._runtime_on(options.device), options)

    def _runtime_on(self, asked: str | None) -> Runtime:
        choose = choose_onnx_device if self._checkpoint.graph else choose_device
        if asked is None or (device := choose(asked)) == self.device:
            return self._runtime
        if device not in self._other_runtimes:
            precision = choose_precision(self._asked_precision, device)
            self._other_runtimes[device] = open_runtime(self._checkpoint, device, precision)
        return self._other_runtimes[device]

    def _remote_segmenter(self, options: Options) -> RemoteSegmenter:
        if self._compile:
            raise UsageError("compile=True does not apply to ray=. Leave one of them out.")
        open_on = partial(open_pipeline, self._checkpoint, self._task, options, self._asked_precision)
        return RemoteSegmenter(
            open_on, can_use_gpu=str(options.device or self._asked_device) != "cpu" and not self._checkpoint.graph
        )

    def _identity(self) -> str:
        return f"{self._checkpoint.description()} {self._checkpoint.stamp} {self._precision}"

    def _target(self, path: PathLike) -> Path:
        target = Path(path).expanduser()
        if target.is_dir():
            raise UsageError(f"{target} is a folder. Pass a file's name.")
        if task_in_name(target.name) not in (None, self._task):
            raise UsageError(f"The name {target.name} says another task than this model's, {self.task}.")
        return target

    def _may_save_over(self, path: Path) -> bool:
        is_own_file = path.absolute() == Path(self.name).expanduser().absolute()
        return not is_run_weights(path) and (is_own_file or is_our_file(path, "safetensors"))

    def _require_weights(self, action: str) -> None:
        if self._checkpoint.graph:
            raise UnsupportedError(f"Cannot {action} an ONNX file. Open the checkpoint that it was exported from.")

    def _require_trained(self) -> None:
        if own_task := self._checkpoint.trained_for:
            raise ModelError(f"{self.name} has a {own_task} head. Train it first, or leave out task={self.task!r}.")
        if not self._checkpoint.is_trained:
            raise ModelError(
                f"{self.name} has no trained head. Train it first: libreseg train model={self.name} data=..."
            )


def _task_choices(qualifies: Callable[[Task], bool]) -> str:
    return " or ".join(f"task={task.name!r}" for task in TASKS.values() if qualifies(task))
