"""Loads a program on the GPU, binds its launches to memory, and joins them in a CUDA graph."""

import ctypes
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any

from pointdet.backends.cuda import libcuda
from pointdet.backends.cuda.arena import align
from pointdet.backends.cuda.device import usable_device
from pointdet.backends.cuda.driver import Resources, context, upload
from pointdet.backends.cuda.libcuda import cu
from pointdet.backends.cuda.program import Kernel, Launch, LaunchPlan, Pointer, Program
from pointdet.errors import EngineError
from pointdet.graph.launches import FEWEST_MULTIPROCESSORS, MULTIPROCESSORS
from pointdet.graph.tensors import Size, resolve

PROGRAMMATIC_EDGES = 12030  # the first driver that has them


class BoundLaunch:
    """A launch with its addresses and sizes resolved.

    It keeps its ctypes `arguments` alive, since the driver reads them through their addresses.
    """

    def __init__(
        self, kernel: Kernel, function: int, grid: Sequence[int], arguments: Sequence[Any]
    ) -> None:
        self.kernel, self._arguments = kernel, arguments
        self._pointers = libcuda.handles([ctypes.addressof(value) for value in arguments])
        self._shape = function, *grid, kernel.threads, 1, 1, kernel.shared_memory

    def run(self, stream: int) -> None:
        cu.cuLaunchKernel(*self._shape, stream, ctypes.addressof(self._pointers), 0)

    def add_to(self, graph: int, after: list[int]) -> int:
        node = libcuda.KernelNode(*self._shape, ctypes.addressof(self._pointers))
        earlier = libcuda.handles(after) if after else None
        return cu.cuGraphAddKernelNode(graph, earlier, len(after), node)


class LoadedProgram:
    """A program's kernels and constants on the GPU."""

    def __init__(self, program: Program) -> None:
        device = usable_device()
        if not program.needs.met_by(device):
            raise EngineError(
                f"The engine needs {program.needs}. This {device.name} is sm_{device.arch}, and "
                f"its driver is for CUDA {device.cuda_release}. Make one for it with "
                f"`pointdet build --arch sm_{device.arch}`."
            )
        self.plan, self.kernels = program.plan, program.kernels
        self.multiprocessors = device.multiprocessors
        self._resources = Resources()
        with context():
            self._functions = [
                self._resources.function(cubin, kernel.name, kernel.shared_memory)
                for kernel, cubin in zip(program.kernels, program.cubins, strict=True)
            ]
            offsets, size = constant_offsets(program)
            base = self._resources.device_memory(size)
            self.constants = {index: base + offset for index, offset in offsets.items()}
            for index, array in program.constants.items():
                upload(self.constants[index], array)

    def bind(
        self,
        launch: Launch,
        addresses: Mapping[int, int],
        capacities: Mapping[str, int],
        sharers: int = 1,
    ) -> BoundLaunch:
        """Resolves a launch. `addresses` has the address of every buffer but the constants.

        A kernel with one program for each multiprocessor takes only one in `sharers` of them.
        """
        arguments = [
            ctypes.c_void_p(self.constants.get(value.buffer) or addresses[value.buffer])
            if isinstance(value, Pointer)
            else value
            for value in arguments_of(launch, capacities)
        ]
        share = max(self.multiprocessors // sharers, FEWEST_MULTIPROCESSORS)
        capacities = {**capacities, MULTIPROCESSORS: share}
        grid = [resolve(size, capacities) for size in grid_of(launch)]
        return BoundLaunch(
            self.kernels[launch.kernel], self._functions[launch.kernel], grid, arguments
        )


def constant_offsets(program: Program) -> tuple[dict[int, int], int]:
    """Returns where each constant lies in one allocation, and that allocation's size."""
    *offsets, size = accumulate((align(a.nbytes) for a in program.constants.values()), initial=0)
    return dict(zip(program.constants, offsets, strict=True)), size


def arguments_of(launch: Launch, capacities: Mapping[str, int]) -> Iterator[Any]:
    """Yields a kernel's arguments: a `Pointer` for each buffer, and ctypes values for the rest."""
    for argument in launch.arguments:
        if isinstance(argument, Pointer):
            yield argument
        elif isinstance(argument, float):
            yield ctypes.c_float(argument)
        else:
            yield ctypes.c_int32(resolve(argument, capacities))
    yield from (ctypes.c_void_p(), ctypes.c_void_p())  # Triton's scratch pointers, which go unused


def grid_of(launch: Launch) -> tuple[Size, ...]:
    return (*launch.grid, 1, 1)[:3]


def instantiate(
    resources: Resources,
    launches: Sequence[BoundLaunch],
    plan: LaunchPlan,
    download: tuple[int, int, int],
    overlap: bool = True,
) -> int:
    """Builds the CUDA graph of one frame, which runs a plan's bound launches and then downloads.

    `download` is a host address, a device address and a length. With `overlap`, a kernel starts
    while the one before it is finishing, where the driver can.
    """
    graph = resources.own(cu.cuGraphCreate(0), cu.cuGraphDestroy)
    programmatic = overlap and cu.cuDriverGetVersion() >= PROGRAMMATIC_EDGES
    nodes: list[int] = []
    for launch, planned in zip(launches, plan.launches, strict=True):
        earlier = [nodes[index] for index in planned.after]
        # Behind an ordinary edge, a kernel that waits for its inputs finds them ready.
        early = programmatic and launch.kernel.overlaps
        nodes.append(launch.add_to(graph, [] if early else earlier))
        for node in earlier if early else ():
            edge = libcuda.EdgeData(libcuda.PORT_PROGRAMMATIC, 0, libcuda.TYPE_PROGRAMMATIC)
            ends = libcuda.handles([node]), libcuda.handles(nodes[-1:])
            cu.cuGraphAddDependencies(graph, *ends, edge, 1)
    _add_download(graph, [nodes[index] for index in plan.last_launches], *download)
    return resources.own(cu.cuGraphInstantiateWithFlags(graph, 0), cu.cuGraphExecDestroy)


def _add_download(graph: int, after: list[int], host: int, device: int, length: int) -> None:
    copy = libcuda.Copy3D()
    copy.srcMemoryType, copy.srcDevice = libcuda.MEMORYTYPE_DEVICE, device
    copy.dstMemoryType, copy.dstHost = libcuda.MEMORYTYPE_HOST, host
    copy.WidthInBytes, copy.Height, copy.Depth = length, 1, 1
    cu.cuGraphAddMemcpyNode(graph, libcuda.handles(after), len(after), copy, context().handle)
