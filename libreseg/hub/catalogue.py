"""The cards and label sets in `models/`."""

import re
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import libreseg_models

from libreseg.files import read_yaml
from libreseg.hub.download import cached_weights
from libreseg.labels import Labels

CARDS = Path(libreseg_models.__file__).parent
ASSETS = Path(__file__).parents[1] / "assets"


@dataclass(frozen=True)
class Card:
    name: str
    family: str
    task: str
    size: str
    license: str
    imgsz: int | None = None
    labels: str | None = None
    """The label set's name. A card without one is an architecture to train, and `repo` holds its encoder."""
    queries: int | None = None
    score: str | None = None
    repo: str | None = None
    revision: str = "main"
    asset: str | None = None
    """Weights that ship in the package."""
    sample: str | None = None
    """An image in the package that suits the model better than the usual one."""
    note: str | None = None
    config: dict[str, Any] = field(default_factory=dict)

    @property
    def cached(self) -> bool:
        """Whether the model needs no download."""
        return self.repo is None or cached_weights(self.repo, self.revision) is not None


@cache
def cards() -> tuple[Card, ...]:
    """Every model in the catalogue."""
    found = (Card(path.stem, **_with_numbers(read_yaml(path))) for path in CARDS.glob("*.yaml"))
    return tuple(sorted(found, key=lambda card: (card.task, not card.score, "sbl".find(card.size), card.name)))


def find_card(name: str) -> Card | None:
    """The card of a name in any letter case, with or without `.pt`; `-sem` stands for `-semantic`."""
    wanted = re.sub(r"-sem\b", "-semantic", name.casefold().removesuffix(".pt"))
    return next((card for card in cards() if card.name.casefold() == wanted), None)


@cache
def label_set(name: str) -> Labels:
    return Labels.from_dict(read_yaml(CARDS / "labels" / f"{name}.yaml"))


def _with_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: item if key == "revision" else _with_numbers(item) for key, item in value.items()}
    return int(value) if value.isdecimal() else value
