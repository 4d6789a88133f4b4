"""predict's `save_json`: COCO panoptic files."""

from collections.abc import Sequence
from pathlib import Path

from libreseg.arrays import as_numpy
from libreseg.formats.coco import Annotation, coco_segments, encode_ids, encode_panoptic_json, image_ids
from libreseg.results.result import Result
from libreseg.runs.writers import IndexEntry, Output, Writer
from libreseg.sources.frames import Frame


class CocoPanopticWriter(Writer):
    folder = "panoptic"
    index_name = "panoptic.json"

    def encode(self, result: Result, frame: Frame) -> list[Output]:
        height, width = result.orig_shape
        entry = {"height": height, "width": width, "segments": coco_segments(result.map.summary(), self.labels)}
        if frame.clip:
            entry["frame_idx"] = frame.index
        return [Output(".png", encode_ids(as_numpy(result.map.data)), entry)]

    def encode_index(self, entries: Sequence[IndexEntry]) -> bytes:
        ids = image_ids([entry.file_name for entry in entries])
        annotations = []
        for id, (source_name, file_name, entry) in zip(ids, entries, strict=True):
            image = {"id": id, "file_name": source_name} | {
                key: value for key, value in entry.items() if key != "segments"
            }
            annotations.append(Annotation(id, Path(file_name), entry["segments"], image))
        return encode_panoptic_json(annotations, self.labels)
