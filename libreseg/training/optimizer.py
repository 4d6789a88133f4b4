"""One step of learning: AdamW, in mixed precision, with clipped gradients."""

from typing import Any

import torch

from libreseg.errors import LibresegError
from libreseg.families.recipe import Recipe
from libreseg.runtimes import Precision
from libreseg.training.batches import Batch
from libreseg.training.process_group import ProcessGroup
from libreseg.training.state import Moments

_LARGEST_GRADIENT_NORM = 1.0


class Optimizer:
    def __init__(
        self, recipe: Recipe, group: ProcessGroup, precision: Precision, moments: Moments, scaler_state: dict[str, Any]
    ) -> None:
        self._recipe, self._device, self._precision = recipe, group.device, precision
        recipe.to(group.device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self._loss_of = group.wrap(recipe)
        self._adamw = torch.optim.AdamW(recipe.parameter_groups(), betas=(0.9, 0.99), fused=True)
        self._adamw.load_state_dict(self._adamw.state_dict() | {"state": moments})
        for parameter, state in self._adamw.state.items():  # the fused step takes their memory layouts to be one
            state |= {key: torch.empty_like(parameter).copy_(value) for key, value in state.items() if value.ndim}
        self._scaler = torch.GradScaler(group.device.type, init_scale=1024.0, enabled=precision.name == "fp16")
        if scaler_state:
            self._scaler.load_state_dict(scaler_state)

    @property
    def moments(self) -> Moments:
        return self._adamw.state_dict()["state"]

    @property
    def scaler_state(self) -> dict[str, Any]:
        return self._scaler.state_dict()

    def step(self, batch: Batch, rate: float) -> float:
        """Returns the loss."""
        for group in self._adamw.param_groups:
            group["lr"] = rate * group["share"]
        with torch.autocast(self._device.type, self._precision.dtype, enabled=self._precision.name != "fp32"):
            loss = self._loss_of(batch.pixels.to(self._device), batch.classes.to(self._device))
        self._scaler.scale(loss).backward()
        self._scaler.unscale_(self._adamw)
        norm = torch.nn.utils.clip_grad_norm_(self._recipe.parameters(), _LARGEST_GRADIENT_NORM)
        if not self._scaler.is_enabled() and not norm.isfinite():  # the scaler skips such steps itself
            raise LibresegError("Training diverged. Lower lr0, or pass precision='fp32'.")
        self._scaler.step(self._adamw)
        self._scaler.update()
        self._adamw.zero_grad()
        return loss.item()
