"""Uploads for whole frames: each sweep's records once, and small tables for every frame."""

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from pointdet.backends.cuda.arena import Placed
from pointdet.backends.cuda.driver import Resources, context
from pointdet.backends.cuda.frames import tables
from pointdet.backends.cuda.libcuda import cu
from pointdet.backends.cuda.memory import Lease, PinnedArrays, Pool
from pointdet.errors import LimitError
from pointdet.frames import FrameInput, Sweep
from pointdet.frames.frame import fields_of, joined
from pointdet.graph.tensors import MAX_ELEMENTS


class _Uploaded(NamedTuple):
    lease: Lease  # the device memory that holds the records
    row: bytes  # the sweep's row in the table of sweeps, with no age or motion


class SweepUpload:
    """Uploads sweeps' records from any thread. They are there once the work on `stream` is done."""

    def __init__(self) -> None:
        self._pool, self._resources = Pool(Resources.device_memory), Resources()
        self._context, self.pinned = context(), PinnedArrays()
        with self._context:
            self.stream = self._resources.stream()

    def __call__(self, sweep: Sweep) -> bytes:
        """Uploads a sweep unless that was done, and returns its row in the table of sweeps."""
        if sweep.uploaded is None:
            records, rules = _readable(sweep)
            lease = self._pool.lease(records.nbytes)
            assert lease is not None
            if len(records):
                source = records.ctypes.data
                with self._context:
                    cu.cuMemcpyHtoDAsync(lease.address, source, records.nbytes, self.stream)
                    if not self.pinned.holds(source):  # The caller may refill their own memory.
                        cu.cuStreamSynchronize(self.stream)
            sweep.uploaded = _Uploaded(lease, tables.row_of(lease.address, len(records), rules))
        return sweep.uploaded.row


class TableUpload:
    """Sends a frame's tables to one slot. The caller holds the frame until it has finished."""

    point_size = None  # The device counts the points.

    def __init__(
        self,
        upload: SweepUpload,
        resources: Resources,
        stream: Any,
        base: int,
        places: Sequence[Placed],
    ) -> None:
        staging = resources.pinned_memory(places[0].end)
        self._tables, self._upload, self._stream = tables.Tables(staging, places), upload, stream
        self._target, self._source = base, staging.ctypes.data
        self._uploaded = resources.event()

    def send(self, frame: FrameInput, thresholds: NDArray) -> None:
        size = self._tables.fill(frame, [*map(self._upload, frame.sweeps)], thresholds)
        cu.cuMemcpyHtoDAsync(self._target, self._source, size, self._stream)
        cu.cuEventRecord(self._uploaded, self._upload.stream)
        cu.cuStreamWaitEvent(self._stream, self._uploaded, 0)
        self._sent = weakref.ref(frame)  # An idle slot must not keep its sweeps.

    def release_source(self) -> None:
        pass

    def recall(self) -> tuple[Any, NDArray]:
        return self._sent(), self._tables.thresholds.copy()


def _readable(sweep: Sweep) -> tuple[NDArray, bytes]:
    """Returns contiguous records of types that the kernels read, and the rules to unpack them."""
    records = sweep.frame.records
    rules = tables.rules_of(sweep, records) if records.flags.c_contiguous else None
    if rules is None:
        records = joined(fields_of(records))
        rules = tables.rules_of(sweep, records)
    if records.nbytes > MAX_ELEMENTS:
        raise LimitError(
            f"The points take {records.nbytes:,} bytes; the limit is {MAX_ELEMENTS:,}."
        )
    assert rules is not None
    return records, rules
