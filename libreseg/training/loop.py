"""The training loop."""

import itertools
import math
import statistics
import time
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from libreseg.data.base import TrainingDataset
from libreseg.evaluation.validation import PartialScores, Validation
from libreseg.hub.checkpoint import Checkpoint
from libreseg.hub.reading import read_checkpoint
from libreseg.inference.options import Options
from libreseg.inference.pipeline import Pipeline
from libreseg.loading import make_pipeline, open_runtime
from libreseg.parallel import ordered_map, spread_indices
from libreseg.progress import bar, note
from libreseg.runtimes import Precision
from libreseg.tasks import TASKS
from libreseg.training.batches import Batches
from libreseg.training.folder import TrainingFolder
from libreseg.training.optimizer import Optimizer
from libreseg.training.process_group import ProcessGroup
from libreseg.training.scale import crops_per_image
from libreseg.training.schedule import SAMPLES_SHOWN, Schedule, rate_share
from libreseg.training.state import RunState

_SAVE_SECONDS = 300
_BAR_LAYOUT = "{l_bar}{bar}| {elapsed}<{remaining}{postfix}"


@dataclass(frozen=True)
class Workplace:
    """What a run works with, besides its state and its training data."""

    group: ProcessGroup
    precision: Precision
    validation: Validation
    folder: TrainingFolder | None
    best_path: Path
    began: float
    """By `time.monotonic`."""
    verbose: bool


