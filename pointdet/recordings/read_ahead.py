"""Reading frames ahead of the detector, in the way that is quickest for their format.

There are three ways, and `tools/bench/formats.py --methods` measures each against the others:

- Threads suit most formats, whose decoders release the GIL.
- Where a decoder holds the GIL, each thread has a process do the decoding.
- Where a frame's records are its file's own bytes, glibc reads them asynchronously and all Python
  stays on one thread, since handing the GIL over would cost more than the rest of the frame.
"""

import re
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from queue import SimpleQueue
from threading import Thread, current_thread
from typing import Any, Literal, TypeVar

import numpy as np

from pointdet.errors import PointdetError
from pointdet.frames import Frame
from pointdet.host.aio import AsyncRead, has_aio
from pointdet.host.processes import ProcessDiedError, Subprocess
from pointdet.host.threads import usable_cores
from pointdet.recordings.container import Container
from pointdet.recordings.formats import FORMATS, suffix
from pointdet.recordings.inputs import InContainer, Inputs, read_location
from pointdet.recordings.limits import MAX_BYTES, MAX_HEADER_BYTES
from pointdet.recordings.records import Allocate, Bytes, ordinary_memory, read_bytes

T = TypeVar("T")
Method = Literal["few threads", "threads", "processes", "aio"]

THREADS = min(16, usable_cores())
FEW_THREADS = min(4, THREADS)  # Where frames take little work, more only contend for the GIL.
ASYNC_READS = 12  # One core takes as long to read a frame as a GPU takes to detect in six.
LONG = 200  # frames; from here on it pays to look at the files or to start processes
_ENCODED = re.compile(rb"(?mi)^(DATA[ \t]+(ascii|binary_compressed)|format ascii)")


