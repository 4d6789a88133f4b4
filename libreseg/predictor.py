"""predict and val, for any model that can give a Segmenter."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import astuple, replace
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack, overload

from libreseg import prediction
from libreseg.cluster import Cluster, shareable_items
from libreseg.errors import DataError, UsageError, require_count
from libreseg.evaluation.val import ValOutputs, gather, metrics_of
from libreseg.evaluation.validation import Validation
from libreseg.files import PathLike, stamp
from libreseg.formats.depth import DEFAULT_RULE, PixelRule, parse_bands
from libreseg.habits import advising, no_attribute
from libreseg.hub.catalogue import ASSETS, PHOTO, Card
from libreseg.inference.options import Options
from libreseg.inference.segmenter import OnError, RemoteSegmenter, Segmenter
from libreseg.labels import Classes, Labels
from libreseg.parallel import THREADS
from libreseg.progress import note
from libreseg.results.result import Result
from libreseg.runs.common_writers import label_writers
from libreseg.runs.location import RunLocation
from libreseg.runs.predictions import PredictionRun, SavePlan
from libreseg.runs.run import Run
from libreseg.runtimes import Device
from libreseg.serving import Limits, ServedModel, serve
from libreseg.sources.source import open_source
from libreseg.tasks import Task, names_of_tasks

Collection = list[Any] | tuple[Any, ...] | Iterator[Any]

_TASK_OPTIONS: dict[str, Callable[[Task], bool]] = {
    "confidence": lambda task: task.has_confidence,
    "tile": lambda task: task.tiles,
    "max_det": lambda task: task.ranks_objects,
    "iou": lambda task: task.ranks_objects,
}
"""The options that only some tasks take."""


class PredictArguments(TypedDict, total=False):
    """`predict`'s keywords, for its overloads."""

    conf: float | None
    classes: Classes | None
    imgsz: int | None
    batch: int | None
    max_det: int | None
    iou: float | None
    device: Device | None
    confidence: bool
    tile: bool | None
    augment: bool
    bands: Sequence[int] | None
    vid_stride: int
    color_format: str
    save: bool
    save_masks: bool
    save_json: bool
    save_txt: bool
    save_crop: bool
    save_csv: bool
    save_labels: str | None
    output_path: PathLike | None
    project: PathLike
    name: str
    exist_ok: bool
    resume: bool
    ray: bool | str
    on_error: OnError | None
    verbose: bool


