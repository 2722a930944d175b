"""The C library, where it is one whose constants and structures are known."""

import ctypes
import sys
from contextlib import suppress
from functools import cache


@cache
def glibc() -> ctypes.CDLL | None:
    """None but on 64-bit Linux with glibc."""
    if sys.platform == "linux" and sys.maxsize > 1 << 32:
        with suppress(OSError):
            found = ctypes.CDLL("librt.so.1")  # which has the rest, and aio_read in any release
            return found if hasattr(found, "gnu_get_libc_version") else None
    return None
