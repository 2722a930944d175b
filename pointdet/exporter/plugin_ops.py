"""A layer as the custom op that TensorRT's parser resolves to its plugin."""

import numpy as np
from numpy.typing import NDArray
from onnx import AttributeProto, TensorProto, helper, numpy_helper

from pointdet.backends.cuda.recorder import record_graph
from pointdet.errors import ConfigError, require
from pointdet.exporter.writer import Writer
from pointdet.graph.graph import Graph, Node
from pointdet.graph.launches import Target
from pointdet.graph.layer import Layer
from pointdet.graph.plugin_fields import NAMESPACE, PluginCall, plugin_name

_ANY_GPU = Target(arch=80, multiprocessors=108, shared_memory=96 << 10)


def add_plugin_op(writer: Writer, node: Node) -> None:
    kind = type(node.layer)
    if kind.gpu is Layer.gpu:
        raise ConfigError(f"Layer {node.name!r} ({kind.type}) has no GPU code, so no plugin op.")
    call = PluginCall.of(writer.graph, node, "fp32", writer.batch)
    outputs = list(node.outputs)
    if _has_flag(writer.graph, node, call):  # The parser wants every output of the plugin named.
        outputs.append(f"{node.name}:overflow")
        writer.flags.append(
            helper.make_tensor_value_info(outputs[-1], TensorProto.INT32, [writer.batch])
        )
    identity = {"plugin_version": kind.version, "plugin_namespace": NAMESPACE}
    op = helper.make_node(plugin_name(kind), call.inputs, outputs, node.name, domain=NAMESPACE)
    op.attribute.extend(_attribute(*item) for item in (identity | call.to_fields()).items())
    writer.nodes.append(op)


def _attribute(name: str, value: str | NDArray) -> AttributeProto:
    """Floats go as tensors, since ONNX's float attributes would round a voxel size to 32 bits."""
    if isinstance(value, str):
        return helper.make_attribute(name, value)
    if value.dtype == np.int32:
        return helper.make_attribute(name, value.tolist(), attr_type=AttributeProto.INTS)
    return helper.make_attribute(name, numpy_helper.from_array(value))


def _has_flag(graph: Graph, node: Node, call: PluginCall) -> bool:
    require("triton", "cuda", "Describing a layer's plugin")
    counts_first = sorted(call.inputs, key=lambda tensor: len(graph.specs[tensor].shape))
    alone = Graph({tensor: graph.specs[tensor] for tensor in counts_first})
    alone.append(node)
    return bool(record_graph(alone, "fp32", _ANY_GPU).plan.flags)
