"""Exports a model as FP32 ONNX: native layers as standard ops, the rest as TensorRT plugin ops."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import AttributeProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

import pointdet
from pointdet.backends.cuda.recorder import record_graph
from pointdet.catalogue import model_file
from pointdet.errors import ConfigError, require
from pointdet.graph.graph import Graph, Node
from pointdet.graph.launches import Target
from pointdet.graph.layer import Layer, arithmetic_of
from pointdet.graph.plugin_fields import MAX_BATCH, NAMESPACE, PluginCall, plugin_name
from pointdet.host.outputs import output_file
from pointdet.importers.onnx_file import METADATA_KEY, MODEL_KEYS
from pointdet.layers.standard_ops import STANDARD_OPS
from pointdet.model import Model, PathLike, build_model, read_config
from pointdet.model.network import WITH_BOXES
from pointdet.passes import fuse

OPSET = 17
_ANY_GPU = Target(arch=80, multiprocessors=108, shared_memory=96 << 10)


@dataclass
class Writer:
    """The ONNX nodes and initializers written so far. Every tensor starts with a batch axis."""

    graph: Graph
    batch: int
    nodes: list[NodeProto] = field(default_factory=list)
    initializers: list[TensorProto] = field(default_factory=list)
    flags: list[ValueInfoProto] = field(default_factory=list)

    def op(
        self,
        kind: str,
        inputs: Sequence[str | NDArray],
        output: str,
        name: str = "",
        **attributes: Any,
    ) -> str:
        names = []
        for index, value in enumerate(inputs):
            names.append(value if isinstance(value, str) else f"{output}:{index}")
            if not isinstance(value, str):
                self.initializers.append(numpy_helper.from_array(value, names[-1]))
        self.nodes.append(helper.make_node(kind, names, [output], name or output, **attributes))
        return output

    def shape(self, tensor: str) -> tuple[int, ...]:
        return (self.batch, *self.graph.specs[tensor].sizes)

    def info(self, name: str, tensor: str) -> ValueInfoProto:
        whole = self.graph.specs[tensor].dtype == "int32"
        kind = TensorProto.INT32 if whole else TensorProto.FLOAT
        return helper.make_tensor_value_info(name, kind, self.shape(tensor))


def export_model(
    model: PathLike | None,
    weights: PathLike | None = None,
    *,
    out: PathLike,
    batch: int = 1,
    overwrite: bool = False,
) -> None:
    """Writes a model, given by name or YAML file, to the ONNX file `out` for a fixed batch."""
    out = Path(out)
    if out.suffix.lower() != ".onnx":
        raise ConfigError(f"Cannot write {out}: the output's name must end in .onnx.")
    if not 1 <= batch <= MAX_BATCH:
        raise ConfigError(f"The batch is {batch}; expected 1 to {MAX_BATCH} frames.")
    config = read_config(model_file(model, weights), weights)
    with output_file(out, overwrite, map(Path, config.weights)) as draft:
        draft.write_bytes(onnx_from_model(build_model(config), batch).SerializeToString())


def onnx_from_model(model: Model, batch: int = 1) -> onnx.ModelProto:
    config = model.config
    result = onnx_from_graph(model.graph, batch)
    result.graph.name = config.name
    automatic = WITH_BOXES if "boxes" in model.graph.outputs else ()
    outputs = [name for name in model.graph.outputs if name not in automatic]
    settings = config.model_dump(mode="json", include=set(MODEL_KEYS)) | {"outputs": outputs}
    helper.set_model_props(result, {METADATA_KEY: json.dumps(settings)})
    return result


def onnx_from_graph(graph: Graph, batch: int = 1) -> onnx.ModelProto:
    graph = fuse(graph)
    writer = Writer(graph, batch)
    for node in graph.nodes:
        STANDARD_OPS.get(arithmetic_of(node.layer), add_plugin_op)(writer, node)
    # A count above its capacity is how the caller learns that a frame did not fit.
    rows = (spec.rows for spec in graph.specs.values())
    counts = (one.count for one in rows if one and one.limit and one.count not in graph.inputs)
    outputs = graph.outputs | {count: count for count in counts}
    for name, tensor in outputs.items():
        if name != tensor:
            writer.op("Identity", [tensor], name)
    body = helper.make_graph(
        writer.nodes,
        "graph",
        [writer.info(name, name) for name in graph.inputs],
        [writer.info(name, tensor) for name, tensor in outputs.items()] + writer.flags,
        writer.initializers,
        value_info=[writer.info(t, t) for t in graph.producers() if t not in outputs],
    )
    opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid(NAMESPACE, 1)]
    return helper.make_model(
        body,
        opset_imports=opsets,
        ir_version=helper.find_min_ir_version_for(opsets[:1]),
        producer_name="pointdet",
        producer_version=pointdet.__version__,
    )


def add_plugin_op(writer: Writer, node: Node) -> None:
    """Writes a node as the custom op that TensorRT's parser resolves to its plugin."""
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
    """Returns a plugin's field as an attribute. Floats go as tensors, which keeps all 64 bits."""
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
