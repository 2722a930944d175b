"""A program loaded on the GPU, whose launches can be bound to memory."""

import ctypes
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from cuda.bindings import driver as cu

from pointdet.backends.cuda.arena import align
from pointdet.backends.cuda.device import usable_device
from pointdet.backends.cuda.driver import Resources, checked, context, upload
from pointdet.backends.cuda.program import Kernel, Launch, Pointer, Program
from pointdet.errors import EngineError
from pointdet.graph.launches import FEWEST_MULTIPROCESSORS, MULTIPROCESSORS
from pointdet.graph.tensors import resolve


@dataclass(frozen=True)
class BoundLaunch:
    kernel: Kernel
    function: Any
    grid: tuple[int, int, int]
    arguments: tuple[tuple[Any, ...], tuple[Any, ...]]  # values and ctypes types

    def run(self, stream: Any) -> None:
        block = self.kernel.threads, 1, 1, self.kernel.shared_memory
        checked(cu.cuLaunchKernel(self.function, *self.grid, *block, stream, self.arguments, 0))

    def add_to(self, graph: Any) -> Any:
        node = cu.CUDA_KERNEL_NODE_PARAMS()
        node.func = self.function
        node.gridDimX, node.gridDimY, node.gridDimZ = self.grid
        node.blockDimX, node.blockDimY, node.blockDimZ = self.kernel.threads, 1, 1
        node.sharedMemBytes = self.kernel.shared_memory
        node.kernelParams = self.arguments
        return checked(cu.cuGraphAddKernelNode(graph, None, 0, node))


class LoadedProgram:
    def __init__(self, program: Program) -> None:
        device = usable_device()
        if device.arch != program.arch:
            raise EngineError(
                f"The engine was built for sm_{program.arch}, and this {device.name} is "
                f"sm_{device.arch}. Make one with `pointdet build --arch sm_{device.arch}`."
            )
        self.plan, self.kernels = program.plan, program.kernels
        self.multiprocessors = max(device.multiprocessors, FEWEST_MULTIPROCESSORS)
        self.constants: dict[int, int] = {}  # each one's address
        self._resources = Resources()
        with context():
            self._functions = [
                self._resources.function(cubin, kernel.name, kernel.shared_memory)
                for kernel, cubin in zip(program.kernels, program.cubins, strict=True)
            ]
            size = sum(align(array.nbytes) for array in program.constants.values())
            address = self._resources.device_memory(size)
            for index, array in program.constants.items():
                upload(address, array)
                self.constants[index] = address
                address += align(array.nbytes)

    def bind(
        self, launch: Launch, addresses: Mapping[int, int], capacities: Mapping[str, int]
    ) -> BoundLaunch:
        """`addresses` places every buffer that is not a constant."""
        arguments: list[tuple[Any, Any]] = []
        for argument in launch.arguments:
            if isinstance(argument, Pointer):
                address = self.constants.get(argument.buffer) or addresses[argument.buffer]
                arguments.append((address, ctypes.c_void_p))
            elif isinstance(argument, float):
                arguments.append((argument, ctypes.c_float))
            else:
                arguments.append((resolve(argument, capacities), ctypes.c_int32))
        arguments += [(0, ctypes.c_void_p)] * 2  # Triton's scratch pointers, which go unused
        capacities = {**capacities, MULTIPROCESSORS: self.multiprocessors}
        x, y, z = [*(resolve(size, capacities) for size in launch.grid), 1, 1][:3]
        values, types = zip(*arguments, strict=True)
        kernel = self.kernels[launch.kernel]
        function = self._functions[launch.kernel]
        return BoundLaunch(kernel, function, (x, y, z), (values, types))