class ReadAhead:
    """Reads a range of frames ahead of their use, and gives them in order."""

    def __init__(
        self,
        inputs: Inputs,
        indices: range,
        allocate: Allocate | None = None,
        method: Method | None = None,
    ) -> None:
        """Chooses a method. `allocate` gives the memory to read into, such as a GPU's pinned.

        Without it the detector is slower than any reader, and a few threads are enough.
        """
        self._inputs, self._indices, self._allocate = inputs, indices, allocate or ordinary_memory
        worth_choosing = allocate and len(indices) >= LONG
        self.method = method or (self._quickest_method() if worth_choosing else "few threads")

    def map(self, prepare: Callable[[int, Frame], T]) -> Iterator[T]:
        """Yields `prepare(index, frame)` for each frame. It is called on the thread that reads."""
        if self.method == "aio":
            return (prepare(index, frame) for index, frame in self._read_asynchronously())
        return self._on_threads(prepare)

    def _quickest_method(self) -> Method:
        inputs, indices = self._inputs, self._indices
        recordings = [
            recording
            for recording in inputs.recordings
            if max(recording.frames.start, indices.start) < min(recording.frames.stop, indices.stop)
        ]
        if all(self._is_plain(one.frames[len(one.frames) // 2]) for one in recordings):
            return "aio" if has_aio() else "few threads"
        if THREADS > 2 and all(_holds_the_gil(recording.files[0]) for recording in recordings):
            return "processes"
        return "threads"

    def _is_plain(self, index: int) -> bool:
        """Returns whether a frame's records are its file's own bytes."""
        data = self._bytes_of(index)
        return data is not None and np.may_share_memory(
            self._inputs.read(index, data).records, data
        )

    def _bytes_of(self, index: int) -> Bytes | None:
        with suppress(OSError, PointdetError):  # Reading the frame will say what is wrong.
            if extent := self._inputs.extent(index):
                return read_bytes(*extent, self._allocate)
        return None

    def _read_asynchronously(self) -> Iterator[tuple[int, Frame]]:
        waiting: deque[tuple[int, AsyncRead | None]] = deque()

        def oldest() -> tuple[int, Frame]:
            index, read = waiting.popleft()
            return index, self._inputs.read(index, read.result() if read else None)

        for index in self._indices:
            extent = self._inputs.extent(index)
            waiting.append((index, extent and AsyncRead(*extent, self._allocate, MAX_BYTES)))
            if len(waiting) > ASYNC_READS:
                yield oldest()
        while waiting:
            yield oldest()

    def _on_threads(self, prepare: Callable[[int, Frame], T]) -> Iterator[T]:
        """Reads on threads, each one frame ahead.

        A ThreadPoolExecutor's futures and locks would take a sixth of the time that a frame has.
        """
        count = FEW_THREADS if self.method == "few threads" else THREADS
        tasks: SimpleQueue[tuple[int, SimpleQueue] | None] = SimpleQueue()
        waiting: deque[SimpleQueue] = deque()
        threads = [
            Thread(target=self._serve, args=(prepare, tasks), name="pointdet-read", daemon=True)
            for _ in self._indices[:count]
        ]
        for thread in threads:
            thread.start()
        try:
            for index in self._indices:
                waiting.append(SimpleQueue())
                tasks.put((index, waiting[-1]))
                if len(waiting) > count:
                    yield _outcome(waiting.popleft())
            while waiting:
                yield _outcome(waiting.popleft())
        finally:
            for _ in threads:
                tasks.put(None)
            for thread in threads:
                # The garbage collector may run this on any thread, or after all have been stopped.
                if thread is not current_thread() and not sys.is_finalizing():
                    thread.join()

    def _serve(self, prepare: Callable[[int, Frame], Any], tasks: SimpleQueue) -> None:
        with closing(_DecoderProcess(self._inputs, self._allocate)) as process:
            for index, answer in iter(tasks.get, None):
                try:
                    frame = process.read(index) if self.method == "processes" else None
                    frame = frame or self._inputs.read(index, self._bytes_of(index))
                    answer.put((prepare(index, frame), None))
                except BaseException as error:
                    answer.put((None, error))


class _DecoderProcess:
    """Has another process decode frames. That process is started by the first `read`."""

    def __init__(self, inputs: Inputs, allocate: Allocate) -> None:
        self._inputs, self._allocate = inputs, allocate
        self._process: Subprocess | None = None
        self._container: Container | None = None  # the one that the process holds
        self._died = False

    def read(self, index: int) -> Frame | None:
        """Returns the frame, or None if it must be read here, which then says what is wrong."""
        location = self._inputs.locations[index]
        if self._died or isinstance(location, PointdetError):
            return None
        try:
            self._process = self._process or Subprocess(
                _Decoder, {"OMP_NUM_THREADS": "1"}, quiet=True
            )
            if isinstance(location, InContainer) and location.container is not self._container:
                self._process.call("hold", location.container)  # Its index is too large to repeat.
                self._container = location.container
            place = location if isinstance(location, str) else (location.topic, location.place)
            frame = self._process.call("read", place, self._inputs.layout, allocate=self._allocate)
        except (ProcessDiedError, OSError):
            self._died = True
            return None
        return frame and self._inputs.identified(index, frame)

    def close(self) -> None:
        if self._process:
            self._process.close()


class _Decoder:
    """The half of a `_DecoderProcess` that lives in the other process."""

    def hold(self, container: Container) -> None:
        self._container = container

    def read(self, place: Any, layout: str | None) -> Frame | None:
        location = place if isinstance(place, str) else InContainer(self._container, *place)
        with suppress(Exception):
            return read_location(location, layout)
        return None


def _outcome(answer: SimpleQueue) -> Any:
    result, error = answer.get()
    if error:
        raise error
    return result


def _holds_the_gil(path: str) -> bool:
    """Returns whether a file's decoder holds the GIL, so that threads would not help."""
    kind = FORMATS.get(suffix(path))
    if kind in ("pcd", "ply"):
        with suppress(OSError), open(path, "rb") as file:  # noqa: PTH123
            return bool(_ENCODED.search(file.read(MAX_HEADER_BYTES)))
    return kind in ("text", "las", "pcap")
