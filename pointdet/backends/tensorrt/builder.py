"""Drives TensorRT's builder."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from pointdet.backends import BuildOptions
from pointdet.backends.cuda.driver import context
from pointdet.backends.engine import as_array
from pointdet.backends.tensorrt.library import FILE_START, logger, succeeded
from pointdet.backends.tensorrt.native import Tensor, is_native
from pointdet.backends.tensorrt.network import NetworkWriter
from pointdet.backends.tensorrt.plan import SavedPlan
from pointdet.backends.tensorrt.plugin import create_plugin, registered_creators, this_platform
from pointdet.errors import ConfigError
from pointdet.graph.graph import Graph, Node
from pointdet.graph.plugin_fields import PluginCall
from pointdet.graph.tensors import Precision
from pointdet.host.files import atomic_path, refuse_other_format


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
    """Creating a plugin compiles its kernels, so several are made at once."""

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
    """The builder's config, and the timing cache, which must last as long."""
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
