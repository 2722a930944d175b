"""Brings a frame's inputs to the start of an arena, through pinned memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from cuda.bindings import driver as cu
from numpy.typing import NDArray

from pointdet.backends.cuda.arena import Placed
from pointdet.backends.cuda.driver import Resources, checked
from pointdet.device_array import DeviceArray

CHUNK_BYTES = 1 << 19  # one piece crosses the bus while the next is being staged


class Upload:
    """`places` are those of point_data, point_size and score_threshold; the points lie last."""

    def __init__(
        self, resources: Resources, stream: Any, base: int, places: Sequence[Placed]
    ) -> None:
        self._stream, self._base, self._first = stream, base, places[0].offset
        staging = resources.pinned_memory(places[0].end)
        self._host = staging.ctypes.data
        self._points, self._size, self._thresholds = (place.view(staging) for place in places)
        self._row_bytes = self._points.strides[0]
        self.views = {
            "point_data": self._points,
            "point_size": self._size,
            "score_threshold": self._thresholds,
        }

    def send(self, points: NDArray | DeviceArray, thresholds: NDArray) -> None:
        count = len(points)
        self._size[()], self._thresholds[:] = count, thresholds
        if isinstance(points, DeviceArray):
            self._copy(0, self._first)
            self._copy_from_device(points)
            return
        sent, step = 0, CHUNK_BYTES // self._row_bytes
        for start in range(0, max(count, 1), step):
            stop = min(start + step, count)
            self._points[start:stop] = points[start:stop]
            end = self._first + stop * self._row_bytes
            self._copy(sent, end)
            sent = end

    def _copy(self, start: int, end: int) -> None:
        checked(
            cu.cuMemcpyHtoDAsync(self._base + start, self._host + start, end - start, self._stream)
        )

    def _copy_from_device(self, points: DeviceArray) -> None:
        if not len(points):
            return
        copy = cu.CUDA_MEMCPY2D()
        copy.srcMemoryType = copy.dstMemoryType = cu.CUmemorytype.CU_MEMORYTYPE_UNIFIED
        copy.srcDevice, copy.srcPitch = points.address, points.row_stride
        copy.dstDevice, copy.dstPitch = self._base + self._first, self._row_bytes
        copy.WidthInBytes, copy.Height = self._row_bytes, len(points)
        if points.row_stride == self._row_bytes:
            size = len(points) * self._row_bytes
            checked(cu.cuMemcpyAsync(self._base + self._first, points.address, size, self._stream))
        else:
            checked(cu.cuMemcpy2DAsync(copy, self._stream))
        checked(cu.cuStreamSynchronize(self._stream))  # The caller may now reuse its array.

    def recall(self) -> tuple[NDArray, NDArray]:
        """The points and thresholds last sent, once the frame has finished."""
        points = np.empty_like(self._points[: int(self._size)])
        checked(cu.cuMemcpyDtoH(points.ctypes.data, self._base + self._first, points.nbytes))
        return points, self._thresholds.copy()
