"""Compiled, parallel loops for the cpu backend. `language` says how a kernel is written."""

import os
import sys
import threading
import weakref
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from math import ceil, prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from pointdet.host.compiled import compiler
from pointdet.host.compiled.compiler import Kernel
from pointdet.host.compiled.team import NativeKernel, Team
from pointdet.host.threads import thread_limit

CACHE_LINE = 64
SMALL_TEAM, MOST_SMALL_TEAMS = 4, 8  # threads in one at least, and how many share the cores

_teams: dict[int, Team] = {}  # of all the threads, by process
_own = threading.local()  # the `team` of a thread of `small_teams`
_addresses: dict[object, int] = {}
_free_blocks: defaultdict[int, list[memoryview]] = defaultdict(list)  # by their size in bytes
_leases: dict[int, weakref.ref] = {}


def _team() -> Team:
    """Returns the caller's team. A forked child gets its own, since no thread survives a fork."""
    if team := getattr(_own, "team", None):
        return team
    process = os.getpid()
    if process not in _teams:
        with compiler.lock:
            _teams[process] = _teams.get(process) or Team(thread_limit())
    return _teams[process]


def thread_count() -> int:
    return _team().size


def small_team_count() -> int:
    """Returns how many jobs `small_teams` runs side by side."""
    return max(min(thread_limit() // SMALL_TEAM, MOST_SMALL_TEAMS), 1)


@cache
def small_teams(process: int) -> ThreadPoolExecutor:
    """Returns a process's pool of threads that each launch kernels on an equal share of the cores.

    Several frames finish sooner this way than in turn: one's Python leaves only its share idle.
    """
    count, threads = small_team_count(), thread_limit()
    sizes = [(threads + index) // count for index in range(count)]

    def form_team() -> None:
        _own.team = Team(sizes.pop())

    return ThreadPoolExecutor(count, "pointdet-frames", form_team)


def lanes() -> int:
    """Returns how many float32 numbers fit in one of the processor's vectors."""
    return compiler.processor().lanes


def launch(kernel: Kernel, count: int, chunk: int, *arguments: Any, **constants: Any) -> None:
    """Runs `kernel(span, *arguments, **constants)` for each `chunk` of `count` items, on all cores.

    Arguments are arrays, integers, None, or tuples of those. The kernel is compiled once for their
    types and the values of the constants. No result may depend on how the items are divided.
    """
    if not count:
        return
    words: list[int] = []
    copies: list[NDArray] = []
    signature = _passed(arguments, words, copies)
    key = kernel, signature, *constants.items()
    if not (address := _addresses.get(key)):
        address = _addresses[key] = compiler.compiled(kernel, signature, constants)
    packed = np.array(words, np.int64)
    if count <= chunk:
        NativeKernel(address)(packed.tobytes(), 0, count, 0)
    else:
        _team().run(address, packed, count, chunk)


def _passed(arguments: tuple, words: list[int], copies: list[NDArray]) -> tuple:
    """Appends a word for each argument, and returns their types."""
    signature: list[Any] = []
    for argument in arguments:
        if isinstance(argument, np.ndarray):
            if argument.strides[-1] != argument.itemsize and argument.shape[-1] > 1:
                copies.append(argument := argument.copy())  # Only inputs can be such views.
            words.append(id(argument))
            signature.append((argument.dtype, argument.ndim))
        elif isinstance(argument, tuple):
            signature.append(_passed(argument, words, copies))
        elif argument is None:
            signature.append(None)
        else:
            words.append(argument)
            signature.append(int)
    return tuple(signature)


def even_chunk(count: int, each: int, most: int = sys.maxsize) -> int:
    """Returns a chunk size, up to `most`, that gives every thread `each` or more equal chunks."""
    threads = thread_count()
    rounds = max(each, ceil(count / (most * threads)))
    return max(ceil(count / (rounds * threads)), 1)


def empty(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> NDArray:
    """Returns an aligned array with undefined contents, whose memory is used again afterwards.

    Fresh memory would cost a page fault for every 4 KB, which threads must take in turns.
    """
    length = int(prod(shape))
    size = 1 << max(length * np.dtype(dtype).itemsize, CACHE_LINE).bit_length()
    free = _free_blocks[size]
    try:
        block = free.pop()
    except IndexError:
        memory = np.empty(size + CACHE_LINE, np.uint8)
        block = memory[-memory.ctypes.data % CACHE_LINE :].data

    def give_back(reference: weakref.ref) -> None:
        del _leases[id(reference)]
        free.append(block)

    lease = np.frombuffer(block, dtype, length)  # which every view of the result keeps alive
    reference = weakref.ref(lease, give_back)
    _leases[id(reference)] = reference
    return lease.reshape(shape)


def free_memory() -> None:
    """Gives the memory that `empty` has kept back to the system."""
    for size in list(_free_blocks):
        _free_blocks.pop(size, []).clear()
