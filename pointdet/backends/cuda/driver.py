"""The GPU's context, and resources that free themselves when dropped."""

import ctypes
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cache

import numpy as np
from numpy.typing import NDArray

from pointdet.backends.cuda import libcuda
from pointdet.backends.cuda.libcuda import cu
from pointdet.errors import PointdetError


class Context:
    """Makes a GPU's primary context current, and puts the caller's own back afterwards."""

    def __init__(self, ordinal: int) -> None:
        cu.cuInit(0)
        self.handle = cu.cuDevicePrimaryCtxRetain(cu.cuDeviceGet(ordinal))

    def __enter__(self) -> None:
        cu.cuCtxPushCurrent(self.handle)

    def __exit__(self, *_: object) -> None:
        cu.cuCtxPopCurrent(None)


@cache
def context(ordinal: int = 0) -> Context:
    """Returns a GPU's primary context. Engines run on the first visible GPU."""
    return Context(ordinal)


class Resources:
    """Owns driver objects until `free` is called or it is itself dropped."""

    def __init__(self) -> None:
        self._owned: list[tuple[Callable[[int], None], int]] = []
        self.free = weakref.finalize(self, _free, self._owned)
        self.free.atexit = False

    def own(self, handle: int, destroy: Callable[[int], None]) -> int:
        self._owned.append((destroy, handle))
        return handle

    def device_memory(self, size: int) -> int:
        return self.own(cu.cuMemAlloc(max(size, 1)), cu.cuMemFree)

    def pinned_memory(self, size: int, write_only: bool = False) -> NDArray[np.uint8]:
        """Allocates pinned bytes. `write_only` ones are write-combined, and slow to read."""
        flags = libcuda.MEMHOSTALLOC_WRITECOMBINED if write_only else 0
        address = self.own(cu.cuMemHostAlloc(size, flags), cu.cuMemFreeHost)
        return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))

    def stream(self) -> int:
        return self.own(cu.cuStreamCreate(libcuda.STREAM_NON_BLOCKING), cu.cuStreamDestroy)

    def event(self, timed: bool = False) -> int:
        flags = 0 if timed else libcuda.EVENT_DISABLE_TIMING
        return self.own(cu.cuEventCreate(flags), cu.cuEventDestroy)

    def function(self, cubin: bytes, name: str, shared_memory: int) -> int:
        module = self.own(cu.cuModuleLoadData(cubin), cu.cuModuleUnload)
        function = cu.cuModuleGetFunction(module, name.encode())
        cu.cuFuncSetAttribute(function, libcuda.MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_memory)
        return function


def _free(owned: list[tuple[Callable[[int], None], int]]) -> None:
    with context():
        for destroy, handle in reversed(owned):
            with suppress(PointdetError):  # After a kernel's fault, every call repeats it.
                destroy(handle)


def memory_in_use() -> int:
    """Returns the bytes that all processes have taken on the GPU."""
    with context():
        free, total = cu.cuMemGetInfo()
    return total - free


def upload(address: int, array: NDArray) -> None:
    """Copies an array to the device and waits, so that any stream may read it."""
    cu.cuMemcpyHtoD(address, array.ctypes.data, array.nbytes)
    cu.cuStreamSynchronize(0)
