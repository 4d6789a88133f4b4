"""Comparing one result with its truth, for each task."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from libreseg.arrays import as_numpy
from libreseg.data import PanopticDataset, SemanticDataset
from libreseg.data.coco import annotation, ids_picture, write_panoptic_json
from libreseg.errors import DataError, some
from libreseg.files import PathLike
from libreseg.labels import Labels
from libreseg.metrics import ConfusionMatrix, PanopticQuality
from libreseg.parallel import THREADS, ordered_map
from libreseg.progress import bar
from libreseg.results.maps import PanopticMap, SemanticMask
from libreseg.results.outputs import PANOPTIC
from libreseg.results.result import save_picture


class Judge:
    """A dataset whose labels have been checked, and the dataset's class for each of a model's."""

    dataset: Any

    def __init__(self, dataset: PanopticDataset | SemanticDataset, model: Labels, verbose: bool) -> None:
        self.dataset, self.labels = dataset, dataset.labels
        positions = self.labels.positions_in(model, "the dataset", "the model")
        self.to_dataset = {position: index for index, position in enumerate(positions)}
        self.sizes, _ = survey(dataset, verbose)

    def accumulator(self) -> Any:
        raise NotImplementedError

    def translated(self, found: Any) -> Any:
        """A predicted map in the dataset's classes. Classes that it lacks become void."""
        raise NotImplementedError

    def truth(self, index: int) -> Any:
        raise NotImplementedError

    def score(self, index: int, found: Any) -> Any:
        """An accumulator that holds this one translated map."""
        raise NotImplementedError


class PanopticJudge(Judge):
    def __init__(self, data: PathLike, split: str, model: Labels, verbose: bool) -> None:
        super().__init__(dataset := PanopticDataset(data, split), model, verbose)
        stems = [entry.png.stem[:100] for entry in dataset.annotations]
        distinct = len({stem.casefold() for stem in stems}) == len(stems)
        self._pngs = [f"{stem}.png" if distinct else f"{stem}-{at}.png" for at, stem in enumerate(stems)]
        ids = {index: id for id, index in dataset.index_of.items()}
        self._with_ids = replace(self.labels, ids=tuple(ids.get(at, -1) for at in range(len(self.labels))))
        self.to_dataset = {mine: theirs for mine, theirs in self.to_dataset.items() if theirs in ids}
        countable = [model.names[index] for index in model.things or () if index in self.to_dataset]
        if countable and not self.labels.things and dataset.config.get("things") is None:
            raise DataError(
                f"{dataset.file.path} marks no category as a thing, as CVAT and Datumaro exports do, but the model "
                f"counts {some(countable)}. Add `things: [...]` to {dataset.config.file}."
            )

    def accumulator(self) -> PanopticQuality:
        return PanopticQuality(self.labels.names, self.labels.things or ())

    def translated(self, found: PanopticMap) -> PanopticMap:
        ids = as_numpy(found.data)
        known = [segment for segment in found.segments_info if segment["category_id"] in self.to_dataset]
        if len(known) < len(found.segments_info):
            ids = ids * np.isin(ids, [segment["id"] for segment in known])
        return PanopticMap(ids, [s | {"category_id": self.to_dataset[s["category_id"]]} for s in known])

    def truth(self, index: int) -> PanopticMap:
        ids, segments = self.dataset.truth(index)
        renumbered = np.zeros_like(ids)  # for drawing, which wants small ids
        for number, segment in enumerate(segments, 1):
            renumbered[ids == segment["id"]] = number
        return PanopticMap(renumbered, [segment | {"id": number} for number, segment in enumerate(segments, 1)])

    def score(self, index: int, found: PanopticMap) -> PanopticQuality:
        quality = self.accumulator()
        quality.update(found.data, found.segments_info, *self.dataset.truth(index))
        return quality

    def write_png(self, folder: Path, index: int, found: PanopticMap) -> dict[str, Any]:
        """Returns the image's annotation, with the dataset's own ids."""
        entry, name = self.dataset.annotations[index], self._pngs[index]
        save_picture(ids_picture(found.data), folder / PANOPTIC / name)
        return {"image_id": entry.image_id, **annotation(name, found.segments_info, self._with_ids)}

    def write_json(self, folder: Path, annotations: list[dict[str, Any]]) -> None:
        own, things = self.dataset.file.labels, self.labels.things or ()
        labels = replace(own, things=tuple(at for at, id in enumerate(own.ids) if self.dataset.index_of[id] in things))
        images = [entry.image for entry in self.dataset.annotations]
        write_panoptic_json(folder / f"{PANOPTIC}.json", images, annotations, labels)


class SemanticJudge(Judge):
    def __init__(self, data: PathLike, split: str, model: Labels, verbose: bool) -> None:
        super().__init__(SemanticDataset(data, split), model, verbose)
        self._lookup = np.full(len(model) + 1, self.labels.ignore_index, np.int32)
        self._lookup[list(self.to_dataset)] = list(self.to_dataset.values())

    def accumulator(self) -> ConfusionMatrix:
        return ConfusionMatrix(self.labels.names, self.labels.ignore_index)

    def translated(self, found: SemanticMask) -> SemanticMask:
        return SemanticMask(self._lookup.take(as_numpy(found.data), mode="clip"), None, self.labels.ignore_index)

    def truth(self, index: int) -> SemanticMask:
        return SemanticMask(self.dataset.truth(index), None, self.labels.ignore_index)

    def score(self, index: int, found: SemanticMask) -> ConfusionMatrix:
        matrix = self.accumulator()
        matrix.update(found.data, self.dataset.truth(index))
        return matrix


JUDGES = {"panoptic": PanopticJudge, "semantic": SemanticJudge}


def survey(dataset: PanopticDataset | SemanticDataset, verbose: bool) -> tuple[list[tuple[int, int]], Counter[int]]:
    """Read every label once, so that a fault shows before any long work. Gives their sizes and class counts."""
    sizes, counts = [], Counter[int]()
    found = ordered_map(dataset.inspect, range(len(dataset)), 2 * THREADS)
    for size, more in bar("check", len(dataset), verbose, iterable=found, leave=False):
        sizes.append(size)
        counts.update(more)
    return sizes, counts
