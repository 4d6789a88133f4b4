"""Scores as text."""

import math
from collections.abc import Mapping, Sequence
from typing import Any


def format_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    """Text to the left, numbers to the right, fractions to four places, and a dash for NaN."""

    def cell(value: Any) -> str:
        if isinstance(value, float):
            return "-" if math.isnan(value) else f"{value:.4f}"
        return "".join(letter if letter.isprintable() else " " for letter in str(value))

    lines = [list(header), *([cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    sides = [str.rjust if isinstance(value, int | float) else str.ljust for value in (rows[0] if rows else header)]
    padded = ([pad(text, width) for pad, text, width in zip(sides, line, widths, strict=True)] for line in lines)
    return "\n".join("  ".join(line).rstrip() for line in padded)


def format_metrics(metrics: Mapping[str, Any], per_class: bool = False) -> str:
    """The table that `val` and `score` print."""
    if "metrics/PQ" in metrics:
        groups = {"all": "", "things": "_things", "stuff": "_stuff"}
        keys = ("PQ", "SQ", "RQ", "categories")
        rows = [[name, *(metrics[f"metrics/{key}{suffix}"] for key in keys)] for name, suffix in groups.items()]
        columns: tuple[str, ...] = ("PQ", "SQ", "RQ", "TP", "FP", "FN")
    else:
        keys = ("mIoU", "mDice", "pixel_accuracy")  # type: ignore[assignment]
        rows = [["all", *(metrics[f"metrics/{key}"] for key in keys)]]
        columns = ("IoU", "Dice", "pixels")
    text = format_table(["", *keys], rows)
    if per_class:
        classes = [[str(name), *(row[key] for key in columns)] for name, row in metrics["per_class"].items()]
        text = f"{format_table(['class', *columns], classes)}\n\n{text}"
    return text
