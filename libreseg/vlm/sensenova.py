"""SenseNova-Vision, through the runtime in the libreyolo package. No other module knows of that package."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from PIL import Image

from libreseg.arrays import as_numpy
from libreseg.errors import LibresegError, UsageError, require_extra
from libreseg.hub.catalogue import Card
from libreseg.hub.download import fetch_folder
from libreseg.progress import note
from libreseg.vlm.painting import Painting

_EXTRA = "sensenova"
_OTHER_FILES = ["*.json", "*.txt", "ae.safetensors"]
_BYTES_IN_BF16 = 35 * 2**30
_BYTES_IN_4_BITS = 11 * 2**30
"""The weights, and room to work."""
_NOISE_SEED = 42

_ONE_AT_A_TIME = threading.Lock()
"""The runtime keeps its vocabulary on itself, and draws its noise from torch's global generator."""


def choose_weight_type(device: torch.device, precision: str) -> str:
    """The runtime's name for how it holds the weights. Raises if they would not fit."""
    if precision not in ("auto", "bf16"):
        raise UsageError(f"precision={precision!r}: for this model, pass 'auto' or 'bf16'.")
    free = _free_bytes(device)
    if free >= _BYTES_IN_BF16:
        return "bf16"
    may_quantise = device.type == "cuda" and precision == "auto"
    if may_quantise and free >= _BYTES_IN_4_BITS:
        note("The GPU is too small for the weights in bf16, so they are held in 4 bits.")
        return "nf4"
    needed = _BYTES_IN_4_BITS if may_quantise else _BYTES_IN_BF16
    raise LibresegError(
        f"There is not enough memory: this model needs {needed / 1e9:.0f} GB on {device}, and {free / 1e9:.0f} GB are "
        "free. Nothing was downloaded. LibreEoMTl-panoptic needs far less, for COCO's classes."
    )


class SenseNova:
    """Serves any number of threads, one at a time."""

    def __init__(self, card: Card, device: torch.device, weight_type: str) -> None:
        require_extra("accelerate", _EXTRA)
        runtime_type: Any = require_extra("libreyolo.models.sensenova.model", _EXTRA).LibreSenseNovaVision
        self._tuned_names = require_extra("libreyolo.models.sensenova.prompts", _EXTRA).COCO_PANOPTIC_NAMES
        assert card.repo and card.weights
        folder = fetch_folder(card.repo, card.revision, card.weights, _OTHER_FILES)

        class FromTheCache(runtime_type):
            def _ensure_weights(self) -> str:
                return str(folder)

        self._device = device
        with self._own_randomness():
            self._runtime = FromTheCache(task=card.task, device=str(device), dtype=weight_type, noise_seed=None)

    def paint(self, image: Image.Image, names: Sequence[str] | None) -> Painting:
        """Without `names`, it is prompted with COCO's classes as it learnt to spell them."""
        with self._own_randomness(), torch.no_grad():
            self._runtime.set_classes(list(names or self._tuned_names))
            painted = self._runtime.predict(image).panoptic
        class_of_value = {int(segment["id"]): int(segment["category_id"]) for segment in painted.segments_info}
        return Painting(as_numpy(painted.data), class_of_value)

    def as_the_model_reads(self, name: str) -> str:
        """Names that are equal in this form cannot be told apart in its answers."""
        return require_extra("libreyolo.models.sensenova.parsing", _EXTRA).normalize_category(name)

    @contextmanager
    def _own_randomness(self) -> Iterator[None]:
        """The same noise for each image, and the caller's generators as they were."""
        gpus = list(range(torch.cuda.device_count())) if self._device.type == "cuda" else []
        with _ONE_AT_A_TIME, torch.random.fork_rng(gpus):
            for generator in (torch.default_generator, *(torch.cuda.default_generators[gpu] for gpu in gpus)):
                generator.manual_seed(_NOISE_SEED)
            yield


def _free_bytes(device: torch.device) -> int:
    import psutil

    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.virtual_memory().available