class Trainer:
    def __init__(self, state: RunState, dataset: TrainingDataset, place: Workplace) -> None:
        self._place, self._dataset = place, dataset
        self._settings, self._progress = settings, progress = state.settings, state.progress
        self._description = replace(state.checkpoint, weights={})
        self._network = state.checkpoint.network().requires_grad_()
        self._task = TASKS[state.checkpoint.task]
        recipe = state.checkpoint.family.recipe(self._task.finds_objects)(
            self._network, settings.freeze, settings.ce, settings.dice, settings.class_weights
        )
        self._optimizer = Optimizer(recipe, place.group, place.precision, state.moments, progress.scaler)
        view = state.checkpoint.view
        self._short_side = view.short_side if view else settings.imgsz
        crops_per_epoch = len(dataset) * crops_per_image(self._short_side, settings.imgsz)
        steps_per_epoch = math.ceil(crops_per_epoch / (settings.batch * place.group.size))
        self._schedule = Schedule(settings, progress, steps_per_epoch, len(place.validation))
        self._clock_origin = place.began - progress.seconds
        self._losses: list[float] = []

    def run(self, workers: int) -> None:
        progress = self._progress
        if progress.step:
            self._recover_best()
        else:
            self._save()
        if self._settings.time and not progress.finished:
            progress.validation_cost = progress.validation_cost or self._estimate_validation()
            progress.seconds = self._now()
            if not progress.step:
                progress.seconds_to_start = progress.seconds
            if warning := self._schedule.overrun_warning():
                note(warning, self._place.group.is_main)
        self._train(workers)
        self._on_folder(self._save_samples)

    def _train(self, workers: int) -> None:
        group, progress, schedule = self._place.group, self._progress, self._schedule
        batch_numbers = itertools.count(progress.step * group.size + group.rank, group.size)
        make_batch = Batches(self._dataset, self._settings, self._short_side)
        batches = ordered_map(make_batch, batch_numbers, 2 * workers, workers)
        shown = bar("train", 1, self._place.verbose, initial=min(1, schedule.done), bar_format=_BAR_LAYOUT)
        saved_at = progress.seconds
        with closing(make_batch), closing(batches), shown:
            while not progress.finished:
                rate = self._settings.lr0 * rate_share(schedule.done)
                self._losses.append(self._optimizer.step(next(batches), rate))
                progress.step += 1
                progress.seconds = self._now()
                progress.finished = schedule.done >= 1
                shown.set_postfix_str(f"epoch {schedule.epoch:.1f}, loss {self._losses[-1]:.3f}", refresh=False)
                shown.update(min(1, schedule.done) - shown.n)

                ends_epoch = progress.finished or schedule.ends_epoch
                if ends_epoch:
                    self._end_epoch(rate)
                elif schedule.should_log:
                    self._log_row(rate)
                if ends_epoch or progress.seconds - saved_at > _SAVE_SECONDS:
                    self._save()
                    saved_at = progress.seconds

    def _log_row(self, rate: float) -> dict[str, float]:
        progress = self._progress
        row = {"epoch": round(self._schedule.epoch, 2), "step": progress.step, "time": round(progress.seconds, 1)}
        row |= {"lr": rate, "train/loss": statistics.fmean(self._losses)}
        self._losses.clear()
        progress.history.append(row)
        return row

    def _end_epoch(self, rate: float) -> None:
        progress, verbose = self._progress, self._place.verbose
        row = self._log_row(rate)
        line = f"epoch {row['epoch']:g}: loss {row['train/loss']:.4f}"
        if self._schedule.should_validate:
            metrics = self._validate_latest()
            scores = {key: value for key, value in metrics.items() if key.startswith("metrics/")}
            row |= scores
            line += f", {next(iter(scores)).removeprefix('metrics/')} {metrics['fitness']:.4f}"
        note(line, verbose)
        if not progress.finished and 0 < self._settings.patience <= progress.stale:
            progress.finished = True
            note(f"Stopping early: no better score in {progress.stale} validations.", verbose)

    def _validate_latest(self) -> dict[str, Any]:
        progress = self._progress
        self._place.group.share_buffers(self._network)
        metrics = self._metrics(self._checkpoint())
        progress.validation_cost = self._now() - progress.seconds
        progress.validation_spent += progress.validation_cost
        progress.seconds += progress.validation_cost
        progress.stale += 1
        if progress.is_beaten_by(metrics):
            progress.best, progress.stale = metrics | {"step": progress.step}, 0
        return metrics

    def _recover_best(self) -> None:
        """Score the best file afresh: it may be missing or behind the last one, and the data may have changed."""
        progress, best_path = self._progress, self._place.best_path
        may_be_best = progress.is_at_best or (bool(progress.best) and not best_path.is_file())
        progress.best = self._metrics(read_checkpoint(best_path)) if best_path.is_file() else {}
        if may_be_best and progress.is_beaten_by(metrics := self._metrics(self._checkpoint())):
            progress.best = metrics | {"step": progress.step}
            self._on_folder(lambda folder: folder.save_best(self._checkpoint()))
        self._on_folder(lambda folder: folder.save_log(self._checkpoint(), progress))

    def _metrics(self, checkpoint: Checkpoint) -> dict[str, Any]:
        """Through predict's own runtime, so that val gives the logged score again from the saved file."""
        group, validation = self._place.group, self._place.validation
        own_share = self._score(self._pipeline(checkpoint), range(group.rank, len(validation), group.size))
        return validation.total(group.gather(own_share)).scores.compute()

    def _estimate_validation(self) -> float:
        """From a few images, so that a `time` budget can leave room for the last validation."""
        pipeline, count = self._pipeline(self._checkpoint()), len(self._place.validation)
        self._score(pipeline, [0])  # only warms up
        indices, before = spread_indices(count, 3), self._now()
        self._score(pipeline, indices)
        return (self._now() - before) / len(indices) * count / self._place.group.size

    def _score(self, pipeline: Pipeline, indices: Iterable[int]) -> PartialScores:
        return self._place.validation.total(self._place.validation.score_each(pipeline, indices))

    def _pipeline(self, checkpoint: Checkpoint) -> Pipeline:
        runtime = open_runtime(checkpoint, self._place.group.device, self._place.precision)
        return make_pipeline(checkpoint, runtime, Options(conf=self._task.val_conf))

    def _checkpoint(self) -> Checkpoint:
        return replace(self._description, weights=self._network.state_dict(), training=self._record())

    def _record(self) -> dict[str, Any]:
        """For args.yaml and the checkpoints, which people share: so of the data's path, only its end."""
        dataset, best = self._dataset, self._progress.best
        settings = msgspec.structs.asdict(self._settings)
        settings |= {"model": Path(self._settings.model).name, "data": "/".join(dataset.config.file.parts[-2:])}
        data = {"labels": dataset.description, "train_images": len(dataset), "val_images": len(self._place.validation)}
        scores = {key: value for key, value in best.items() if key not in ("step", "fitness")}
        return {"settings": settings | {"precision": self._place.precision.name}, "data": data, "best_scores": scores}

    def _now(self) -> float:
        """Seconds into the run, by the main process's clock, so that all processes decide alike."""
        return self._place.group.gather(time.monotonic() - self._clock_origin)[0]

    def _save(self) -> None:
        self._progress.scaler = self._optimizer.scaler_state
        state = RunState(self._checkpoint(), self._optimizer.moments, self._settings, self._progress)
        self._on_folder(lambda folder: folder.save(state))

    def _save_samples(self, folder: TrainingFolder) -> None:
        validation, best = self._place.validation, read_checkpoint(self._place.best_path)
        folder.save_samples(validation.comparison(self._pipeline(best), spread_indices(len(validation), SAMPLES_SHOWN)))

    def _on_folder(self, action: Callable[[TrainingFolder], None]) -> None:
        folder = self._place.folder
        self._place.group.on_main(lambda: action(folder) if folder else None)
