"""Several frames at work at once, answered in order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import TypeVar

from pointdet.errors import InputError, LimitError, PointdetError, PrecisionError

Item = TypeVar("Item")
Answer = TypeVar("Answer")

IN_FLIGHT = 6  # fills an H100; each has buffers of its own
_REFUSALS = (InputError, LimitError, PrecisionError)


def in_flight(
    start: Callable[[Item], Callable[[], Answer]], items: Iterable[Item], depth: int
) -> Iterator[Answer | PointdetError]:
    """`start(item)()` for each, with `depth` of them begun. A refusal takes its answer's place."""
    pending: deque[Callable[[], Answer] | PointdetError] = deque()
    source = iter(items)
    try:
        while True:
            try:
                item = next(source)
            except Exception as error:  # Those in flight are still owed their answers.
                while pending:
                    yield _collect(pending.popleft())
                if isinstance(error, StopIteration):
                    return
                raise
            try:
                pending.append(start(item))
            except _REFUSALS as error:
                pending.append(_detached(error))
            if len(pending) == depth:
                yield _collect(pending.popleft())
    finally:
        for unwanted in pending:
            with suppress(PointdetError):
                _collect(unwanted)


def _collect(started: Callable[[], Answer] | PointdetError) -> Answer | PointdetError:
    try:
        return started if isinstance(started, PointdetError) else started()
    except _REFUSALS as error:
        return _detached(error)


def _detached(error: PointdetError) -> PointdetError:
    """A copy with no traceback, which would keep the cloud and its GPU buffers alive."""
    return type(error)(*error.args)
