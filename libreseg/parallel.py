"""Overlapping work in threads, in order and with bounded memory."""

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


def ordered_map(
    function: Callable[[T], R], items: Iterable[T], ahead: int | Callable[[], int], threads: int = THREADS
) -> Generator[R, None, None]:
    """`map`, with up to `ahead` further items under way in threads. It may vary; a fixed 0 uses no thread."""
    if not ahead:
        yield from map(function, items)
        return
    pool, owner = ThreadPoolExecutor(threads), threading.get_ident()
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            while len(pending) > (ahead() if callable(ahead) else ahead):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        # The garbage collector may close an abandoned stream in the very thread that the pool is waiting for.
        pool.shutdown(wait=threading.get_ident() == owner, cancel_futures=True)


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch
