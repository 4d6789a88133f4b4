"""Panoptic val."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from libreseg.arrays import as_numpy
from libreseg.data import PanopticDataset
from libreseg.errors import DataError, preview
from libreseg.formats.coco import Annotation, coco_segments, encode_ids, encode_panoptic_json
from libreseg.labels import Labels
from libreseg.metrics import PanopticQuality
from libreseg.results.maps import PanopticMap
from libreseg.tasks.evaluator import Evaluator, PredictionFile
from libreseg.tasks.panoptic.writer import CocoPanopticWriter

_LONGEST_STEM = 100


class PanopticEvaluator(Evaluator):
    dataset: PanopticDataset
    index_name = CocoPanopticWriter.index_name

    def __init__(self, dataset: PanopticDataset, model_labels: Labels) -> None:
        super().__init__(dataset, model_labels)
        category_of_class = {index: id for id, index in dataset.class_of_category.items()}
        self.dataset_class_of = {
            model_index: index for model_index, index in self.dataset_class_of.items() if index in category_of_class
        }
        ids = tuple(category_of_class.get(index, -1) for index in range(len(self.labels)))
        self._labels_with_ids = replace(self.labels, ids=ids)
        self._png_names = _distinct_names([annotation.png.stem[:_LONGEST_STEM] for annotation in dataset.annotations])

        countable = [model_labels.names[index] for index in model_labels.things or () if index in self.dataset_class_of]
        if countable and dataset.things_are_unmarked:
            raise DataError(
                f"{dataset.file.path} marks no category as a thing, as CVAT and Datumaro exports do, but the model "
                f"counts {preview(countable)}. Add `things: [...]` to {dataset.config.file}."
            )

    def empty_scores(self) -> PanopticQuality:
        return PanopticQuality(self.labels.names, self.labels.things or ())

    def translate(self, map: PanopticMap) -> PanopticMap:
        ids = as_numpy(map.data)
        segments = [
            segment | {"category_id": self.dataset_class_of[segment["category_id"]]}
            for segment in map.segments_info
            if segment["category_id"] in self.dataset_class_of
        ]
        if len(segments) < len(map.segments_info):
            ids = ids * np.isin(ids, [segment["id"] for segment in segments])
        return PanopticMap(ids, segments)

    def score(self, index: int, map: PanopticMap) -> PanopticQuality:
        quality = self.empty_scores()
        quality.update(map.data, map.segments_info, *self.dataset.truth(index))
        return quality

    def truth(self, index: int) -> PanopticMap:
        ids, segments = self.dataset.truth(index)
        renumbered = np.zeros_like(ids)  # drawing wants small ids
        for number, segment in enumerate(segments, 1):
            renumbered[ids == segment["id"]] = number
        return PanopticMap(renumbered, [segment | {"id": number} for number, segment in enumerate(segments, 1)])

    def encode_prediction(self, index: int, map: PanopticMap) -> PredictionFile:
        """With the dataset's own image and category ids."""
        name = self._png_names[index]
        segments = coco_segments(map.segments_info, self._labels_with_ids)
        annotation = replace(self.dataset.annotations[index], png=Path(name), segments=segments)
        return PredictionFile(annotation, f"{CocoPanopticWriter.folder}/{name}", encode_ids(map.data))

    def encode_index(self, entries: list[Annotation]) -> bytes:
        return encode_panoptic_json(entries, self.dataset.as_file().labels)


def _distinct_names(stems: list[str]) -> list[str]:
    if len({stem.casefold() for stem in stems}) == len(stems):
        return [f"{stem}.png" for stem in stems]
    return [f"{stem}-{index}.png" for index, stem in enumerate(stems)]
