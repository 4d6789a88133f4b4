"""Overlapping work in threads, in order and with bounded memory."""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

THREADS = min(8, os.cpu_count() or 1)
AHEAD_BYTES = 2**28
"""The most that one stage may work ahead on. A larger item is worked on alone."""


def ordered_map(
    function: Callable[[T], R],
    items: Iterable[T],
    ahead: int,
    threads: int = THREADS,
    bytes_of: Callable[[T], int] = lambda item: 0,
) -> Generator[R, None, None]:
    """`map`, with up to `ahead` further items under way in threads, within AHEAD_BYTES. 0 uses no thread."""
    if not ahead:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(threads)
    owner = threading.get_ident()
    pending: deque[Future[R]] = deque()
    pending_bytes: deque[int] = deque()

    def oldest_result() -> R:
        pending_bytes.popleft()
        return pending.popleft().result()

    try:
        for item in items:
            size = bytes_of(item)
            while pending and sum(pending_bytes) + size > AHEAD_BYTES:
                yield oldest_result()
            pending.append(pool.submit(function, item))
            pending_bytes.append(size)
            if len(pending) > ahead or size > AHEAD_BYTES:
                yield oldest_result()
        while pending:
            yield oldest_result()
    finally:
        # The garbage collector may close an abandoned stream in the very thread that the pool is waiting for.
        pool.shutdown(wait=threading.get_ident() == owner, cancel_futures=True)


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


def spread_indices(count: int, most: int) -> range:
    """A few indices from all over a dataset."""
    return range(0, count, math.ceil(count / most))
