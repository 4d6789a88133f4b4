"""Progress and notes, on stderr."""

import sys
from typing import Any

from tqdm import tqdm


def bar(description: str, total: float | None, show: bool, unit: str = "image", **options: Any) -> tqdm:
    """A bar with rate and time left. It appears after half a second, and is sparing when stderr is a log."""
    interval = 0.2 if sys.stderr.isatty() else 10
    return tqdm(desc=description, total=total, unit=unit, disable=not show, delay=0.5, mininterval=interval, **options)


def note(message: str, show: bool = True) -> None:
    if show:
        print(f"\r\x1b[K{message}" if sys.stderr.isatty() else message, file=sys.stderr)
