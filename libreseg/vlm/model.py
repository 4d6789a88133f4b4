"""The prompted model that users hold, and its Segmenter."""

import time
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch

from libreseg.errors import DataError, ModelError, UsageError, preview, suggestion
from libreseg.hub.catalogue import Card, cards, label_set
from libreseg.inference.options import Options
from libreseg.inference.segmenter import OnError, Prediction, Segmenter
from libreseg.labels import Classes, Labels, Names, ordered_names
from libreseg.predictor import Predictor
from libreseg.progress import note
from libreseg.results.result import Result
from libreseg.runtimes import Device, choose_device
from libreseg.runtimes.memory import explaining_out_of_memory
from libreseg.sources.frames import Frame
from libreseg.tasks import TASKS, find_task
from libreseg.vlm.painting import panoptic_map
from libreseg.vlm.sensenova import SenseNova, choose_weight_type

_UNUSED_OPTIONS = ("imgsz", "batch", "conf")


class LibreVLM(Predictor):
    """A vision-language model that segments whatever classes it is asked for. Call it on a source to predict."""

    card: Card

    def __init__(
        self,
        model: str = "sensenova-vision",
        task: str | None = None,
        device: Device = "auto",
        precision: str = "auto",
        *,
        names: Names | None = None,
        things: Classes | None = None,
    ) -> None:
        """
        Args:
            model: "sensenova-vision". Its weights are 29.6 GB, and only for non-commercial use.
            task: Its only one, "panoptic".
            device: "auto" (CUDA, else the CPU), "cpu", "cuda", "cuda:1" or a GPU's number.
            precision: "bf16", or "auto", which holds the weights in 4 bits on a GPU that is too small for that.
            names: As in `set_classes`. By default, COCO's 133.
            things: As in `set_classes`.
        """
        self.card = _find_card(model)
        self.name, self._task = self.card.name, TASKS[self.card.task]
        if task is not None and find_task(task) != self._task:
            raise UsageError(f"task={task!r}, but {self.name} is a {self.task} model. Leave task= out.")
        self._labels = self._own_labels = label_set(self.card.labels or "")
        if things is not None and names is None:
            self._labels = replace(self._labels, things=self._labels.indices(things, "things"))
        if names is not None:
            self._vocabulary(names, things)  # so that a fault shows before the download

        note(self.card.note or "")
        chosen = choose_device(device)
        self.device = chosen if chosen.type == "cuda" else torch.device("cpu")
        self.precision = choose_weight_type(self.device, precision)
        self._model = SenseNova(self.card, self.device, self.precision)
        if names is not None:
            self.set_classes(names, things)

    def set_classes(self, names: Names, things: Classes | None = None) -> Self:
        """Ask for these classes from now on, and return the model.

        Args:
            names: Words or short phrases.
            things: The countable ones, by name or index. By default, all but those that COCO has as stuff.
        """
        labels = self._vocabulary(names, things)
        as_read = list(map(self._model.as_the_model_reads, labels.names))
        if alike := [name for name, read in zip(labels.names, as_read, strict=True) if as_read.count(read) > 1]:
            raise UsageError(f"names: the model cannot tell {preview(alike)} apart. Reword them.")
        self._labels = labels
        return self

    def __repr__(self) -> str:
        return f"LibreVLM({self.name!r}, device={str(self.device)!r}, precision={self.precision!r})"

    def _vocabulary(self, names: Names, things: Classes | None) -> Labels:
        try:
            labels = Labels(ordered_names(names))
        except (ValueError, TypeError) as error:
            raise UsageError(f"names: {error}.") from error
        if marked_up := [name for name in labels.names if "<" in name or ">" in name]:
            raise UsageError(f"names: {preview(marked_up)} has < or >, which would be read as a part of the prompt.")
        if things is not None:
            return replace(labels, things=labels.indices(things, "things"))
        known = self._own_labels
        countable = (index for index, name in enumerate(labels.names) if all(map(known.is_thing, known.called(name))))
        return replace(labels, things=tuple(countable))

    def _segmenter(self, options: Options) -> Segmenter:
        unused = [name for name in _UNUSED_OPTIONS if getattr(options, name) is not None]
        if unused or options.augment:
            raise UsageError(f"{(*unused, 'augment')[0]}= does not apply to {self.name}. Leave it out.")
        if options.device and choose_device(options.device) != self.device:
            raise UsageError(f"device={options.device!r}: this model stays on {self.device}. Open it with device=.")
        prompt_names = None if self._labels.names == self._own_labels.names else self._labels.names
        return PromptedSegmenter(self._labels, self._model, prompt_names, options.classes, self.device)

    def _identity(self) -> str:
        return f"{self.card.revision} {self.precision} {self._labels}"


@dataclass(frozen=True)
class PromptedSegmenter:
    """An image takes it so long that nothing is gained by working ahead."""

    labels: Labels
    model: SenseNova
    prompt_names: Sequence[str] | None
    wanted: tuple[int, ...] | None
    device: torch.device

    def segment(
        self, frames: Iterable[Frame], on_error: OnError | None = None, work_ahead: bool = True
    ) -> Generator[Prediction, None, None]:
        for frame in frames:
            try:
                image = frame.load()
            except DataError as error:
                if not on_error:
                    raise
                on_error(error)
                continue
            start = time.perf_counter()
            with explaining_out_of_memory("Free some, or use a GPU with more."):
                painting = self.model.paint(image, self.prompt_names)
            speed = {"inference": 1000 * (time.perf_counter() - start)}
            map = panoptic_map(painting, self.labels, self.wanted, frame.map_hw or (image.height, image.width))
            result = Result(image, map.to(self.device), self.labels.by_index, frame.item.path, frame.index, speed)
            yield Prediction(frame, result)


def _find_card(name: str) -> Card:
    prompted = [card for card in cards() if card.prompted]
    for card in prompted:
        spellings = (card.name, f"{card.name}-{card.size}", card.name.replace("-", ""), card.repo or "")
        if str(name).casefold() in map(str.casefold, spellings):
            return card
    hint = suggestion(str(name), (card.name for card in prompted))
    raise ModelError(f"There is no prompted model {name!r}.{hint} Open any other model with LibreYOLO.")
