"""Blocks of pinned or device memory, lent out and used again: allocating takes a long time."""

from bisect import bisect, insort
from collections import defaultdict
from collections.abc import Callable
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from pointdet.backends.cuda.driver import Resources, context
from pointdet.graph.tensors import power_of_two

SMALLEST = 1 << 16  # bytes
MOST_PINNED = 512 << 20  # it cannot be swapped out
_START = attrgetter("start")


class Pool:
    """Lends blocks of memory to any thread, and frees them once it and its leases are dropped."""

    def __init__(self, allocate: Callable[[Resources, int], int]) -> None:
        self._allocate, self._resources = allocate, Resources()
        self._free: defaultdict[int, list[int]] = defaultdict(list)
        self.size, self._blocks = 0, list[range]()  # by address

    def lease(self, size: int, most: float = np.inf) -> "Lease | None":
        """Lends at least `size` bytes, or returns None if the pool would grow past `most` bytes."""
        size = power_of_two(max(size, SMALLEST))
        free = self._free[size]
        try:
            return Lease(self, free, free.pop())
        except IndexError:
            if self.size + size > most:
                return None
        with context():
            address = self._allocate(self._resources, size)
        self.size += size
        insort(self._blocks, range(address, address + size), key=_START)
        return Lease(self, free, address)

    def holds(self, address: int) -> bool:
        after = bisect(self._blocks, address, key=_START)
        return after > 0 and address in self._blocks[after - 1]


class Lease:
    """A block of memory, which goes back to its pool when this is dropped."""

    __array_interface__: dict[str, object]

    def __init__(self, pool: Pool, free: list[int], address: int) -> None:
        self._pool, self._free, self.address = pool, free, address

    def __del__(self) -> None:
        self._free.append(self.address)


class PinnedArrays:
    def __init__(self) -> None:
        self._pool = Pool(lambda resources, size: resources.pinned_memory(size).ctypes.data)

    def holds(self, address: int) -> bool:
        return self._pool.holds(address)

    def empty(self, size: int) -> NDArray[np.uint8]:
        """Returns pinned bytes, or ordinary ones if they are few or too much is pinned already."""
        if size < SMALLEST or (lease := self._pool.lease(size, MOST_PINNED)) is None:
            return np.empty(size, np.uint8)
        data = lease.address, False
        lease.__array_interface__ = {"shape": (size,), "typestr": "|u1", "data": data, "version": 3}
        return np.asarray(lease)  # which holds the lease, as every view of it does
