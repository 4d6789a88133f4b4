"""Panoptic segmentation: every pixel gets a segment, one for each thing and one for each class of stuff."""

from typing import TYPE_CHECKING

from libreseg.data import PanopticDataset
from libreseg.formats.coco_instances import is_results_json
from libreseg.inference.options import Options
from libreseg.labels import Labels
from libreseg.runs.common_writers import COMMON_WRITERS
from libreseg.tasks.base import Report, Task
from libreseg.tasks.panoptic.evaluator import PanopticEvaluator
from libreseg.tasks.panoptic.saved import score_json_files
from libreseg.tasks.panoptic.writer import CocoPanopticWriter
from libreseg.tasks.saved import SavedScorer
from libreseg.tasks.tracking import ThingTracker

if TYPE_CHECKING:
    from libreseg.inference.decoding import Decoder


def _make_decoder(labels: Labels, options: Options) -> "Decoder":
    from libreseg.tasks.panoptic.decoder import PanopticDecoder

    return PanopticDecoder(labels, options)


PANOPTIC = Task(
    name="panoptic",
    suffixes=("panoptic",),
    fit="pad",
    default_conf=0.8,
    make_decoder=_make_decoder,
    dataset_type=PanopticDataset,
    evaluator_type=PanopticEvaluator,
    report=Report(
        keys=("PQ", "SQ", "RQ", "categories"),
        class_columns=("PQ", "SQ", "RQ", "TP", "FP", "FN"),
        groups={"all": "", "things": "_things", "stuff": "_stuff"},
    ),
    writer_types=COMMON_WRITERS | {"save_json": CocoPanopticWriter},
    make_tracker=ThingTracker,
    saved_scorer=SavedScorer(
        "a COCO panoptic JSON file",
        lambda path: path.is_file() and not is_results_json(path),
        ("data", "split", "truth_dir", "pred_dir"),
        score_json_files,
    ),
    needs_things=True,
    finds_objects=True,
    exports_by_default=False,
)
