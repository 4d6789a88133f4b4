"""A map as rows of plain values: its summary, and its polygons."""

from collections.abc import Iterable, Mapping
from typing import Any

from libreseg.errors import UsageError
from libreseg.formats.patches import Patch
from libreseg.formats.polygons import simplified
from libreseg.formats.rle import encode_rle
from libreseg.formats.tracing import trace_each
from libreseg.results.maps import Map

Row = dict[str, Any]

MASK_FORMS = ("rle", "polygons")

_LIBREYOLO_KEYS = {
    "category_id": "class",
    "id": "segment_id",
    "area": "pixel_count",
    "fraction": "pixel_fraction",
    "score": "confidence",
    "instance": "track_id",
}


def summary_rows(map: Map, names: Mapping[int, str], normalize: bool, decimals: int, masks: str | None) -> list[Row]:
    """`Result.summary` describes the arguments."""
    if masks not in (None, *MASK_FORMS):
        raise UsageError(f"masks={masks!r}: pass 'rle' or 'polygons'.")
    height, width = map.shape
    rows = [
        {"name": names[row["category_id"]], **row, "fraction": row["area"] / height / width} for row in map.summary()
    ]
    for row in rows:
        row |= {theirs: round(row[ours], decimals) for ours, theirs in _LIBREYOLO_KEYS.items() if ours in row}
        if "bbox" in row:
            row["box"] = _corners(row["bbox"], (width, height) if normalize else (1, 1), decimals)
    if masks:
        patches = map.patches(region.value for region in map.regions())
        encoded = [encode_rle(patch, map.shape) for patch in patches] if masks == "rle" else _polygon_lists(patches)
        for row, mask in zip(rows, encoded, strict=True):
            row[masks] = mask
    return rows


def polygon_rows(map: Map, names: Mapping[int, str], tolerance: float) -> list[Row]:
    regions = map.regions()
    traced = trace_each(map.patches(region.value for region in regions))
    return [
        {"name": names[region.category_id], "category_id": region.category_id, "id": region.value}
        | {"parts": simplified(parts, tolerance)}
        for region, parts in zip(regions, traced, strict=True)
    ]


def _corners(box: list[int], unit: tuple[int, int], decimals: int) -> dict[str, float]:
    left, top, width, height = box
    corners = {
        "x1": left / unit[0],
        "y1": top / unit[1],
        "x2": (left + width) / unit[0],
        "y2": (top + height) / unit[1],
    }
    return {key: round(value, decimals) for key, value in corners.items()}


def _polygon_lists(patches: Iterable[Patch]) -> list[Any]:
    """Each one's parts, as plain lists."""
    return [[[ring.tolist() for ring in part] for part in parts] for parts in trace_each(patches)]
