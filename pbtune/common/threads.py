"""Spreads work that releases the interpreter's lock, such as decoding, over the cores that this process may use."""

import os
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

_MOST_THREADS = 16  # each may hold a whole photo

Item = TypeVar("Item")
Result = TypeVar("Result")


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_in_threads(work: Callable[[Item], Result], items: Sequence[Item], chunk: int) -> Generator[Result, None, None]:
    """Map `work` over the items in threads.

    Like `map`, it keeps their order and raises the first error. Only two chunks of results for each thread are held.
    """
    if (threads := min(usable_cpus(), _MOST_THREADS)) == 1:
        yield from map(work, items)
        return
    pool = ThreadPoolExecutor(threads, "pbtune-decode")
    pending: deque[Future[list[Result]]] = deque()
    try:
        for start in range(0, len(items), chunk):
            pending.append(pool.submit(lambda some: [*map(work, some)], items[start : start + chunk]))
            if len(pending) == 2 * threads:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
