"""Instance segmentation: every countable object gets a mask and a score, and masks may overlap."""

from typing import TYPE_CHECKING

from libreseg.data import InstanceDataset
from libreseg.formats.coco_instances import is_results_json
from libreseg.inference.options import Options
from libreseg.labels import Labels
from libreseg.runs.common_writers import COMMON_WRITERS
from libreseg.tasks.base import Report, Task
from libreseg.tasks.instance.evaluator import DEFAULT_CONF, InstanceEvaluator
from libreseg.tasks.instance.saved import score_results_file
from libreseg.tasks.instance.writer import CocoResultsWriter
from libreseg.tasks.saved import SavedScorer
from libreseg.tasks.tracking import ThingTracker

if TYPE_CHECKING:
    from libreseg.inference.decoding import Decoder


def _make_decoder(labels: Labels, options: Options) -> "Decoder":
    from libreseg.tasks.instance.decoder import InstanceDecoder

    return InstanceDecoder(labels, options)


INSTANCE = Task(
    name="instance",
    suffixes=("instance",),
    loose_suffixes=("seg", "segment"),
    fit="pad",
    default_conf=DEFAULT_CONF,
    val_conf=0.0,
    make_decoder=_make_decoder,
    dataset_type=InstanceDataset,
    evaluator_type=InstanceEvaluator,
    report=Report(
        keys=("mAP50-95", "mAP50", "mAP75"),
        class_columns=("AP", "AP50", "AP75", "AP(B)", "AP50(B)", "instances"),
        groups={"masks": "", "boxes": "(B)"},
    ),
    writer_types=COMMON_WRITERS | {"save_json": CocoResultsWriter},
    make_tracker=ThingTracker,
    saved_scorer=SavedScorer("a COCO results file", is_results_json, ("data", "split"), score_results_file),
    also_runs_on=("panoptic",),
    trains_from=("semantic",),
    needs_things=True,
    has_only_things=True,
    finds_objects=True,
    ranks_objects=True,
    tiles=True,
    trains=True,
)
