"""Uploads a cloud and its thresholds to the start of an arena."""

from collections import deque
from collections.abc import Sequence
from functools import cached_property
from statistics import median_low
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pointdet.backends.cuda.arena import Placed
from pointdet.backends.cuda.copiers import COPIERS, meanwhile
from pointdet.backends.cuda.device_points import copy_rows
from pointdet.backends.cuda.driver import Resources
from pointdet.backends.cuda.libcuda import cu
from pointdet.backends.device_array import DeviceArray

# A small cloud goes in one copy with the other inputs, through our pinned memory. The driver
# stages a larger one itself: it overlaps the pieces better than Python can.
STAGED_BYTES = 1 << 19
# Other threads help with a copy that would take this long. Waking them costs up to half of it,
# and hosts differ fourfold in how much one core copies meanwhile.
SHARED_SECONDS = 250e-6
SHARE_ROWS = 256  # A share is a multiple of this, since aligned copies are faster.
COPIER_SHARE = 0.225


class Upload:
    """Sends clouds to a slot. `places` are those of point_data, point_size and score_threshold."""

    def __init__(
        self, resources: Resources, stream: Any, base: int, places: Sequence[Placed]
    ) -> None:
        points, size, thresholds = places
        self._stream, self._base, self._first = stream, base, points.offset
        self._resources, self._capacity = resources, points.shape[0]
        self._row_bytes = 4 * points.shape[1]
        staged = Placed(
            points.offset, (STAGED_BYTES // self._row_bytes, points.shape[1]), "float32"
        )
        staging = resources.pinned_memory(staged.end)
        self._host = staging.ctypes.data
        self._points, self._thresholds = staged.view(staging), thresholds.view(staging)
        self._paces = deque([1 / 8e9], maxlen=7)  # seconds for a byte, in the latest direct copies
        self.point_size = size.view(staging)
        self._copied = resources.event()
        self._source: NDArray | None = None  # kept alive while the driver may still read it

    def send(self, points: NDArray | DeviceArray, thresholds: NDArray) -> None:
        """Starts the upload. `points` may be reused after `release_source` or the frame's end."""
        count = len(points)
        self.point_size[()], self._thresholds[:] = count, thresholds
        if isinstance(points, DeviceArray):
            self._send_staged(0)
            self._send_from_device(points)
            return
        if points.dtype != np.float32:
            with np.errstate(over="ignore"):  # Infinite points are then dropped and counted.
                points = points.astype(np.float32)
        if count <= len(self._points):
            self._points[:count] = points
            self._send_staged(count)
            return
        self._send_staged(0)
        points = np.ascontiguousarray(points)
        if points.nbytes * median_low(self._paces) < SHARED_SECONDS:
            self._send_direct(points, 0)
        else:
            self._send_shared(points)

    def release_source(self) -> None:
        """Waits for the upload alone. If called after the frame's launch, it delays no kernel.

        CUDA may read the source after an asynchronous copy has returned: pinned memory always,
        and ordinary memory where the GPU can reach it, as on GH200 and GB10.
        """
        if self._source is not None:
            cu.cuEventSynchronize(self._copied)
            self._source = None

    def _send_shared(self, points: NDArray) -> None:
        """Uploads a large cloud, of which each copier thread takes a share."""
        share, channels = int(len(points) * COPIER_SHARE) // SHARE_ROWS * SHARE_ROWS, self._channels

        def send_share(number: int) -> None:
            (staging, stream), start = channels[number], number * share
            np.copyto(staging[:share], points[start : start + share])
            target = self._base + self._first + start * self._row_bytes
            size = share * self._row_bytes
            # Left to the caller, after the copiers had gone idle, the upload took twice as long.
            cu.cuMemcpyHtoDAsync(target, staging.ctypes.data, size, stream)
            cu.cuStreamSynchronize(stream)

        with meanwhile(send_share):
            self._send_direct(points, COPIERS * share)

    @cached_property
    def _channels(self) -> list[tuple[NDArray, Any]]:
        """Each copier thread's stream, and pinned room for its share of the largest cloud."""
        rows, resources = int(self._capacity * COPIER_SHARE), self._resources
        rooms = (
            resources.pinned_memory(rows * self._row_bytes, write_only=True) for _ in range(COPIERS)
        )
        return [(room.view(np.float32).reshape(rows, -1), resources.stream()) for room in rooms]

    def _send_direct(self, points: NDArray, first_row: int) -> None:
        skipped, began = first_row * self._row_bytes, perf_counter()
        target, address = self._base + self._first + skipped, points.ctypes.data + skipped
        cu.cuMemcpyHtoDAsync(target, address, points.nbytes - skipped, self._stream)
        self._paces.append((perf_counter() - began) / (points.nbytes - skipped))
        cu.cuEventRecord(self._copied, self._stream)
        self._source = points

    def _send_staged(self, count: int) -> None:
        size = self._first + count * self._row_bytes
        cu.cuMemcpyHtoDAsync(self._base, self._host, size, self._stream)

    def _send_from_device(self, points: DeviceArray) -> None:
        if len(points):
            target, shape = self._base + self._first, (len(points), self._row_bytes)
            copy_rows(points.address, points.row_stride, target, shape, self._stream)

    def recall(self) -> tuple[NDArray, NDArray]:
        """Returns the points and thresholds last sent. The frame must have finished."""
        points = np.empty((int(self.point_size), self._points.shape[1]), np.float32)
        cu.cuMemcpyDtoH(points.ctypes.data, self._base + self._first, points.nbytes)
        return points, self._thresholds.copy()
