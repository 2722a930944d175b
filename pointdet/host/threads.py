"""How many threads this process may use, a pool of them, and a cache that threads share."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, lru_cache
from math import ceil
from pathlib import Path
from threading import Lock
from typing import Any, TypeVar

T = TypeVar("T")

OWN_CGROUPS, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """Returns how many cores this process may use, counting its container's CPU limit."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cores or 1, *_cpu_quotas()])


def _cpu_quotas() -> Iterator[int]:
    """Yields the limits, in whole cores, of this process's control group and of those above it."""
    with suppress(OSError):
        for line in OWN_CGROUPS.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers:
                root, files = CGROUPS, ["cpu.max"]
            elif "cpu" in controllers.split(","):  # the first version of control groups
                root, files = CGROUPS / "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
            else:
                continue
            own = Path(group.lstrip("/"))
            for folder in (own, *own.parents):
                with suppress(OSError, ValueError):  # With no limit, the quota is "max" or -1.
                    text = " ".join((root / folder / name).read_text() for name in files)
                    quota, period = map(int, text.split())
                    if quota > 0:
                        yield ceil(quota / period)


def thread_limit() -> int:
    """Returns how many threads to use: one for each core, or fewer by `OMP_NUM_THREADS`."""
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    cores = usable_cores()
    return min(int(limit) or cores, cores) if limit.isdecimal() else cores


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Returns the pool of the process with this id. Threads do not survive a fork."""
    return ThreadPoolExecutor(thread_limit())


def on_all_cores(work: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
    return list(_pool(os.getpid()).map(work, items))


def shared_cache(size: int) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """Returns an `lru_cache` under which threads wait for the one that is making their value."""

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
