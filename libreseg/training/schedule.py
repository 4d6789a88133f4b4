"""How far a run has come, and the learning rate there."""

import math
from dataclasses import dataclass

from libreseg.training.settings import Settings
from libreseg.training.state import Progress

_WARM_UP = 0.05
_BUDGET_SHARE_OF_ALL_VALIDATIONS = 0.06
"""Epochs pass without one to keep to this."""
_VALIDATION_MARGIN = 1.15
_CHART_SECONDS = 1.5
_SHORT_EPOCH, _FEW_EPOCHS, _LEAST_LOGGED_STEPS = 20, 2, 5
SAMPLES_SHOWN = 4


def rate_share(done: float) -> float:
    """A linear warm-up, then a linear fall to nothing, over the part of the run that is `done`."""
    return max(0.02, done / _WARM_UP) if done < _WARM_UP else max(0.0, (1 - done) / (1 - _WARM_UP))


@dataclass(frozen=True)
class Schedule:
    settings: Settings
    progress: Progress
    steps_per_epoch: int
    val_images: int

    @property
    def epoch(self) -> float:
        return self.progress.step / self.steps_per_epoch

    @property
    def ends_epoch(self) -> bool:
        return self.progress.step % self.steps_per_epoch == 0

    @property
    def done(self) -> float:
        """The share of the run that is over, by whichever of `epochs` and `time` is further on."""
        by_epochs = self.epoch / self.settings.epochs if self.settings.epochs else 0
        start = self.progress.seconds_to_start
        spent, allowed = self.progress.seconds - start, max(1e-9, self._training_seconds - start)
        by_time = spent / allowed if self.settings.time else 0
        return max(by_epochs, by_time)

    @property
    def should_log(self) -> bool:
        """Within an epoch. Where epochs are long or few, a row for each would be too little to draw."""
        if self.steps_per_epoch <= _SHORT_EPOCH and (self.settings.epochs or math.inf) > _FEW_EPOCHS:
            return False
        last_logged = self.progress.history[-1]["step"] if self.progress.history else 0
        return self.progress.step - last_logged >= max(_LEAST_LOGGED_STEPS, self.progress.step / 50)

    @property
    def should_validate(self) -> bool:
        """At an epoch's end."""
        progress = self.progress
        spent_by_then = progress.validation_spent + progress.validation_cost
        affordable = spent_by_then <= _BUDGET_SHARE_OF_ALL_VALIDATIONS * progress.seconds
        return progress.finished or not self.settings.time or affordable

    def overrun_warning(self) -> str | None:
        """Why a `time` budget cannot hold, if it cannot."""
        expected = max(self._training_seconds, self.progress.seconds) + self._closing_seconds
        if not self.settings.time or expected <= 1.001 * self._budget:
            return None
        return (
            f"time= allows {self._budget:.0f} s, but this run will take about {expected:.0f} s: starting took "
            f"{self.progress.seconds:.0f} s, and validating {self.val_images} images and drawing at the end takes "
            f"{self._closing_seconds:.0f} s. Allow more time, or use a smaller val split."
        )

    @property
    def _budget(self) -> float:
        return 3600 * (self.settings.time or 0)

    @property
    def _closing_seconds(self) -> float:
        images = self.val_images + min(SAMPLES_SHOWN, self.val_images)
        return _VALIDATION_MARGIN * self.progress.validation_cost * images / self.val_images + _CHART_SECONDS

    @property
    def _training_seconds(self) -> float:
        """At least half of the budget, however long the end takes."""
        return max(self._budget / 2, self._budget - self._closing_seconds)
