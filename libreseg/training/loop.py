"""The training loop."""

import itertools
import math
import time
from contextlib import closing
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from libreseg.data import SemanticDataset
from libreseg.data.config import DatasetConfig
from libreseg.errors import DataError, LibresegError, UsageError, require_count
from libreseg.evaluation import validate
from libreseg.evaluation.judges import SemanticJudge, survey
from libreseg.files import PathLike, new_run
from libreseg.hub.checkpoint import Checkpoint, read_checkpoint
from libreseg.inference.options import Options
from libreseg.inference.pipeline import Pipeline
from libreseg.parallel import ordered_map
from libreseg.progress import bar, note
from libreseg.runtimes import DTYPES, make_runtime
from libreseg.training import record
from libreseg.training.batches import Batches
from libreseg.training.recipes import RECIPES, Recipe
from libreseg.training.record import BEST, LAST, Progress
from libreseg.training.settings import Asked, Place, Settings, Start
from libreseg.training.setup import new_settings, resumed_settings
from libreseg.training.team import Team

_WARM_UP = 0.05
_VALIDATION_SHARE = 0.06
"""Of a `time` budget, the most that validation takes; epochs pass without it to keep to that."""
_SAVE_SECONDS = 300
_SAMPLES = 4


def train(
    start: Start, data: PathLike | None, asked: Asked, place: Place, workers: int, verbose: bool
) -> dict[str, Any]:
    began, given = time.monotonic(), asked.given()
    require_count("workers", workers, 0)
    if data is None and not place.resume:
        raise UsageError("train needs data=: a dataset's YAML, or 'shapes'.")
    file = None if data is None else str(DatasetConfig(data).file)
    with closing(Team(start.device)) as team, torch.random.fork_rng([]), torch.enable_grad():
        verbose = verbose and team.leads
        folder = team.by_leader(lambda: record.find_run(start.name, file, place)) if place.resume else None
        state = record.read_state(folder / LAST) if folder else None
        dataset = SemanticDataset(file or (state[0].data if state else ""), "train")
        sizes, counts = survey(dataset, verbose)
        judge = SemanticJudge(dataset.config.file, "val", dataset.labels, verbose)
        if not counts:
            raise DataError(f"Every pixel of the train split of {dataset.config.file} is ignored. Check its masks.")

        recipe_type, moments = RECIPES[start.checkpoint.family], dict[int, Any]()
        if folder and state:
            settings = resumed_settings(state[0], file, given)
            progress = replace(state[1], finished=state[1].finished and settings == state[0])
            checkpoint, moments = record.read_last(folder)
            if checkpoint.labels.names != dataset.labels.names:
                raise DataError(f"The classes of {settings.data} are not those that the run in {folder} began with.")
            recipe = recipe_type(checkpoint.network().requires_grad_(), settings)
            team.by_leader(lambda: record.publish(folder, checkpoint, progress))
            note(f"Resuming {folder} at step {progress.step}", verbose)
        else:
            note("Found no run to resume, so starting a new one.", verbose and place.resume)
            settings, progress = new_settings(start, str(file), dataset.labels, sizes, given), Progress()
            torch.default_generator.manual_seed(settings.seed)
            recipe = recipe_type.fresh(start, dataset.labels, settings)
            config = asdict(recipe.network.config)
            checkpoint = Checkpoint(
                start.checkpoint.family, config, settings.imgsz, "semantic", "windows", dataset.labels
            )
        home = folder or team.by_leader(lambda: new_run(place.project, place.name, place.exist_ok))
        blank = replace(checkpoint, weights={})
        loop = _Loop(team, recipe, blank, settings, progress, judge, home, start.precision, verbose)
        loop.run(dataset, moments, workers, began)
        team.by_leader(loop.write_samples)
    note(f"Best mIoU {progress.best['fitness']:.4f}. Saved to {home}", verbose)
    paths = {"best_checkpoint": str(home / BEST), "last_checkpoint": str(home / LAST), "save_dir": str(home)}
    return paths | {key: value for key, value in progress.best.items() if key != "step"}


def rate_share(done: float) -> float:
    """A linear warm-up, then a linear fall to nothing, over the part of the run that is `done`."""
    return max(0.02, done / _WARM_UP) if done < _WARM_UP else max(0.0, (1 - done) / (1 - _WARM_UP))


