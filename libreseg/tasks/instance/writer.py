"""`save_json`: a COCO results file, which is a list of the detections in all the images."""

from collections.abc import Sequence
from typing import Any

from libreseg.formats.coco import image_ids
from libreseg.formats.rle import encode_rle
from libreseg.formats.text import to_json
from libreseg.labels import Labels
from libreseg.results.maps import SegmentMap
from libreseg.results.result import Result
from libreseg.runs.writers import IndexEntry, Output, Writer
from libreseg.sources.frames import Frame


class CocoResultsWriter(Writer):
    index_name = "predictions.json"

    def encode(self, result: Result, frame: Frame) -> list[Output]:
        assert result.instances
        place = {"frame_idx": result.frame_idx} if frame.clip else {}
        return [Output("", None, [place | entry for entry in result_entries(result.instances, self.labels)])]

    def encode_index(self, entries: Sequence[IndexEntry]) -> bytes:
        ids = image_ids([f"{entry.file_name}.any" for entry in entries])
        results = [
            {"image_id": id, "file_name": image.source_name} | entry
            for id, image in zip(ids, entries, strict=True)
            for entry in image.entry
        ]
        return to_json(results).encode()


def detections_of(map: SegmentMap) -> list[dict[str, Any]]:
    """Its segments, each with its run-length mask as `segmentation`."""
    patches = map.patches(segment["id"] for segment in map.segments_info)
    return [
        segment | {"segmentation": encode_rle(patch, map.shape)}
        for segment, patch in zip(map.segments_info, patches, strict=True)
    ]


def result_entries(map: SegmentMap, labels: Labels) -> list[dict[str, Any]]:
    return [
        {"category_id": labels.category_id(one["category_id"]), "category_name": labels.names[one["category_id"]]}
        | {key: one[key] for key in ("score", "bbox", "segmentation", "instance") if key in one}
        for one in detections_of(map)
    ]
