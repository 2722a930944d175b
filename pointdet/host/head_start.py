"""Settings that make a command's process start and run faster. Library code must not use them.

This module imports little, since it is used before the rest of pointdet is imported.
"""

import ctypes
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from threading import Thread

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # mallopt's parameters
_KEPT_BYTES, _LARGEST_KEPT = 128 << 20, 32 << 20
_KERNEL_ARRAY = b'"cubin/0"'  # among the names with which the cuda backend's engines begin
_NAMES_BYTES = 1 << 18


@cache
def glibc() -> ctypes.CDLL | None:
    """Returns the C library on 64-bit Linux with glibc, whose constants and structures we know."""
    if sys.platform == "linux" and sys.maxsize > 1 << 32:
        with suppress(OSError):
            found = ctypes.CDLL("librt.so.1")  # It has aio_read in every release, and all of libc.
            return found if hasattr(found, "gnu_get_libc_version") else None
    return None


@contextmanager
def long_lived() -> Iterator[None]:
    """Keeps the garbage collector off the objects made meanwhile, such as those of imports."""
    enabled, modules = gc.isenabled(), len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > modules:  # not for each command that a program runs
            gc.freeze()
        if enabled:
            gc.enable()


def keep_freed_memory() -> None:
    """Has malloc keep freed memory, so that each cloud's arrays are not faulted in anew."""
    if library := glibc():
        library.mallopt(_MMAP_THRESHOLD, _LARGEST_KEPT)
        library.mallopt(_TRIM_THRESHOLD, _KEPT_BYTES)


def start_gpu(engine: Path | None) -> None:
    """Creates the CUDA context in the background, unless `engine` is for another backend.

    That takes tenths of a second, without Python's lock. The backend finds the context made, or
    else fails in the same way and says why.
    """
    with suppress(OSError):
        if engine is not None:
            if not _holds_kernels(engine):
                return
            # NumPy's threads would only spin, and hinder those that estimate a set-up.
            os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        Thread(target=_make_context, args=[ctypes.CDLL("libcuda.so.1")]).start()


def _holds_kernels(engine: Path) -> bool:
    if not engine.is_file():  # a pipe can be read only once
        return False
    with engine.open("rb") as file:
        return _KERNEL_ARRAY in file.read(_NAMES_BYTES)


def _make_context(driver: ctypes.CDLL) -> None:
    device, context = ctypes.c_int(), ctypes.c_void_p()
    if driver.cuInit(0) == 0 and driver.cuDeviceGet(ctypes.byref(device), 0) == 0:
        driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), device)
