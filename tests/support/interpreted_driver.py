"""In place of the CUDA driver: device memory is the host's, and graphs run in the interpreter."""

import ctypes
from functools import partial
from types import SimpleNamespace

import numpy as np

from pointdet.backends.cuda import libcuda, runtime, slot
from tests.support.interpreter import launch_kernel


def install(recording):
    """For this process and for good, so call it in the interpreter's own."""
    blocks = {}

    def allocate(size, *_):
        block = np.full(size, 0x7F, np.uint8)
        blocks[block.ctypes.data] = block
        return block.ctypes.data

    def copy(target, source, size, *_):
        ctypes.memmove(target, source, size)

    def instantiate(resources, launches, plan, download, overlap):
        return [*launches, partial(copy, *download)]

    def bind(launch, addresses, capacities, sharers):
        return partial(launch_kernel, recording.sources, launch, addresses, capacities)

    calls = vars(libcuda.cu)
    calls |= {name.partition("_")[0]: lambda *_: 1 for name in libcuda.SIGNATURES}
    calls |= dict.fromkeys(["cuMemAlloc", "cuMemHostAlloc"], allocate)
    calls |= dict.fromkeys(["cuMemFree", "cuMemFreeHost"], blocks.pop)
    calls |= dict.fromkeys(["cuMemcpyHtoDAsync", "cuMemcpyDtoH"], copy)
    calls["cuMemsetD8Async"] = lambda address, value, size, _: ctypes.memset(address, value, size)
    calls["cuGraphLaunch"] = lambda graph, _: [step() for step in graph]
    slot.instantiate = instantiate
    loaded = SimpleNamespace(constants={}, bind=bind)
    runtime.LoadedProgram = lambda program: loaded
