"""Threads that copy arrays while the caller does something else.

One core copies more slowly than the bus. A ThreadPoolExecutor would do, but its locks cost 45 us
a cloud on the H100's host.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from queue import SimpleQueue
from threading import Thread
from typing import Any

import numpy as np
from numpy.typing import NDArray

THREADS = 2


@contextmanager
def copying(target: NDArray, source: NDArray, owner: object) -> Iterator[None]:
    """`target` is filled by the end of the block. `owner` is kept alive until then."""
    done: SimpleQueue[None] = SimpleQueue()
    step = -(-len(source) // THREADS)
    for index, jobs in enumerate(_queues(os.getpid())):
        part = slice(index * step, (index + 1) * step)
        jobs.put((target[part], source[part], done, owner))
    yield
    for _ in range(THREADS):
        done.get()


@cache
def _queues(process: int) -> Sequence[SimpleQueue]:
    """One set a process: threads do not survive a fork."""
    queues: list[SimpleQueue] = [SimpleQueue() for _ in range(THREADS)]
    for jobs in queues:
        Thread(target=_serve, args=[jobs], name="pointdet-copier", daemon=True).start()
    return queues


def _serve(jobs: SimpleQueue) -> None:
    while True:
        _copy(*jobs.get())


def _copy(target: NDArray, source: NDArray, done: SimpleQueue, owner: Any) -> None:
    np.copyto(target, source)
    done.put(None)
