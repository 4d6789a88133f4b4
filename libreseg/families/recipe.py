"""What differs between the families in training: defaults, first weights, learning rates and the loss."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from libreseg.errors import UsageError
from libreseg.families.losses import LossWeights
from libreseg.families.network import Weights

_WEIGHT_DECAY = 0.05

Stage = list[nn.Module | nn.Parameter]


class RecipeDefaults(NamedTuple):
    batch: int
    crop: int
    lr0: float
    freeze: int
    dice: float = 1.0


class Recipe(nn.Module):
    """A network with its loss, as one module for DistributedDataParallel to wrap."""

    head_prefix: str
    """Begins the names of the weights that have a row per class."""
    zoom: float
    """The default input size over the images' usual short side."""

    def __init__(
        self,
        network: Any,
        freeze: int = 0,
        ce: float = 1,
        dice: float = 1,
        class_weights: Sequence[float] | None = None,
    ) -> None:
        super().__init__()
        self.network = network
        self._ce, self._dice = ce, dice
        self.class_weights = nn.Buffer(torch.tensor(class_weights or [1.0] * network.config.classes))
        stages = self.stages()
        if freeze >= len(stages):
            raise UsageError(f"freeze={freeze}: this model's encoder has {len(stages) - 1} stages.")
        self._frozen = [part for stage in stages[: freeze + 1] for part in stage] if freeze else []
        for part in self._frozen:
            part.requires_grad_(False)

    @staticmethod
    def defaults(config: dict[str, Any], imgsz: int, on_cpu: bool, fine_tuning: bool) -> RecipeDefaults:
        raise NotImplementedError

    @staticmethod
    def config_for(config: dict[str, Any], classes: int) -> dict[str, Any]:
        """A card's or a checkpoint's config, completed for a dataset."""
        return config | {"classes": classes}

    @staticmethod
    def config_for_length(config: dict[str, Any], expected_steps: Callable[[], float]) -> dict[str, Any]:
        """A card's config, where the length of the run bears on it."""
        return config

    @staticmethod
    def encoder_weights(published: Weights) -> Weights:
        """A published encoder's weights under the network's names."""
        raise NotImplementedError

    def start_head(self, batches: Iterable[tuple[Tensor, Tensor]], fine_tuning: bool) -> None:
        """Fit the head to new classes before the first step, from as many of `batches` as it wants."""

    def stages(self) -> list[Stage]:
        """The encoder's modules and parameters from the input on: the stem, then what `freeze` counts."""
        raise NotImplementedError

    def rate_share(self, stages_above: int) -> float:
        """The learning rate, as a share of `lr0`, of the encoder's stage that has that many after it."""
        raise NotImplementedError

    def head_shares(self) -> list[tuple[float, Stage]]:
        """The same for those parts after the encoder that do not learn at `lr0` itself."""
        return []

    def forward(self, pixels: Tensor, target: Tensor) -> Tensor:
        """The loss, for uint8 RGB (B, S, S, 3) and crops (B, S, S) of the dataset's targets."""
        raise NotImplementedError

    @property
    def loss_weights(self) -> LossWeights:
        return LossWeights(self._ce, self._dice, self.class_weights)

    def parameter_groups(self) -> list[dict[str, Any]]:
        """By rate, and by whether weight decay applies. A stored run's optimiser state relies on this order."""
        encoder = [(self.rate_share(above), stage) for above, stage in enumerate(reversed(self.stages()))]
        share_of: dict[Tensor, float] = {}
        for share, parts in encoder + self.head_shares():
            for part in parts:
                share_of |= dict.fromkeys(part.parameters() if isinstance(part, nn.Module) else [part], share)
        groups: dict[tuple[float, float], list[Tensor]] = {}
        for name, parameter in self.network.named_parameters():
            if parameter.requires_grad:
                is_matrix_or_kernel = parameter.ndim > 1 and name.endswith(".weight")
                decay = _WEIGHT_DECAY if is_matrix_or_kernel else 0.0
                groups.setdefault((share_of.get(parameter, 1.0), decay), []).append(parameter)
        return [{"params": group, "share": share, "weight_decay": decay} for (share, decay), group in groups.items()]

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for part in self._frozen:
            if isinstance(part, nn.Module):
                part.eval()  # or batch norm's statistics would still move
        return self
