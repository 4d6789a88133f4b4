"""Progress and notes, on stderr."""

import sys
from typing import Any, TextIO

from tqdm import tqdm


def bar(description: str, total: float | None, show: bool, unit: str = "image", **options: Any) -> tqdm:
    """A bar with rate and time left. It appears after half a second, and in a log it is a line now and then."""
    interval = 0.2
    if not sys.stderr.isatty():
        interval, options["bar_format"] = 10, options.get("bar_format", "{l_bar}{bar}{r_bar}") + "\n"
    return tqdm(desc=description, total=total, unit=unit, disable=not show, delay=0.5, mininterval=interval, **options)


def say(text: str, stream: TextIO | None = None) -> None:
    """Print a line at once, to stdout by default, without tearing a bar on the same terminal."""
    stream = stream or sys.stdout
    wipe = stream.isatty() and sys.stderr.isatty()
    print(f"\r\x1b[K{text}" if wipe else text, file=stream, flush=True)


def note(message: str, show: bool = True) -> None:
    if show:
        say(message, sys.stderr)
