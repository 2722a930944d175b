"""Reads that the C library's own threads make ahead of time: POSIX's aio_read, in glibc.

Python's threads would take its lock a dozen times a frame, and each handover wakes a core. That
costs more than all the rest of a plain frame's work.
"""

import ctypes
import errno
import os
import stat
import struct
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from pointdet.host.libc import glibc
from pointdet.recordings.limits import MAX_BYTES
from pointdet.recordings.records import Bytes, Extent

# struct aiocb: its descriptor, buffer, length, how it tells of its end, and the offset.
_REQUEST = struct.Struct("=i12xQQ12xi80xq32x")
_SIGEV_NONE = 1
_Block = ctypes.c_uint64 * (_REQUEST.size // 8)


@cache
def library() -> ctypes.CDLL | None:
    """None but with glibc, whose layout of a request is the one above."""
    if found := glibc():
        found.aio_return.restype = ctypes.c_ssize_t
    return found


class Prefetch:
    """For one thread. Whatever goes wrong here is left for the ordinary read to report."""

    def __init__(self, empty: Callable[[int], Bytes]) -> None:
        self._begun: dict[Extent, tuple[int, ctypes.Array, Bytes]] = {}
        self._empty, self._library = empty, library()

    def begin(self, extent: Extent) -> None:
        path, start, size = extent
        if extent in self._begun or self._library is None:
            return
        with suppress(OSError):
            file = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                status = os.fstat(file)
                size = status.st_size if size is None else size
                if stat.S_ISREG(status.st_mode) and size <= MAX_BYTES:
                    data, request = self._empty(size), _Block()
                    _REQUEST.pack_into(request, 0, file, data.ctypes.data, size, _SIGEV_NONE, start)
                    if self._library.aio_read(request) == 0:
                        self._begun[extent] = file, request, data
            finally:
                if extent not in self._begun:
                    os.close(file)

    def take(self, extent: Extent) -> Bytes | None:
        """Waits for the bytes. None if their read was not begun, or did not give them all."""
        if extent not in self._begun or self._library is None:
            return None
        file, request, data = self._begun[extent]
        while self._library.aio_error(request) == errno.EINPROGRESS:
            self._library.aio_suspend((ctypes.c_void_p * 1)(ctypes.addressof(request)), 1, None)
        del self._begun[extent]  # Only now, lest an interrupt free memory that is being filled.
        os.close(file)
        return data if self._library.aio_return(request) == len(data) else None

    def close(self) -> None:
        for extent in list(self._begun):
            self.take(extent)

    __del__ = close
