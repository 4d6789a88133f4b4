"""The tasks, and the one table of them. No code outside this package asks which task it serves."""

import re
from collections.abc import Callable

from libreseg.errors import UsageError
from libreseg.tasks.base import Task
from libreseg.tasks.panoptic import PANOPTIC
from libreseg.tasks.semantic import SEMANTIC

TASKS: dict[str, Task] = {task.name: task for task in (PANOPTIC, SEMANTIC)}
"""Where a dataset has the labels of several, the first is `check`'s default."""


def find_task(typed: str) -> Task:
    """The task that a user means by `task=`."""
    for task in TASKS.values():
        if typed in task.suffixes:
            return task
    raise UsageError(f"task={typed!r}: pass {' or '.join(map(repr, TASKS))}.")


def names_of_tasks(qualifies: Callable[[Task], object]) -> str:
    """For a message."""
    return " or ".join(task.name for task in TASKS.values() if qualifies(task))


def task_in_name(name: str) -> Task | None:
    """The task in the last suffix such as `-panoptic`, `-sem.pt` or `-panoptic-1280`."""
    suffixes = _suffix_pattern().findall(name)
    return find_task(suffixes[-1].casefold()) if suffixes else None


def with_task_suffix(name: str, task: Task) -> str:
    """A model's name with the task's own name for each suffix that it has."""
    return _suffix_pattern().sub(f"-{task.name}", name)


def task_among_words(name: str) -> Task | None:
    """The one task that a name such as `ade20k_panoptic_eomt_large_640` mentions."""
    mentioned = TASKS.keys() & set(re.split(r"[^a-z0-9]+", name.casefold()))
    return TASKS[mentioned.pop()] if len(mentioned) == 1 else None


def _suffix_pattern() -> re.Pattern[str]:
    suffixes = "|".join(suffix for task in TASKS.values() for suffix in task.suffixes)
    return re.compile(rf"-({suffixes})(?![a-z0-9])", re.IGNORECASE | re.ASCII)
