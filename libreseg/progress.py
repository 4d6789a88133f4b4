"""Progress and notes, on stderr. A program with no console has none, and gets neither."""

import sys
from typing import Any

from tqdm import tqdm

_WIPE_LINE = "\r\x1b[K"


def bar(description: str, total: float | None, show: bool, **options: Any) -> tqdm:
    """A bar with rate and time left. It appears after half a second, and in a log it is a line now and then."""
    interval = 0.2
    if not _on_terminal():
        interval = 10
        options["bar_format"] = options.get("bar_format", "{l_bar}{bar}{r_bar}") + "\n"
    hidden = not show or sys.stderr is None
    return tqdm(desc=description, total=total, unit="image", disable=hidden, delay=0.5, mininterval=interval, **options)


def note(message: str, show: bool = True) -> None:
    """On a terminal, it first wipes the line that a bar may be on."""
    if show and sys.stderr is not None:
        print(_WIPE_LINE + message if _on_terminal() else message, file=sys.stderr)


def _on_terminal() -> bool:
    return hasattr(sys.stderr, "isatty") and sys.stderr.isatty()
