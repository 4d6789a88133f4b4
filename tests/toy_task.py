"""A whole task in one module: the foreground, which is wherever a thing's mask is, scored by its pixel accuracy."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import torch.nn.functional as F

from libreseg.arrays import as_numpy
from libreseg.data import SemanticDataset
from libreseg.drawing.overlay import Region
from libreseg.results.maps import DenseMap, SemanticMask
from libreseg.tasks.base import Report, Task
from libreseg.tasks.evaluator import Evaluator

FIRST_THING = 2


class ForegroundMap(DenseMap):
    summary_key = "foreground"

    def regions(self):
        return [Region(1, FIRST_THING)]

    def summary(self):
        return [{"category_id": FIRST_THING, "area": int(self.data.sum())}]

    def class_map(self, ignore_index):
        return SemanticMask(np.where(as_numpy(self.data), FIRST_THING, ignore_index), ignore_index=ignore_index)


@dataclass
class ForegroundDecoder:
    least_score: float

    def __call__(self, images):
        return [self.decode(geometry, next(windows)) for geometry, windows in images]

    def decode(self, geometry, queries):
        is_thing = queries.probs[:, FIRST_THING:].max(1) > self.least_score
        logits = F.interpolate(queries.masks[is_thing][None].float(), scale_factor=queries.stride, mode="bilinear")
        height, width = geometry.resized_hw
        logits = F.interpolate(logits[..., :height, :width], geometry.map_hw, mode="bilinear")
        return ForegroundMap((logits[0] > 0).any(0).int())


class Accuracy:
    def __init__(self, right=0, pixels=0):
        self.counts = Counter(right=right, pixels=pixels)

    def merge(self, other):
        self.counts.update(other.counts)

    def compute(self):
        accuracy = self.counts["right"] / self.counts["pixels"]
        return {"metrics/accuracy": accuracy, "fitness": accuracy, "per_class": {"any thing": {"accuracy": accuracy}}}


class ForegroundEvaluator(Evaluator):
    def empty_scores(self):
        return Accuracy()

    def translate(self, map):
        return map.converted(as_numpy)

    def truth(self, index):
        return ForegroundMap((self.dataset.truth(index) >= FIRST_THING).astype(np.int32))

    def score(self, index, map):
        return Accuracy(int((map.data == self.truth(index).data).sum()), map.data.size)


FOREGROUND = Task(
    name="foreground",
    suffixes=("foreground", "fg"),
    fit="pad",
    default_conf=0.5,
    make_decoder=lambda labels, options: ForegroundDecoder(options.conf),
    dataset_type=SemanticDataset,
    evaluator_type=ForegroundEvaluator,
    report=Report(keys=("accuracy",), class_columns=("accuracy",)),
    also_runs_on=("panoptic",),
)
