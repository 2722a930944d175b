"""Reads that glibc's own threads make in the background, through POSIX's aio_read."""

import ctypes
import errno
import os
import stat
from collections.abc import Callable
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from pointdet.host.head_start import glibc

_SIGEV_NONE = 1


class _Request(ctypes.Structure):
    """`struct aiocb` in glibc on 64-bit Linux. The padding stands for members that stay zero."""

    _fields_ = (
        ("aio_fildes", ctypes.c_int),
        ("_opcode_and_priority", ctypes.c_int * 2),
        ("aio_buf", ctypes.c_void_p),
        ("aio_nbytes", ctypes.c_size_t),
        ("_sigev_value_and_signal", ctypes.c_char * 12),
        ("sigev_notify", ctypes.c_int),
        ("_rest_of_sigevent_and_private", ctypes.c_char * 80),
        ("aio_offset", ctypes.c_int64),
        ("_reserved", ctypes.c_char * 32),
    )


def has_aio() -> bool:
    return glibc() is not None


class AsyncRead:
    """One read that is under way. It raises nothing: an ordinary read can say what fails."""

    _file: int | None = None

    def __init__(
        self,
        path: str,
        start: int,
        size: int | None,
        allocate: Callable[[int], NDArray[np.uint8]],
        max_size: int,
    ) -> None:
        """Begins to read `size` bytes from `start`, or the whole file."""
        self._libc = libc = glibc()
        with suppress(OSError):
            file = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                status = os.fstat(file)
                size = status.st_size if size is None else size
                if libc and stat.S_ISREG(status.st_mode) and size <= max_size:
                    self._data = allocate(size)
                    self._request = _Request(
                        aio_fildes=file,
                        aio_buf=self._data.ctypes.data,
                        aio_nbytes=size,
                        sigev_notify=_SIGEV_NONE,
                        aio_offset=start,
                    )
                    if libc.aio_read(ctypes.byref(self._request)) == 0:
                        self._file = file
            finally:
                if self._file is None:
                    os.close(file)

    def result(self) -> NDArray[np.uint8] | None:
        """Waits for the bytes, once. Returns None if they could not all be read."""
        if self._file is None or self._libc is None:
            return None
        request = ctypes.byref(self._request)
        while self._libc.aio_error(request) == errno.EINPROGRESS:
            self._libc.aio_suspend((ctypes.c_void_p * 1)(ctypes.addressof(self._request)), 1, None)
        file, self._file = self._file, None
        os.close(file)
        # `max_size` keeps the count within the C int that ctypes takes it for.
        return self._data if self._libc.aio_return(request) == len(self._data) else None

    __del__ = result  # The memory must not be freed while it is being filled.
