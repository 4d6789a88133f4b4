"""The errors that users can act on. Each carries the command line's exit code."""

import difflib
import importlib
from collections.abc import Iterable
from numbers import Real
from types import ModuleType


class LibresegError(Exception):
    """The base of them all."""

    exit_code = 1


class UsageError(LibresegError, ValueError):
    """A bad argument."""

    exit_code = 2


class UnsupportedError(UsageError, NotImplementedError):
    """A method that this model's task does not have."""


class UnknownArgumentError(UsageError, TypeError):
    """A keyword that a function does not take."""


class DataError(LibresegError, ValueError):
    """An image, video or dataset that is missing or cannot be read."""

    exit_code = 3


class ModelError(LibresegError):
    """A checkpoint that cannot be found, fetched or opened."""

    exit_code = 4


class ExportError(LibresegError):
    """An export that failed."""

    exit_code = 5


class OutputError(LibresegError, OSError):
    """A file that cannot be written, or must not be replaced."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence offering the nearest choice, with a leading space, or nothing."""
    by_folded = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""


def preview(items: Iterable[object], most: int = 5) -> str:
    """The first few items, for a message."""
    listed = [repr(item) for item in items]
    return ", ".join(listed[:most]) + (f" and {len(listed) - most} more" if len(listed) > most else "")


def require_count(name: str, value: object, least: int = 1) -> None:
    """Refuse an argument that is not a whole number of at least `least`."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or value.__index__() < least:
        raise UsageError(f"{name}={value!r}: pass a whole number, {least} or more.")


def require_fraction(name: str, value: object) -> None:
    if not (isinstance(value, Real) and 0 <= float(value) <= 1):
        raise UsageError(f"{name}={value!r}: pass a number from 0 to 1.")


def require_extra(module: str, extra: str) -> ModuleType:
    """Import a module that an optional extra provides."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise LibresegError(
            f'This needs {module}. In this environment, run: pip install "libreseg[{extra}]"'
        ) from error
