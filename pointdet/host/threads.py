"""The threads that CPU layers share, and a cache that threads share."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache
from threading import Lock
from typing import Any, TypeVar

T = TypeVar("T")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool(process: int) -> tuple[ThreadPoolExecutor, int]:
    """One pool a process, since threads do not survive a fork, and how many may work at once."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    threads = (int(limit) if limit.isdigit() else 0) or usable_cores()
    return ThreadPoolExecutor(threads), threads


def in_chunks(work: Callable[[slice], None], count: int, chunk: int) -> None:
    """Calls `work` on each `chunk` of `count` rows, on all cores. The caller's thread joins in."""
    starts = iter(range(0, count, chunk))

    def drain() -> None:
        for start in starts:
            work(slice(start, min(start + chunk, count)))

    pool, threads = _pool(os.getpid())
    others = [pool.submit(drain) for _ in range(min(threads - 1, count // chunk))]
    drain()
    for other in others:
        if not other.cancel():
            other.result()


def on_all_cores(work: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
    return list(_pool(os.getpid())[0].map(work, items))


def shared_cache(size: int) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """Like `lru_cache`, but threads that want the same value wait for the one that makes it."""

    def decorate(make: Callable[..., T]) -> Callable[..., T]:
        entry_for = lru_cache(size)(lambda *key: (Lock(), list[T]()))
        choosing = Lock()

        def cached(*key: Any) -> T:
            with choosing:
                making, made = entry_for(*key)
            if not made:
                with making:
                    if not made:
                        made.append(make(*key))
            return made[0]

        return cached

    return decorate
