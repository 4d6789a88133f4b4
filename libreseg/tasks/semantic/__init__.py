"""Semantic segmentation: every pixel gets a class."""

from pathlib import Path
from typing import TYPE_CHECKING

from libreseg.data import SemanticDataset
from libreseg.inference.options import Options
from libreseg.labels import Labels
from libreseg.tasks.base import Report, Task
from libreseg.tasks.saved import SavedScorer
from libreseg.tasks.semantic.evaluator import SemanticEvaluator
from libreseg.tasks.semantic.saved import score_masks

if TYPE_CHECKING:
    from libreseg.inference.decoding import Decoder


def _make_decoder(labels: Labels, options: Options) -> "Decoder":
    from libreseg.tasks.semantic.decoder import SemanticDecoder

    return SemanticDecoder(labels, options)


SEMANTIC = Task(
    name="semantic",
    suffixes=("semantic", "sem"),
    fit="windows",
    make_decoder=_make_decoder,
    dataset_type=SemanticDataset,
    evaluator_type=SemanticEvaluator,
    report=Report(keys=("mIoU", "mDice", "pixel_accuracy"), class_columns=("IoU", "Dice", "pixels")),
    saved_scorer=SavedScorer(
        "a folder of masks",
        Path.is_dir,
        ("data", "split", "names", "ignore_index", "reduce_zero_label", "label_mapping"),
        score_masks,
    ),
    also_runs_on=("panoptic",),
    trains_from=("instance",),
    has_confidence=True,
    tiles=True,
    trains=True,
    export_outputs=("queries", "map"),
)
