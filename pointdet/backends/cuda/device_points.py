"""Reading a caller's array that lies on a GPU, which need not be ours or the current one."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pointdet.backends.cuda import libcuda
from pointdet.backends.cuda.driver import context
from pointdet.backends.cuda.libcuda import cu
from pointdet.backends.cuda.memory import SMALLEST, PinnedArrays
from pointdet.backends.device_array import DeviceArray


def await_producer(points: DeviceArray) -> None:
    """Waits for the work that writes the array."""
    if len(points):
        with _producer_context(points.address):
            cu.cuStreamSynchronize(points.stream)


def _producer_context(address: int) -> AbstractContextManager[None]:
    """Returns the context to wait in, since each has its own default stream.

    It is one on the array's GPU. The caller's own is kept if it is on that GPU, because PyCUDA's is
    not the primary one.
    """
    with context():
        ordinal = cu.cuPointerGetAttribute(libcuda.POINTER_ATTRIBUTE_DEVICE_ORDINAL, address)
    if cu.cuCtxGetCurrent() and cu.cuCtxGetDevice() == cu.cuDeviceGet(ordinal):
        return nullcontext()
    return context(ordinal)


def copy_rows(source: int, stride: int, target: int, shape: tuple[int, int], stream: Any) -> None:
    """Copies (rows, bytes) that lie `stride` bytes apart to a packed `target`, and waits."""
    rows, row_bytes = shape
    if stride == row_bytes:
        cu.cuMemcpyAsync(target, source, rows * row_bytes, stream)
    else:
        copy = libcuda.Copy2D()
        copy.srcMemoryType = copy.dstMemoryType = libcuda.MEMORYTYPE_UNIFIED
        copy.srcDevice, copy.srcPitch = source, stride
        copy.dstDevice, copy.dstPitch = target, row_bytes
        copy.WidthInBytes, copy.Height = row_bytes, rows
        cu.cuMemcpy2DAsync(copy, stream)
    cu.cuStreamSynchronize(stream)


def read_column(points: DeviceArray, column: int, step: int) -> NDArray[np.float32]:
    """Downloads `points[::step, column]`, whose producer must have finished. It delays no frame."""
    count = ceil(len(points) / step)
    source, stride = points.address + 4 * column, step * points.row_stride
    with context():
        stream, pinned = _side_channel()
        # A copy to ordinary memory would wait for the frames in flight.
        values = pinned.empty(max(4 * count, SMALLEST))[: 4 * count].view(np.float32)
        copy_rows(source, stride, values.ctypes.data, (count, 4), stream)
    return values


@cache
def _side_channel() -> tuple[int, PinnedArrays]:
    """Returns a stream and pinned memory for small downloads beside the frames in flight."""
    return cu.cuStreamCreate(libcuda.STREAM_NON_BLOCKING), PinnedArrays()
