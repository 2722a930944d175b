"""The quickest way to have a recording's frames ready, by what its files take to decode."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing
from contextvars import Context
from typing import TypeVar

import numpy as np

from pointdet.recordings import Inputs, prefetch
from pointdet.recordings.decoders import Decoders, decodes_slowly
from pointdet.recordings.recording import READ
from pointdet.recordings.records import ALLOCATE, PREFETCHED, Bytes, Extent
from pointdet.streaming.read_ahead import THREADS, read_ahead

T = TypeVar("T")

FEW_THREADS = 4  # where frames take little work, more only contend for Python's lock
AHEAD = 12  # plain frames being read: one core takes as long over one as a GPU does over six
LONG = 200  # frames, from which on it pays to look at the files or to start processes


def read_frames(
    load: Callable[[int], T],
    indices: Iterator[int],
    recording: Inputs,
    span: range,
    memory: Callable[[int], Bytes] | None,
) -> Iterator[T]:
    """`map(load, indices)`, ahead of a GPU, for the frames in `span`.

    `memory` is given if `load` does nothing to the points but upload them. Files are read into it.
    """
    context, threads = Context(), min(THREADS, FEW_THREADS)
    if memory:
        context.run(ALLOCATE.set, memory)
    if len(span) >= LONG:
        parts = [p for p in recording.parts if _overlap(p.frames, span)]
        if not all(_is_plain(recording, part.frames[len(part.frames) // 2]) for part in parts):
            threads = THREADS
            if THREADS > 2 and all(p.files and decodes_slowly(p.files[0]) for p in parts):
                context.run(READ.set, Decoders().read)
        elif memory and prefetch.library():
            return _prefetched(load, indices, recording, context, memory)
    return read_ahead(load, indices, context, threads)


def _overlap(a: range, b: range) -> bool:
    return max(a.start, b.start) < min(a.stop, b.stop)


def _is_plain(recording: Inputs, index: int) -> bool:
    """Whether a frame's records are its file's own bytes."""
    read: list[Bytes] = []

    def noted(size: int) -> Bytes:
        read.append(np.empty(size, np.uint8))
        return read[-1]

    if recording.extent(index) is None:
        return False
    (context := Context()).run(ALLOCATE.set, noted)
    records = context.run(recording.__getitem__, index).records
    return any(np.may_share_memory(records, data) for data in read)


def _prefetched(
    load: Callable[[int], T],
    indices: Iterator[int],
    recording: Inputs,
    context: Context,
    memory: Callable[[int], Bytes],
) -> Iterator[T]:
    """All Python stays on this thread."""
    waiting: deque[tuple[int, Extent | None]] = deque()

    def oldest() -> T:
        index, extent = waiting.popleft()
        loaded = context.run(load, index)
        if extent:
            reads.take(extent)  # if the frame was at hand already
        return loaded

    with closing(prefetch.Prefetch(memory)) as reads:
        context.run(PREFETCHED.set, reads.take)
        for index in indices:
            if extent := recording.extent(index):
                reads.begin(extent)
            waiting.append((index, extent))
            if len(waiting) > AHEAD:
                yield oldest()
        while waiting:
            yield oldest()