@dataclass
class _Loop:
    team: Team
    recipe: Recipe
    blank: Checkpoint
    """The model's description, without weights."""
    settings: Settings
    progress: Progress
    judge: SemanticJudge
    folder: Path
    precision: str
    verbose: bool
    losses: list[float] = field(default_factory=list)

    def run(self, dataset: SemanticDataset, moments: dict[int, Any], workers: int, began: float) -> None:
        team, settings, progress = self.team, self.settings, self.progress
        self.recipe.to(team.device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self.model = team.wrap(self.recipe)
        self.optimizer = torch.optim.AdamW(self.recipe.parameter_groups(), betas=(0.9, 0.99), fused=True)
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})
        for parameter, state in self.optimizer.state.items():  # the fused step takes their memory layouts to be one
            state |= {key: torch.empty_like(parameter).copy_(value) for key, value in state.items() if value.ndim}
        self.scaler = torch.GradScaler(team.device.type, 1024.0, enabled=self.precision == "fp16")
        if progress.scaler:
            self.scaler.load_state_dict(progress.scaler)
        self.epoch_steps = math.ceil(len(dataset) / (settings.batch * team.size))
        self.origin = began - progress.seconds
        if not progress.step:
            self._save()
        if settings.time and not progress.validation_cost:
            self._estimate_validation()
        saved = progress.seconds

        numbers = itertools.count(progress.step * team.size + team.rank, team.size)
        batches = ordered_map(Batches(dataset, settings), numbers, 2 * workers, workers)
        layout = "{l_bar}{bar}| {elapsed}<{remaining}{postfix}"
        with closing(batches), bar("train", 1, self.verbose, initial=min(1, self._done()), bar_format=layout) as shown:
            while not progress.finished:
                self._step(*next(batches), self._done())
                progress.step, progress.seconds = progress.step + 1, self._now()
                progress.finished = self._done() >= 1
                shown.set_postfix_str(
                    f"epoch {progress.step / self.epoch_steps:.1f}, loss {self.losses[-1]:.3f}", False
                )
                shown.update(min(1, self._done()) - shown.n)
                logged = progress.finished or progress.step % self.epoch_steps == 0
                if logged:
                    self._log()
                if logged or progress.seconds - saved > _SAVE_SECONDS:
                    self._save()
                    saved = progress.seconds

    def _done(self) -> float:
        """The share of the run that is over, by whichever of `epochs` and `time` is further on."""
        settings, progress = self.settings, self.progress
        by_steps = progress.step / (settings.epochs * self.epoch_steps) if settings.epochs else 0
        if not settings.time:
            return by_steps
        budget = 3600 * settings.time
        return max(by_steps, progress.seconds / max(budget / 2, budget - 1.15 * progress.validation_cost))

    def _now(self) -> float:
        """Seconds into the run, by the leader's clock, so that all processes decide alike."""
        return self.team.gather(time.monotonic() - self.origin)[0]

    def _estimate_validation(self) -> None:
        """From a few images, so that a `time` budget can leave room for the last validation."""
        pipeline, count = self._pipeline(self._checkpoint()), len(self.judge.sizes)
        for indices in ([0], range(0, count, math.ceil(count / 3))):  # the first pass only warms up
            before = self._now()
            validate.total(self.judge, validate.tallies(self.judge, None, pipeline, indices))
        self.progress.validation_cost = (self._now() - before) / len(indices) * count / self.team.size

    def _step(self, pixels: torch.Tensor, target: torch.Tensor, done: float) -> None:
        device = self.team.device
        self.rate = self.settings.lr0 * rate_share(done)
        for group in self.optimizer.param_groups:
            group["lr"] = self.rate * group["share"]
        with torch.autocast(device.type, DTYPES[self.precision], enabled=self.precision != "fp32"):
            loss = self.model(pixels.to(device), target.to(device))
        self.scaler.scale(loss).backward()
        self.scaler.unscale_(self.optimizer)
        norm = torch.nn.utils.clip_grad_norm_(self.recipe.parameters(), 1.0)
        if not (self.scaler.is_enabled() or norm.isfinite()):  # the scaler skips such steps itself
            raise LibresegError(f"Training diverged at step {self.progress.step}. Lower lr0, or pass precision='fp32'.")
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        self.losses.append(loss.item())

    def _checkpoint(self) -> Checkpoint:
        return replace(self.blank, weights=self.recipe.network.state_dict())

    def _pipeline(self, checkpoint: Checkpoint) -> Pipeline:
        return Pipeline(
            checkpoint, make_runtime(checkpoint, self.team.device, self.precision), Options(checkpoint.imgsz)
        )

    def _log(self) -> None:
        progress, loss = self.progress, sum(self.losses) / len(self.losses)
        self.losses.clear()
        row = {"epoch": round(progress.step / self.epoch_steps, 2), "step": progress.step, "lr": self.rate}
        progress.history.append(row | {"time": round(progress.seconds, 1), "train/loss": loss})
        line = f"epoch {row['epoch']:g}: loss {loss:.4f}"
        affordable = progress.validation_spent + progress.validation_cost <= _VALIDATION_SHARE * progress.seconds
        if progress.finished or not self.settings.time or affordable:
            line += f", mIoU {self._validate():.4f}"
        note(line, self.verbose)
        if not progress.finished and 0 < self.settings.patience <= progress.stale:
            progress.finished = True
            note(f"Stopping early: no better score in {progress.stale} validations.", self.verbose)

    def _validate(self) -> float:
        """Through predict's own runtime, so that val gives the logged score again from the saved file."""
        team, progress, judge = self.team, self.progress, self.judge
        team.share_buffers(self.recipe)
        share = range(team.rank, len(judge.sizes), team.size)
        own = validate.total(judge, validate.tallies(judge, None, self._pipeline(self._checkpoint()), share))
        metrics = validate.total(judge, team.gather(own)).scores.compute()
        progress.validation_cost = self._now() - progress.seconds
        progress.validation_spent += progress.validation_cost
        progress.seconds += progress.validation_cost
        progress.validated(metrics)
        return metrics["fitness"]

    def _save(self) -> None:
        self.progress.scaler = self.scaler.state_dict()
        moments = self.optimizer.state_dict()["state"]
        self.team.by_leader(lambda: record.save(self.folder, self._checkpoint(), moments, self.settings, self.progress))

    def write_samples(self) -> None:
        count, pipeline = len(self.judge.sizes), self._pipeline(read_checkpoint(self.folder / BEST))
        indices = range(0, count, math.ceil(count / _SAMPLES))
        validate.write_comparison(self.folder / "predictions.jpg", pipeline, self.judge, indices)
