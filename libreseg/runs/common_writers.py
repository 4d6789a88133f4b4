"""The writers that serve any map, by the argument of predict that asks for each."""

from libreseg.errors import UsageError
from libreseg.runs.prelabels import CocoDatasetWriter, LabelmeWriter, YoloDatasetWriter, YoloTextWriter
from libreseg.runs.writers import CropWriter, CsvWriter, MaskWriter, OverlayWriter, Writer

COMMON_WRITERS: dict[str, type[Writer]] = {
    "save": OverlayWriter,
    "save_masks": MaskWriter,
    "save_crop": CropWriter,
    "save_csv": CsvWriter,
    "save_txt": YoloTextWriter,
    "save_labels=coco": CocoDatasetWriter,
    "save_labels=labelme": LabelmeWriter,
    "save_labels=yolo": YoloDatasetWriter,
}


def label_writers(format: str | None) -> dict[str, bool]:
    """The keys of those that `save_labels` asks for."""
    if not format:
        return {}
    key = f"save_labels={str(format).lower()}"
    if key not in COMMON_WRITERS:
        raise UsageError(f"save_labels={format!r}: pass 'coco', 'labelme' or 'yolo'.")
    return {key: True} | ({"save_txt": True} if COMMON_WRITERS[key] is YoloDatasetWriter else {})
