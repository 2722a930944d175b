"""Threads that share the upload of a large cloud: one core copies more slowly than the bus.

A ThreadPoolExecutor would do, but its locks cost 45 us a cloud.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from queue import SimpleQueue
from threading import Thread

from pointdet.backends.cuda.driver import context

COPIERS = 2


@contextmanager
def meanwhile(job: Callable[[int], None]) -> Iterator[None]:
    """Has each copier thread call `job` with its number. Leaving the block waits for them."""
    done: SimpleQueue[Exception | None] = SimpleQueue()
    for number, jobs in enumerate(_queues(os.getpid())):
        jobs.put((job, number, done))
    try:
        yield
    finally:
        errors = [done.get() for _ in range(COPIERS)]
    for error in filter(None, errors):
        raise error


@cache
def _queues(process: int) -> Sequence[SimpleQueue]:
    """Starts a process's copier threads, since none survives a fork, and returns their queues."""
    queues: list[SimpleQueue] = [SimpleQueue() for _ in range(COPIERS)]
    for jobs in queues:
        Thread(target=_serve, args=[jobs], name="pointdet-copier", daemon=True).start()
    return queues


def _serve(jobs: SimpleQueue) -> None:
    with context():
        while True:
            _run(*jobs.get())


def _run(job: Callable[[int], None], number: int, done: SimpleQueue) -> None:
    try:
        job(number)
    except Exception as error:
        done.put(error)
    else:
        done.put(None)
