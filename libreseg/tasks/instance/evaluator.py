"""Instance val."""

from collections.abc import Iterable
from typing import Any

from libreseg.data import InstanceDataset
from libreseg.formats.instances import Annotations, Instance
from libreseg.formats.rle import encode_rle
from libreseg.formats.text import to_json
from libreseg.metrics import AveragePrecision
from libreseg.metrics.instance import MOST_DETECTIONS
from libreseg.results.instances import Detection, InstanceMap
from libreseg.tasks.evaluator import Evaluator, PredictionFile
from libreseg.tasks.instance.writer import CocoResultsWriter, detections_of, result_entries

DEFAULT_CONF = 0.25


class InstanceEvaluator(Evaluator):
    dataset: InstanceDataset
    index_name = CocoResultsWriter.index_name

    def empty_scores(self) -> AveragePrecision:
        return AveragePrecision(self.labels.names, scored_detections(self.scan.most_of_a_class))

    def translate(self, map: InstanceMap) -> InstanceMap:
        return map.numpy().with_segments(
            segment | {"category_id": self.dataset_class_of[segment["category_id"]]}
            for segment in map.segments_info
            if segment["category_id"] in self.dataset_class_of
        )

    def score(self, index: int, map: InstanceMap) -> AveragePrecision:
        precision = self.empty_scores()
        precision.update(detections_of(map), true_objects(self.dataset.truth(index)))
        return precision

    def truth(self, index: int) -> InstanceMap:
        hw, instances = self.dataset.truth(index)
        return InstanceMap(hw, [Detection.of(int(instance.label), 1.0, instance.patch) for instance in instances])

    def for_drawing(self, map: InstanceMap) -> InstanceMap:
        return map.with_segments(segment for segment in map.segments_info if segment["score"] > DEFAULT_CONF)

    def encode_prediction(self, index: int, map: InstanceMap) -> PredictionFile:
        """With the dataset's own image and category ids."""
        image = {"image_id": self.dataset.image_id(index)}
        return PredictionFile([image | entry for entry in result_entries(map, self.labels)])

    def encode_index(self, entries: Iterable[list[dict[str, Any]]]) -> bytes:
        return to_json([entry for of_image in entries for entry in of_image]).encode()


def scored_detections(most_of_a_class: int) -> int:
    """COCO's limit, unless an image has more objects of one class, which it would keep from being found."""
    return MOST_DETECTIONS if most_of_a_class <= MOST_DETECTIONS else 2 * most_of_a_class


def true_objects(truth: Annotations) -> list[dict[str, Any]]:
    return [coco_object(instance, truth.hw) for instance in truth.instances]


def coco_object(instance: Instance, hw: tuple[int, int]) -> dict[str, Any]:
    """As AveragePrecision takes it."""
    patch = instance.patch
    return {
        "category_id": instance.label,
        "segmentation": encode_rle(patch, hw),
        "bbox": instance.stated_box or patch.box,
        "area": instance.stated_area or patch.area,
        "iscrowd": instance.is_crowd,
    }
