"""One plugin's compiled launches: made from its layer, kept in the plan, run on given memory."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from math import prod
from typing import Self

import numpy as np
import safetensors.numpy

from pointdet.backends.cuda.arena import ALIGNMENT, Arena, align
from pointdet.backends.cuda.launcher import LoadedProgram
from pointdet.backends.cuda.libcuda import cu
from pointdet.backends.cuda.program import LaunchPlan, Program, Storage
from pointdet.errors import EngineError, require
from pointdet.graph.graph import Graph
from pointdet.graph.plugin_fields import PluginCall
from pointdet.graph.tensors import Spec, resolve

KERNEL_ALIGNMENT = 16


def sizes_of(storage: Storage) -> tuple[int, ...]:
    return tuple(resolve(size) for size in storage.shape)


def bytes_of(storage: Storage) -> int:
    return prod(sizes_of(storage)) * np.dtype(storage.dtype).itemsize


class SampleLaunches:
    """A plugin's launches for one frame of a batch. Its scratch buffers lie in the workspace."""

    def __init__(self, program: Program) -> None:
        self.program, plan = program, program.plan
        self._flags = list(plan.flags)
        names = [*plan.inputs, *plan.outputs]
        self._slots = [plan.tensors[name] for name in names] + self._flags[:1]
        self.tensors = [plan.buffers[index] for index in self._slots]
        # Within a batch, a tensor of such a size is not aligned, so it gets a stand-in.
        odd = {str(i): i for i in self._slots if bytes_of(plan.buffers[i]) % KERNEL_ALIGNMENT}
        outside = {*self._slots, *self._flags}
        buffers = [
            Storage(sizes_of(buffer), buffer.dtype, buffer.zeroed and index not in outside)
            for index, buffer in enumerate(plan.buffers)
        ]
        scratch = LaunchPlan(buffers, plan.launches, odd, list(odd), {}, {})
        self.arena = Arena(scratch, outside | program.constants.keys(), {})

    @cached_property
    def loaded(self) -> LoadedProgram:
        return LoadedProgram(self.program)

    def enqueue(self, sample: int, pointers: Sequence[int], base: int, stream: int) -> None:
        plan, arena = self.program.plan, self.arena
        workspace = {index: base + place.offset for index, place in arena.places.items()}
        addresses, copies_back = dict(workspace), []
        for position, (index, pointer) in enumerate(zip(self._slots, pointers, strict=True)):
            size = bytes_of(plan.buffers[index])
            address = pointer + sample * size
            if address % KERNEL_ALIGNMENT == 0:
                addresses[index] = address
            elif index not in workspace:
                raise EngineError(f"A plugin's tensor is at {address:#x}, not a multiple of 16.")
            elif position < len(plan.inputs):
                cu.cuMemcpyDtoDAsync(workspace[index], address, size, stream)
            else:
                copies_back.append((address, workspace[index], size))
            if plan.buffers[index].zeroed:
                cu.cuMemsetD8Async(addresses[index], 0, size, stream)
        for flag in self._flags[1:]:  # One output serves all of a layer's flags.
            addresses[flag] = addresses[self._flags[0]]
        if arena.zeroed:
            cu.cuMemsetD8Async(base + arena.zeroed.start, 0, len(arena.zeroed), stream)
        for launch in plan.launches:
            self.loaded.bind(launch, addresses, {}).run(stream)
        for copy in copies_back:
            cu.cuMemcpyDtoDAsync(*copy, stream)


class Launches:
    """A plugin's launches for a whole batch. No frame changes it, so a plugin's clones share it."""

    def __init__(self, programs: Sequence[Program], max_batch: int) -> None:
        """`programs` has one program for each frame of the batch, or one for all of them."""
        self.samples, self.max_batch = [SampleLaunches(program) for program in programs], max_batch
        self.tensors = self.samples[0].tensors
        self.outputs = self.tensors[len(programs[0].plan.inputs) :]
        self.workspace_size = max(sample.arena.size for sample in self.samples) + ALIGNMENT

    @classmethod
    def compiled(cls, name: str, call: PluginCall, arch: int) -> Self:
        require("triton", "tensorrt", "Building a TensorRT plan")
        from pointdet.backends.cuda.compiler import compile_program, target_for
        from pointdet.backends.cuda.recorder import record_graph

        graph, signature = _graph_of(name, call), call.signature
        recordings = [
            record_graph(graph, signature.precision, target_for(arch), sample)
            for sample in range(signature.max_batch)
        ]
        if len({(tuple(r.sources), tuple(r.plan.launches)) for r in recordings}) == 1:
            del recordings[1:]
        programs = [compile_program(recording, arch) for recording in recordings]
        programs = [replace(p, plan=replace(p.plan, inputs=call.inputs)) for p in programs]
        return cls(programs, signature.max_batch)

    def to_bytes(self) -> bytes:
        arrays = {"max_batch": np.array([self.max_batch])}
        for index, sample in enumerate(self.samples):
            arrays |= {f"{index}:{key}": value for key, value in sample.program.to_arrays().items()}
        return safetensors.numpy.save(arrays)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        arrays = safetensors.numpy.load(data)
        max_batch = arrays.pop("max_batch").item()
        samples: dict[int, dict[str, np.ndarray]] = {}
        for name, array in arrays.items():
            index, _, key = name.partition(":")
            samples.setdefault(int(index), {})[key] = array
        return cls([Program.from_arrays(samples[index]) for index in sorted(samples)], max_batch)

    def load(self, batch: int) -> None:
        """Puts the kernels and weights on the GPU, once, so that `enqueue` allocates nothing."""
        if batch > self.max_batch:
            raise EngineError(
                f"The batch has {batch} frames; the plugin was made for {self.max_batch}."
            )
        for sample in self.samples:
            _ = sample.loaded

    def enqueue(self, batch: int, pointers: Sequence[int], workspace: int, stream: int) -> None:
        for sample in range(batch):
            launches = self.samples[sample if len(self.samples) > 1 else 0]
            launches.enqueue(sample, pointers, align(workspace), stream)


def _graph_of(name: str, call: PluginCall) -> Graph:
    """Returns a graph of one layer. Counts come first, so that other buffers can refer to them."""
    own = call.signature.inputs
    counts = {spec.rows.count: Spec((), "int32") for _, spec in own if spec.rows}
    graph = Graph(counts | dict(own))
    ports = [f"@{port}" for port in call.layer.infer([spec for _, spec in own])]
    graph.add(name, call.layer, [tensor for tensor, _ in own], call.weights, ports)
    graph.outputs = {port: port for port in ports}
    return graph
