"""Drives real plugins through `enqueue` in graph order, where TensorRT's executor would."""

import ctypes
from functools import cache

import numpy as np

from pointdet.backends.cuda.driver import Resources, context, upload
from pointdet.backends.cuda.launcher import BoundLaunch
from pointdet.backends.cuda.libcuda import cu
from pointdet.backends.tensorrt.builder import describe
from pointdet.backends.tensorrt.launches import bytes_of
from pointdet.backends.tensorrt.plan import EXCESS, OVERFLOW
from pointdet.backends.tensorrt.plugin import create_plugin, creator_for
from pointdet.backends.tensorrt.runtime import TensorRtRuntime
from pointdet.graph.plugin_fields import PluginCall
from pointdet.graph.tensors import numpy_type

DIRT = 0x7F


def recreated(trt, plugin):
    """The plugin as a loaded plan would have it. The base classes' methods go through C++."""
    creator, fields = creator_for(trt, plugin.kind), plugin.get_fields_to_serialize()
    return trt.IPluginCreatorV3One.create_plugin(creator, "", fields, trt.TensorRTPhase.RUNTIME)


class Chain:
    """`nodes` become plugins. Other tensors that they read must be written from outside."""

    def __init__(self, trt, graph, nodes, precision, batch=1):
        self.trt, self.graph, self.precision, self.batch = trt, graph, precision, batch
        self.steps = []
        for node in nodes:
            call = PluginCall.of(graph, node, precision, batch)
            plugin = recreated(trt, create_plugin(trt, node.name, call)).attach_to_context(None)
            flag = [f"flag {node.name}"] * (plugin.num_outputs - len(node.outputs))
            self.steps.append((plugin, call.inputs, [*node.outputs, *flag]))
        self.flags = [outputs[-1] for *_, outputs in self.steps if outputs[-1].startswith("flag ")]
        self.resources = Resources()

    def allocate(self, given=()):
        """An address for every tensor, and the workspace. Call with the context current."""
        sizes = {"workspace": max(p.get_workspace_size([], []) for p, *_ in self.steps)}
        for plugin, inputs, outputs in self.steps:
            for name, storage in zip([*inputs, *outputs], plugin.launches.tensors, strict=True):
                sizes[name] = self.batch * bytes_of(storage)
        self.sizes = sizes
        return {n: self.resources.device_memory(size) for n, size in sizes.items()} | dict(given)

    def enqueue(self, addresses, stream):
        """Outputs and the workspace are dirty each time, as TensorRT may leave them."""
        described = self.trt.PluginTensorDesc()
        described.dims = self.trt.Dims([self.batch])
        for plugin, inputs, outputs in self.steps:
            plugin.on_shape_change([described], [])
            dirty = {"workspace": plugin.get_workspace_size([], [])}
            for name, size in (dirty | {name: self.sizes[name] for name in outputs}).items():
                cu.cuMemsetD8Async(addresses[name], DIRT, size, stream)
            pointers = [[addresses[name] for name in names] for names in (inputs, outputs)]
            plugin.enqueue([described], [], *pointers, addresses["workspace"], stream)

    def _blank(self, name):
        spec = self.graph.specs.get(name)
        if spec is None:
            return np.zeros(self.batch, np.int32)
        return np.zeros((self.batch, *spec.sizes), numpy_type(spec.dtype, self.precision))

    def write(self, address, name, samples):
        array = self._blank(name)
        for sample, values in enumerate(samples):
            array[(sample, *map(slice, values.shape))] = values
        upload(address, array)

    def read(self, address, name):
        array = self._blank(name)
        cu.cuMemcpyDtoH(array.ctypes.data, address, array.nbytes)
        return array

    def runtime(self, heads, fail_in_capture=False):
        """The production runtime, with this chain for its plan. The graph must be all plugins."""
        watched = [flag.removeprefix("flag ") for flag in self.flags]
        interface = describe(self.graph, self.precision, heads, watched)

        def bind(ports):
            renamed = {interface.outputs.get(name, name): at for name, at in ports.items()}
            addresses = self.allocate(renamed)
            capacities = np.array([axis.rows.capacity for axis in interface.axes], np.int32)
            limits = self.resources.device_memory(capacities.nbytes)
            upload(limits, capacities)
            lists = {EXCESS: [axis.rows.count for axis in interface.axes], OVERFLOW: self.flags}
            kernel, cubin = _subtraction()
            subtract = self.resources.function(cubin, kernel.name, 0)

            def enqueue(stream):
                self.enqueue(addresses, stream)
                if fail_in_capture:  # Waiting is forbidden during a capture, and spoils it.
                    cu.cuStreamSynchronize(stream)
                for port, names in lists.items():
                    for place, name in enumerate(names):
                        cu.cuMemcpyDtoDAsync(ports[port] + 4 * place, addresses[name], 4, stream)
                values = [ctypes.c_void_p(at) for at in (ports[EXCESS], limits, 0, 0)]
                BoundLaunch(kernel, subtract, (len(capacities), 1, 1), values).run(stream)

            return enqueue

        with context():
            return TensorRtRuntime(interface, bind)


@cache
def _subtraction():
    """A kernel and its cubin. In a plan, one of TensorRT's own layers does this."""
    from pointdet.backends.cuda.compiler import compile_kernel, target_for
    from pointdet.backends.cuda.device import usable_device
    from pointdet.backends.cuda.recorder import KernelSource
    from tests.backends.tensorrt.kernels import subtract

    source = KernelSource(subtract, ("*i32", "*i32"), (), 1, 1, None)
    return compile_kernel(target_for(usable_device().arch), source)
