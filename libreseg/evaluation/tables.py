"""Rows of values as aligned text."""

import math
from collections.abc import Sequence
from typing import Any


def format_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    """Text to the left, numbers to the right, fractions to four places, and a dash for NaN.

    Args:
        header: The columns' titles.
        rows: A value for each column in each row.
    """
    lines = [list(header), *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    aligners = [str.rjust if isinstance(value, int | float) else str.ljust for value in (rows[0] if rows else header)]
    return "\n".join(
        "  ".join(align(text, width) for align, text, width in zip(aligners, line, widths, strict=True)).rstrip()
        for line in lines
    )


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return "-" if math.isnan(value) else f"{value:.4f}"
    return "".join(letter if letter.isprintable() else " " for letter in str(value))
