"""Progress and notes, on stderr."""

import sys
from typing import Any

from tqdm import tqdm


def bar(description: str, total: float | None, show: bool, **options: Any) -> tqdm:
    """A bar with rate and time left. It appears after half a second, and in a log it is a line now and then."""
    interval = 0.2
    if not sys.stderr.isatty():
        interval, options["bar_format"] = 10, options.get("bar_format", "{l_bar}{bar}{r_bar}") + "\n"
    return tqdm(
        desc=description, total=total, unit="image", disable=not show, delay=0.5, mininterval=interval, **options
    )


def note(message: str, show: bool = True) -> None:
    """On a terminal, it first wipes the line that a bar may be on."""
    if show:
        print(f"\r\x1b[K{message}" if sys.stderr.isatty() else message, file=sys.stderr)
