"""Builds a plan: writes a graph into a TensorRT network, and runs TensorRT's builder on that."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from pointdet.backends import BuildOptions
from pointdet.backends.cuda.driver import context
from pointdet.backends.cuda.program import Storage
from pointdet.backends.engine import as_array
from pointdet.backends.tensorrt.library import FILE_START, data_type, logger, succeeded
from pointdet.backends.tensorrt.native import NativeLayers, NodeOps, Tensor, is_native, output_of
from pointdet.backends.tensorrt.plan import EXCESS, OVERFLOW, Axis, Interface, SavedPlan
from pointdet.backends.tensorrt.plugin import create_plugin, registered_creators, this_platform
from pointdet.backends.tensorrt.preparation import capacity_setting, head_maps, variable_axes
from pointdet.errors import ConfigError, PrecisionError
from pointdet.graph import Spec
from pointdet.graph.graph import Graph, Node
from pointdet.graph.layer import arithmetic_of
from pointdet.graph.plugin_fields import PluginCall
from pointdet.graph.tensors import Precision, numpy_type
from pointdet.host.files import atomic_path, refuse_other_format
from pointdet.layers.standard_ops import STANDARD_OPS

# Adds a node's plugin, and returns its outputs: the node's, then its overflow flag if it has one.
AddPlugin = Callable[[Node, Sequence[Tensor]], Sequence[Tensor]]


def build_plan(trt: Any, graph: Graph, options: BuildOptions) -> SavedPlan:
    with context():
        builder, network = new_network(trt)
        registered_creators(trt)  # The builder may recreate a plugin from its fields.
        config = configure(trt, builder, options)
        plugins = create_plugins(trt, graph, options.precision)

        def add_plugin(node: Node, inputs: Sequence[Tensor]) -> list[Tensor]:
            added = network.add_plugin_v3(list(inputs), [], plugins[node])
            succeeded(added, f"add the plugin for {node.name!r}").name = node.name
            return [added.get_output(index) for index in range(added.num_outputs)]

        writer = NetworkWriter(trt, network, graph, options.precision)
        interface = writer.write(add_plugin)
        data = serialise(builder, network, config, options)
    platform = this_platform(trt, {type(node.layer) for node in plugins})
    return SavedPlan(as_array(data), interface, platform)


def create_plugins(trt: Any, graph: Graph, precision: Precision) -> dict[Node, Any]:
    """Creates each plugin node's plugin, several at once, since that compiles their kernels."""

    def create(node: Node) -> Any:
        return create_plugin(trt, node.name, PluginCall.of(graph, node, precision))

    nodes = [node for node in graph.nodes if not is_native(node.layer)]
    with ThreadPoolExecutor() as pool:
        return dict(zip(nodes, pool.map(create, nodes), strict=True))


def new_network(trt: Any) -> tuple[Any, Any]:
    builder = trt.Builder(logger(trt))
    flags = 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
    return builder, succeeded(builder.create_network(flags), "create a network")


def configure(trt: Any, builder: Any, options: BuildOptions) -> tuple[Any, Any]:
    """Returns the builder's config, and its timing cache, which must be kept alive with it."""
    config, cache = builder.create_builder_config(), None
    config.clear_flag(trt.BuilderFlag.TF32)
    if options.workspace_mb is not None:
        if not 1 <= options.workspace_mb <= 1 << 20:
            raise ConfigError(f"The workspace is {options.workspace_mb} MB; expected 1 to 1048576.")
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, options.workspace_mb << 20)
    if options.optimization_level is not None:
        if options.optimization_level not in range(6):
            raise ConfigError(
                f"The optimisation level is {options.optimization_level}; expected 0 to 5."
            )
        config.builder_optimization_level = options.optimization_level
    if path := options.timing_cache:
        refuse_other_format(path, FILE_START, "a timing cache")
        saved = path.read_bytes() if path.exists() else b""
        action = f"use {path} as a timing cache"
        advice = "It must come from this GPU and TensorRT version. Name another file."
        cache = succeeded(config.create_timing_cache(saved), action, advice)
        succeeded(config.set_timing_cache(cache, ignore_mismatch=False), action, advice)
    return config, cache


def serialise(builder: Any, network: Any, config: tuple[Any, Any], options: BuildOptions) -> bytes:
    settings, cache = config
    advice = "If it lacks memory, raise --workspace-mb; or use --backend cuda."
    plan = succeeded(builder.build_serialized_network(network, settings), "build the plan", advice)
    if options.timing_cache:
        with atomic_path(options.timing_cache) as temporary:
            temporary.write_bytes(bytes(cache.serialize()))
    return bytes(plan)


