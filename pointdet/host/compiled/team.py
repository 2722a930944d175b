"""The threads that run a kernel's chunks. They wait and work in compiled code, without the GIL.

Each thread starts on its own share of the chunks, whose inputs it has most likely written itself
in the layer before, and then helps with the others' shares. The launching thread is number 0. It
needs no other to finish a job, so one that is asleep or has lost its core holds nothing up.
"""

import ctypes
import struct
from threading import Lock, Thread

import numpy as np
from numpy.typing import NDArray

from pointdet.host.compiled import compiler
from pointdet.host.compiled import language as cl
from pointdet.host.compiled.language import Array, Span, Value, Variable

# The columns of `job`. Jobs have rising numbers, and OPEN is 0 once one has no chunks left.
OPEN, LATEST, KERNEL, ARGUMENTS, COUNT, CHUNK = range(6)
# The columns of `members`, which has a row for each thread.
NEXT, END, BUSY, ASLEEP, LOCK = range(5)
ROW = 32  # words, so that no two threads' rows share a cache line
# An idle thread looks for work this often before it sleeps, which takes about a millisecond.
PATIENCE = 1000
NAP_MICROSECONDS = 20

# Its arguments are packed words, the first and last item, and the thread.
NativeKernel = ctypes.CFUNCTYPE(None, ctypes.c_char_p, *[ctypes.c_int64] * 3)


class Team:
    """A fixed number of threads, the caller included, that run one kernel at a time."""

    def __init__(self, size: int) -> None:
        self.size, self._in_use = size, Lock()
        self._job, self._members = np.zeros(ROW, np.int64), np.zeros((size, ROW), np.int64)
        new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
        take = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)
        for member in self._members:
            member[LOCK] = lock = new_lock()
            take(("PyThread_acquire_lock", ctypes.pythonapi))(lock, 0)
        shared = (self._job.dtype, 1), (self._members.dtype, 2)
        self._lead = NativeKernel(compiler.compiled(_lead, (*shared, int, shared[0], int), {}))
        self._follow = NativeKernel(compiler.compiled(_follow, shared, {}))
        self._shared = struct.pack("2q", id(self._job), id(self._members))
        for thread in range(1, size):
            Thread(target=self._serve, args=[thread], name="pointdet-kernels", daemon=True).start()

    def _serve(self, thread: int) -> None:
        self._follow(self._shared, 0, 0, thread)

    def run(self, kernel: int, arguments: NDArray[np.int64], count: int, chunk: int) -> None:
        """Calls the kernel at an address on each `chunk` of `count` items. Callers take turns."""
        with self._in_use:
            self._lead(self._shared + struct.pack("3q", kernel, id(arguments), chunk), 0, count, 0)


def _lead(
    span: Span, job: Array, members: Array, kernel: Value, arguments: Array, chunk: Value
) -> None:
    """Opens a job, works on it, and waits for the threads that joined in."""
    size, chunks = members.shape[0], (span.stop + chunk - 1) // chunk
    for thread in cl.loop(size):
        members[thread, NEXT] = chunks * thread // size
        members[thread, END] = chunks * (thread + 1) // size
    job[KERNEL], job[COUNT], job[CHUNK] = kernel, span.stop, chunk
    job[ARGUMENTS] = Value(cl.emit(f"ptrtoint ptr {arguments.pointer} to i64"), cl.INT)
    job.atomic("xchg", OPEN, 1)
    job.atomic("add", LATEST, 1)
    _wake_two(members, span.thread)
    _work(job, members, span.thread)
    job.atomic("xchg", OPEN, 0)
    looks = Variable(0)
    for thread in cl.loop(1, size):
        with cl.forever():
            cl.break_if(members.atomic("load", (thread, BUSY)) == 0)
            _pause()
            looks.set(looks + 1)
            with cl.when(looks > PATIENCE):  # That thread may be waiting for a core.
                _sleep(members[0], NAP_MICROSECONDS)


def _follow(span: Span, job: Array, members: Array) -> None:
    """Joins in each job that is still open when it is seen. It never returns."""
    own, seen, looks = members[span.thread], Variable(0), Variable(0)
    with cl.forever():
        latest = job.atomic("load", LATEST)
        with cl.when(latest != seen):
            seen.set(latest)
            looks.set(0)
            _wake_two(members, span.thread)
            # The leader closes the job and then reads BUSY, so one of us sees the other's write.
            own.atomic("xchg", BUSY, 1)
            with cl.when(job.atomic("load", OPEN) != 0):
                _work(job, members, span.thread)
            own.atomic("xchg", BUSY, 0)
        _pause()
        cl.call("sched_yield", "i32")
        looks.set(looks + 1)
        with cl.when(looks > PATIENCE):
            looks.set(0)
            own.atomic("xchg", ASLEEP, 1)
            _sleep(own, -1)


def _work(job: Array, members: Array, thread: Value) -> None:
    """Runs the chunks that are left: first of the thread's own share, and then of the others'."""
    kernel, arguments = (
        cl.emit(f"inttoptr {job[column]} to ptr") for column in (KERNEL, ARGUMENTS)
    )
    size, count, chunk = members.shape[0], job[COUNT], job[CHUNK]
    for offset in cl.loop(size):
        share = members[(thread + offset) % size]
        with cl.forever():
            cl.break_if(share.atomic("load", NEXT) >= share[END])  # Reading is cheaper than adding.
            taken = share.atomic("add", NEXT, 1)
            cl.break_if(taken >= share[END])
            start, stop = taken * chunk, cl.minimum((taken + 1) * chunk, count)
            cl.emit(f"call void {kernel}(ptr {arguments}, {start}, {stop}, {thread})", result=False)


def _wake_two(members: Array, thread: Value) -> None:
    """Wakes a thread's two children in a binary tree, since each waking is a slow system call."""
    for other in cl.loop(2 * thread + 1, cl.minimum(2 * thread + 3, members.shape[0])):
        with cl.when(members.atomic("load", (other, ASLEEP)) != 0):
            members.atomic("xchg", (other, ASLEEP), 0)
            cl.call("PyThread_release_lock", "void", members[other, LOCK])


def _sleep(member: Array, microseconds: int) -> None:
    """Waits for the member's lock, as a semaphore. Python's locks work on any system."""
    cl.call("PyThread_acquire_lock_timed", "i32", member[LOCK], f"i64 {microseconds}", "i32 0")


def _pause() -> None:
    """Idles for a fraction of a microsecond, leaving the core to its other hardware thread."""
    for _ in cl.loop(16):
        if compiler.processor().is_x86:
            cl.call("llvm.x86.sse2.pause", "void")
        else:
            cl.call("llvm.aarch64.isb", "void", "i32 15")
