"""The tasks, and the one table of them. No code outside this package asks which task it serves."""

import re
from collections.abc import Callable

from libreseg.errors import UsageError
from libreseg.tasks.base import Task
from libreseg.tasks.instance import INSTANCE
from libreseg.tasks.panoptic import PANOPTIC
from libreseg.tasks.semantic import SEMANTIC

TASKS: dict[str, Task] = {task.name: task for task in (PANOPTIC, SEMANTIC, INSTANCE)}
"""Where a dataset has the labels of several, the first is `check`'s default."""


def find_task(typed: str) -> Task:
    """The task that a user means by `task=`."""
    if task := task_called(typed):
        return task
    raise UsageError(f"task={typed!r}: pass {' or '.join(map(repr, TASKS))}.")


def task_called(word: str) -> Task | None:
    return next((task for task in TASKS.values() if word in task.suffixes + task.loose_suffixes), None)


def names_of_tasks(qualifies: Callable[[Task], object]) -> str:
    """For a message."""
    return " or ".join(task.name for task in TASKS.values() if qualifies(task))


def task_in_name(name: str, loosely: bool = False) -> Task | None:
    """The task in the last suffix such as `-panoptic`, `-sem.pt` or `-panoptic-1280`; `loosely`, also `-seg`."""
    suffixes = [suffix for task in TASKS.values() for suffix in task.suffixes + loosely * task.loose_suffixes]
    in_name = _suffix_pattern(suffixes).findall(name)
    return find_task(in_name[-1].casefold()) if in_name else None


def with_task_suffix(name: str, task: Task) -> str:
    """A model's name with the task's own name for each suffix that it has."""
    suffixes = [suffix for other in TASKS.values() for suffix in other.suffixes]
    return _suffix_pattern([*suffixes, *task.loose_suffixes]).sub(f"-{task.name}", name)


def task_among_words(name: str) -> Task | None:
    """The one task that a name such as `ade20k_panoptic_eomt_large_640` mentions."""
    mentioned = TASKS.keys() & set(re.split(r"[^a-z0-9]+", name.casefold()))
    return TASKS[mentioned.pop()] if len(mentioned) == 1 else None


def _suffix_pattern(suffixes: list[str]) -> re.Pattern[str]:
    return re.compile(rf"-({'|'.join(suffixes)})(?![a-z0-9])", re.IGNORECASE | re.ASCII)