def describe(graph: Graph, precision: Precision, heads: list[str], watched: list[str]) -> Interface:
    axes = variable_axes(graph)
    if taken := graph.outputs.keys() & {*graph.inputs, *heads, EXCESS, OVERFLOW}:
        raise ConfigError(
            f"The output {min(taken)!r} has the name of another tensor of the TensorRT plan. "
            "Give its layer another `name`."
        )
    shown = {name: name for name in [*graph.inputs, *heads]} | graph.outputs
    specs = {name: graph.specs[tensor] for name, tensor in shown.items()}
    lengths = {EXCESS: len(axes), OVERFLOW: len(watched)}
    specs |= {name: Spec((length,), "int32") for name, length in lengths.items() if length}
    return Interface(
        tensors={n: Storage(s.shape, numpy_type(s.dtype, precision)) for n, s in specs.items()},
        inputs=list(graph.inputs),
        outputs=graph.outputs,
        heads=heads,
        axes=[Axis(rows, capacity_setting(graph, rows)) for rows in axes],
        watched=watched,
    )


class NetworkWriter:
    """Writes a graph with a batch of one. It owns the weights, so keep it until the build ends."""

    def __init__(self, trt: Any, network: Any, graph: Graph, precision: Precision) -> None:
        self.trt, self.network, self.graph, self.precision = trt, network, graph, precision
        self.native = NativeLayers(trt, network)
        self.tensors: dict[str, Tensor] = {}
        self._flags: list[tuple[str, Tensor]] = []

    def write(self, add_plugin: AddPlugin) -> Interface:
        graph, native, tensors = self.graph, self.native, self.tensors
        for name in graph.inputs:
            tensors[name] = self.add_input(name)
        for node in graph.nodes:
            if is_native(node.layer):
                self._add_native(node)
                continue
            inputs = PluginCall.of(graph, node, self.precision).inputs
            outputs = add_plugin(node, [tensors[name] for name in inputs])
            tensors |= zip(node.outputs, outputs, strict=False)
            self._flags += [(node.name, flag) for flag in outputs[len(node.outputs) :]]

        watched = [layer for layer, _ in self._flags]
        interface = describe(graph, self.precision, head_maps(graph), watched)
        for name, tensor in ({name: name for name in interface.heads} | graph.outputs).items():
            self.add_output(name, tensors[tensor])
        if axes := [axis.rows for axis in interface.axes]:
            needed = self._row([tensors[rows.count] for rows in axes])
            capacities = native.constant(np.array([[rows.capacity for rows in axes]], np.int32))
            self.add_output(EXCESS, native.combine("SUB", needed, capacities))
        if self._flags:
            self.add_output(OVERFLOW, self._row([flag for _, flag in self._flags]))
        return interface

    def add_input(self, name: str) -> Tensor:
        spec = self.graph.specs[name]
        dtype = data_type(self.trt, numpy_type(spec.dtype, self.precision))
        return succeeded(self.network.add_input(name, dtype, (1, *spec.sizes)), f"add {name}")

    def add_output(self, name: str, tensor: Tensor) -> None:
        """Marks an output through an identity, because a tensor may be an input or have aliases."""
        output = output_of(self.network.add_identity(tensor))
        output.name = name
        self.network.mark_output(output)

    def _row(self, scalars: Sequence[Tensor]) -> Tensor:
        return self.native.reshape(self.native.concatenate(scalars, 0), (1, len(scalars)))

    def _add_native(self, node: Node) -> None:
        spec, first = self.graph.specs[node.outputs[0]], self.network.num_layers
        inputs = [self.tensors[name] for name in node.inputs]
        dtype = numpy_type(spec.dtype, self.precision)
        ops = NodeOps(self.native, self.tensors, self.graph.specs, dtype)
        try:
            STANDARD_OPS[arithmetic_of(node.layer)](ops, node)
        except PrecisionError as error:
            raise PrecisionError(f"In layer {node.name!r}, {error}") from None
        result = self.native.cast(ops.tensors[node.outputs[0]], dtype)
        self.tensors[node.outputs[0]] = result
        narrows = any(tensor.dtype != result.dtype for tensor in inputs)
        if dtype == "float16" and (narrows or ops.can_overflow):
            self._flags.append((node.name, self._overflowed(result, spec)))
        for index in range(first, self.network.num_layers):
            self.network.get_layer(index).name = f"{node.name} #{index - first}"

    def _overflowed(self, x: Tensor, spec: Spec) -> Tensor:
        """Returns whether `x` overflowed, as a flag. A later ReLU would turn NaNs to zeros."""
        trt, network, native, rank = self.trt, self.network, self.native, len(spec.shape) + 1
        x = output_of(network.add_unary(x, trt.UnaryOperation.ABS))
        if rows := spec.rows:  # Rows past the count hold anything.
            ones = [1] * rank
            along = [1, *(-1 if dim == rows else 1 for dim in spec.shape)]
            places = native.constant(np.arange(rows.capacity, dtype=np.int32).reshape(along))
            used = native.combine("LESS", places, native.reshape(self.tensors[rows.count], ones))
            x = output_of(network.add_select(used, x, native.constant(np.zeros(ones, np.float16))))
        # Two steps, so that the first has many results to spread over the GPU.
        for axes in (1 << max(rank - 2, 1), (1 << rank) - 2):
            x = output_of(network.add_reduce(x, trt.ReduceOperation.MAX, axes, True))
        peak = native.cast(native.reshape(x, [1]), "float32")
        finite = native.combine("LESS", peak, native.constant(np.array([65505], np.float32)))
        return native.cast(output_of(network.add_unary(finite, trt.UnaryOperation.NOT)), "int32")
