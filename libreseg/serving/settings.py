"""What a server is made from."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import NamedTuple

from libreseg.errors import require_count
from libreseg.formats.depth import PixelRule
from libreseg.inference.options import Options
from libreseg.inference.segmenter import Segmenter
from libreseg.labels import Labels
from libreseg.tasks import Task


class ServedModel(NamedTuple):
    task: Task
    labels: Labels
    rule: PixelRule
    make_segmenter: Callable[[Options], Segmenter]
    sample: str
    """The path of an image to try."""


class Access(NamedTuple):
    host: str
    is_loopback: bool
    token: str | None


@dataclass(frozen=True)
class Limits:
    max_mb: int
    max_megapixels: int
    max_queue: int

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            require_count(name, value)
