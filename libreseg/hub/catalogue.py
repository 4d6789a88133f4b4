"""The cards and label sets in `models/`."""

from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import libreseg_models
import msgspec
import yaml

from libreseg.errors import ModelError
from libreseg.hub.download import cached_weights
from libreseg.labels import Labels

T = TypeVar("T")

CARDS = Path(libreseg_models.__file__).parent
ASSETS = Path(__file__).parents[1] / "assets"
PHOTO = "coffee.png"


class Card(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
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
    weights: str | None = None
    """The repo's main file, if it has none of the usual names."""
    prompted: bool = False
    """Whether it is a model for LibreVLM."""
    asset: str | None = None
    """Weights that ship in the package."""
    sample: str | None = None
    """An image in the package that suits the model better than the usual one."""
    note: str | None = None
    config: dict[str, Any] = msgspec.field(default_factory=dict)

    @property
    def names(self) -> dict[int, str]:
        """Its classes by index. A model to train has none."""
        return label_set(self.labels).by_index if self.labels else {}

    @property
    def cached(self) -> bool:
        """Whether the model needs no download."""
        return self.repo is None or cached_weights(self.repo, self.revision, self.weights) is not None


@cache
def cards() -> tuple[Card, ...]:
    """Every model in the catalogue."""
    return tuple(sorted(map(read_card, CARDS.glob("*.yaml")), key=_listing_order))


def find_card(name: str) -> Card | None:
    """The card of a `name` in any letter case, with or without `.pt`, and with any of its task's suffixes."""
    from libreseg.tasks import task_in_name, with_task_suffix  # here, since listing the catalogue does without it

    name = name.casefold().removesuffix(".pt")
    if task := task_in_name(name, loosely=True):
        name = with_task_suffix(name, task)
    return next((card for card in cards() if card.name.casefold() == name), None)


def read_card(path: Path) -> Card:
    return _read(path, Card, name=path.stem)


@cache
def label_set(name: str) -> Labels:
    return _read(CARDS / "labels" / f"{name}.yaml", Labels)


def _listing_order(card: Card) -> tuple[bool, bool, str, str, int, str]:
    """Published models first. Then by task and by licence, which keeps DINOv3's together, from small to large."""
    return not card.score, card.prompted, card.task, card.license, "sblg".find(card.size), card.name


def _read(path: Path, record_type: type[T], **more: Any) -> T:
    try:
        fields = yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        return msgspec.convert(fields | more, record_type)
    except (yaml.YAMLError, msgspec.ValidationError, TypeError) as error:
        raise ModelError(f"The catalogue's {path.name} is not valid: {error}") from error