class Predictor(ABC):
    """A subclass sets `_task` and `_labels`, and says how to make its segmenter. A call leaves nothing on it."""

    card: Card | None = None
    _task: Task
    _labels: Labels
    _rule: PixelRule = DEFAULT_RULE

    @abstractmethod
    def _segmenter(self, options: Options) -> Segmenter:
        """Raises UsageError for an option that the model cannot honour."""

    @abstractmethod
    def _identity(self) -> str:
        """Differs between models whose results may, so that a resumed run does not mix them."""

    def _remote_segmenter(self, options: Options) -> RemoteSegmenter:
        raise UsageError("This model does not run on Ray. Leave ray= out.")

    @property
    def task(self) -> str:
        """Such as "panoptic", "semantic" or "instance"."""
        return self._task.name

    @property
    def names(self) -> dict[int, str]:
        """Class names by index."""
        return self._labels.by_index

    @property
    def nb_classes(self) -> int:
        return len(self._labels)

    @property
    def sample_image(self) -> str:
        """The path of a picture in the package that suits the model."""
        return str(ASSETS / ((self.card and self.card.sample) or PHOTO))

    # A path or an array may turn out to hold several images, and then gives a list. It is typed as a Result all the
    # same: a Result acts as a list of itself, so code for either case checks.
    @overload
    def predict(
        self, source: object, *, stream: Literal[True], **arguments: Unpack[PredictArguments]
    ) -> Generator[Result, None, None]: ...
    @overload
    def predict(  # type: ignore[overload-overlap]
        self, source: Collection, *, stream: Literal[False] = False, **arguments: Unpack[PredictArguments]
    ) -> list[Result]: ...
    @overload
    def predict(
        self, source: object, *, stream: Literal[False] = False, **arguments: Unpack[PredictArguments]
    ) -> Result: ...
    @overload
    def predict(
        self, source: object, *, stream: bool, **arguments: Unpack[PredictArguments]
    ) -> Result | list[Result] | Generator[Result, None, None]: ...
    @advising
    def predict(
        self,
        source: object,
        *,
        conf: float | None = None,
        classes: Classes | None = None,
        imgsz: int | None = None,
        batch: int | None = None,
        max_det: int | None = None,
        iou: float | None = None,
        device: Device | None = None,
        confidence: bool = False,
        tile: bool | None = None,
        augment: bool = False,
        bands: Sequence[int] | None = None,
        stream: bool = False,
        vid_stride: int = 1,
        color_format: str = "bgr",
        save: bool = False,
        save_masks: bool = False,
        save_json: bool = False,
        save_txt: bool = False,
        save_crop: bool = False,
        save_csv: bool = False,
        save_labels: str | None = None,
        output_path: PathLike | None = None,
        project: PathLike = "runs",
        name: str = "predict",
        exist_ok: bool = False,
        resume: bool = False,
        ray: bool | str = False,
        on_error: OnError | None = None,
        verbose: bool = True,
    ) -> Result | list[Result] | Generator[Result, None, None]:
        """Segment one image, which gives a Result, or several or a video, which give a list of them.

        Args:
            source: A file, folder, glob, text file of paths, URL, stream or camera's number; a PIL image, bytes, or an
                array or tensor with 1, 3 or 4 channels first or last; or a list or iterator of these.
            conf: From 0 to 1. Panoptic: the class probability that a segment must pass, by default 0.8. Instance:
                the score that it must pass, by default 0.25. Semantic: less sure pixels become the ignore index.
            classes: Indices or names to keep. The rest becomes void.
            imgsz: The network's input side, a multiple of 16. By default, the model's.
            batch: The most network inputs in a pass. By default, what fits a GPU's free memory, up to 32; else 1.
            max_det: Instance: the most objects in an image. By default, 100 in each of its windows.
            iou: Instance: drop an object whose box overlaps a likelier one of its class by more. By default, none.
            device: For this call, in place of the model's. The model keeps a copy of its weights there.
            confidence: Semantic: also return each pixel's confidence, float32 (H, W).
            tile: Semantic and instance: True cuts an image into windows at the scale that the model learnt, or else at
                its own. False fits it whole. By default, a model that was trained here decides for each image.
            augment: Average with the answer for the mirrored image, in twice the time.
            bands: The indices, from 0, of red, green and blue among an image's bands. By default, the model's.
            stream: Give a generator, which reads only a little ahead.
            vid_stride: Take every nth frame of a video or an iterator.
            color_format: "bgr" (or "auto") or "rgb": the channel order of NumPy arrays. PIL images and tensors are RGB.
            save: Write each overlay, or a video of them.
            save_masks: Write each class map as a PNG.
            save_json: Write COCO panoptic PNGs and their JSON, or for instances a COCO results file.
            save_txt: Write each image's polygons as YOLO text.
            save_crop: Write a cut-out of each countable object, or of each class of a class map.
            save_csv: Write one table, with a row for each segment.
            save_labels: "coco", "labelme" or "yolo": write the images and their polygons as a dataset of that form.
            output_path: Save the overlays there: in a folder, or for one image or video, as a file.
            project: The folder of all runs.
            name: This run's folder in `project`. A number is added if it exists.
            exist_ok: Add to that folder even if it exists.
            resume: Go on with the latest run of the same model, source and settings, and skip what it has done.
            ray: Run on Ray: True, or a cluster's address.
            on_error: Gets the DataError of each unreadable image, which is then left out.
            verbose: Show progress and notes on stderr.
        """
        indices = None if classes is None or not self._labels else self._labels.indices(classes, "classes")
        options = self._checked(Options(imgsz, batch, conf, indices, confidence, tile, max_det, augment, iou), device)
        segmenter = self._segmenter(options)
        location, named_file = RunLocation(project, name, exist_ok), None
        if output_path:
            location, named_file = location.redirected(output_path)
            save = not named_file
        saving = {"save": save, "save_masks": save_masks, "save_json": save_json, "save_txt": save_txt}
        saving |= {"save_crop": save_crop, "save_csv": save_csv} | label_writers(save_labels)
        wanted = self._wanted_writers(**saving)
        if resume and not wanted:
            raise UsageError("resume=True goes on with saved outputs. Also pass save, save_masks or save_json.")
        listed = open_source(source, color_format, vid_stride, self._rule_with(bands))
        if named_file and not (isinstance(listed.items, list) and len(listed.items) == 1):
            raise UsageError(f"output_path={str(named_file)!r} is one file, but the source has more. Pass a folder.")
        cluster = Cluster(ray, self._remote_segmenter(options)) if ray else None
        if cluster:
            shareable_items(listed)
        on_error = on_error or (_report_skipped if listed.search else None)

        writers = {argument: writer_type(self._labels) for argument, writer_type in self._task.writer_types.items()}
        run = None
        if wanted:
            settings = [*self._settings(options), vid_stride, repr(listed.rule)]
            plan = SavePlan(location, resume, self._labels, writers, wanted, settings)
            run = PredictionRun(plan, listed, verbose)
            listed = run.remaining()
        wanted_writers = {argument: writers[argument] for argument in wanted}
        if cluster:
            encoded = cluster.segment_and_encode(self._task, listed, wanted_writers, on_error)
        else:
            encoded = prediction.segment_and_encode(segmenter, self._task, listed, wanted_writers, on_error)
        predictions = prediction.saved(encoded, listed, run, verbose)
        if named_file:
            predictions = prediction.saved_as(predictions, named_file)
        if verbose and tile is None:
            predictions = prediction.announcing_views(predictions)
        if stream:
            return prediction.results_of(predictions)
        results = prediction.result_list(predictions)
        return results[0] if listed.single and results and results[0].frame_idx is None else results

    __call__ = predict

    @advising
    def val(
        self,
        data: PathLike,
        *,
        split: str = "val",
        conf: float | None = None,
        imgsz: int | None = None,
        batch: int | None = None,
        max_det: int | None = None,
        iou: float | None = None,
        device: Device | None = None,
        tile: bool | None = None,
        augment: bool = False,
        save_json: bool = False,
        plots: bool = False,
        save_plots: bool = False,
        workers: int = THREADS,
        project: PathLike = "runs",
        name: str = "val",
        exist_ok: bool = False,
        ray: bool | str = False,
        verbose: bool = True,
    ) -> dict[str, Any]:
        """Score the model on a dataset, at its labels' resolution.

        Args:
            data: The dataset's folder or YAML file, or "shapes".
            split: "train", "val", "test", or except for panoptic labels, "all".
            conf: As in `predict`, but for instances 0 by default.
            imgsz: As in `predict`.
            batch: As in `predict`.
            max_det: As in `predict`.
            iou: As in `predict`.
            device: As in `predict`.
            tile: As in `predict`.
            augment: As in `predict`.
            save_json: Write the predictions as COCO panoptic files or a COCO results file, with the dataset's own ids.
            plots: Draw the scores by class, and the worst images beside their truth.
            save_plots: LibreYOLO's name for `plots`.
            workers: Threads that read the labels and score, beside the model.
            project: The folder of all runs.
            name: This run's folder in `project`. A number is added if it exists.
            exist_ok: Write in that folder even if it exists.
            ray: Run on Ray: True, or a cluster's address.
            verbose: Show progress and notes on stderr.

        Returns:
            The task's `metrics/...` as fractions, `fitness` (PQ, mIoU or mask AP), `speed/..._ms` and `per_class`.
        """
        conf = self._task.val_conf if conf is None else conf
        options = self._checked(
            Options(imgsz, batch, conf, tile=tile, max_det=max_det, augment=augment, iou=iou), device
        )
        require_count("workers", workers, 0)
        plots = plots or save_plots
        segmenter = self._segmenter(options)
        self._wanted_writers(save_json=save_json)
        cluster = Cluster(ray, self._remote_segmenter(options)) if ray else None
        validation = Validation(self._task, data, split, self._labels, self._rule, verbose)
        with ExitStack() as stack:
            outputs = None
            if save_json or plots:
                run = stack.enter_context(Run(RunLocation(project, name, exist_ok).create()))
                outputs = ValOutputs(run, validation, save_json, plots)
                data_file = validation.dataset.config.file
                outputs.begin([*self._settings(options), str(data_file), stamp(data_file), split])
            if cluster:
                parts = cluster.score(validation, save_json)
            else:
                parts = validation.score_each(segmenter, range(len(validation)), save_json, workers)
            total = gather(validation, parts, outputs, verbose)
            if outputs:
                outputs.finish(total, self._task, segmenter)
                note(f"Saved to {outputs.run.folder}", verbose)
        return metrics_of(total)

    def serve(
        self,
        host: str = "127.0.0.1",
        port: int = 8000,
        *,
        token: str | None = None,
        max_mb: int = 32,
        max_megapixels: int = 64,
        max_queue: int = 64,
    ) -> None:
        """Serve a page and an HTTP API until interrupted. It needs the `serve` extra.

        Args:
            host: The address to listen on. Any but loopback needs a token.
            port: With 0, any free one.
            token: What clients must send as a bearer token. By default, the variable LIBRESEG_TOKEN.
            max_mb: The largest request.
            max_megapixels: The largest image.
            max_queue: The most requests at once.
        """
        model = ServedModel(self._task, self._labels, self._rule, self._segmenter, self.sample_image)
        serve(model, host, port, token, Limits(max_mb, max_megapixels, max_queue))

    if not TYPE_CHECKING:  # or a checker would let any attribute pass

        def __getattr__(self, name: str) -> Any:
            raise no_attribute(self, name)

    def _checked(self, options: Options, device: Device | None = None) -> Options:
        for argument, takes_it in _TASK_OPTIONS.items():
            if getattr(options, argument) and not takes_it(self._task):
                raise UsageError(f"{argument}= is for {names_of_tasks(takes_it)} models. Leave it out.")
        tile = None if options.tile is None else bool(options.tile)
        return replace(options, tile=tile, device=None if device is None else str(device))

    def _rule_with(self, bands: Sequence[int] | None) -> PixelRule:
        try:
            return self._rule if bands is None else replace(self._rule, bands=parse_bands(bands))
        except ValueError as error:
            raise UsageError(f"bands={bands!r}: {error}.") from error

    def _wanted_writers(self, **arguments: bool) -> list[str]:
        wanted = [argument for argument, is_wanted in arguments.items() if is_wanted]
        if lacking := [argument for argument in wanted if argument not in self._task.writer_types]:
            able = names_of_tasks(lambda task: lacking[0] in task.writer_types)
            raise UsageError(
                f"{lacking[0]}=True is for {able} models. For a {self.task} one, use predict's save_masks=True."
            )
        return wanted

    def _settings(self, options: Options) -> list[str]:
        """All that shapes a result."""
        return [self._identity(), repr(astuple(replace(options, batch=None)))]


def _report_skipped(error: DataError) -> None:
    note(f"Skipped: {error}")
