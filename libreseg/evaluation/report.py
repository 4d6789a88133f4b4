"""Scores as text."""

from collections.abc import Mapping
from typing import Any

from libreseg.evaluation.tables import format_table
from libreseg.tasks import TASKS


def format_metrics(metrics: Mapping[str, Any], per_class: bool = False) -> str:
    """The table that the `val` and `score` commands print.

    Args:
        metrics: What `val`, `score` or `train` returned.
        per_class: Put a row for each class before it.
    """
    report = next(task.report for task in TASKS.values() if f"metrics/{task.report.keys[0]}" in metrics)
    rows = [
        [group, *(metrics[f"metrics/{key}{suffix}"] for key in report.keys)] for group, suffix in report.groups.items()
    ]
    summary = format_table(["", *report.keys], rows)
    if not per_class:
        return summary
    rows = [[str(name), *(row[key] for key in report.class_columns)] for name, row in metrics["per_class"].items()]
    return f"{format_table(['class', *report.class_columns], rows)}\n\n{summary}"
