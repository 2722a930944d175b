"""Reads an ONNX file: a whole model from `pointdet export`, or a dense network as a block."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from graphlib import TopologicalSorter
from itertools import takewhile
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from pointdet.errors import ConfigError, LimitError
from pointdet.graph import Layer
from pointdet.graph.plugin_fields import NAMESPACE, PluginCall, plugin_layers
from pointdet.importers.dense_networks import Shape, as_block, as_model, block_builder, read_message
from pointdet.importers.imported import Imported
from pointdet.importers.ops import MAX_OPS, OPS, Builder, Op, Value, apply, blaming
from pointdet.importers.ops.builder import Rule
from pointdet.model.config import ModelConfig
from pointdet.model.network import frame_inputs

METADATA_KEY = "pointdet.model"
# The settings that a graph does not show. `pointdet export` keeps them in the file's metadata.
MODEL_KEYS = (
    "classes",
    "point_features",
    "ground_z",
    "intensity_max",
    "sweeps",
    "max_points",
    "score_threshold",
    "confident_score",
    "drop_own_vehicle",
)
OLDEST_OPSET = 7  # Broadcasting had other rules before.
_STANDARD = ("", "ai.onnx", "org.pytorch.aten")
_TYPES = "FLOAT DOUBLE FLOAT16 BFLOAT16 INT64 INT32 INT16 INT8 UINT8 BOOL"


class OnnxFile:
    """A parsed ONNX file. `inputs` has each input's declared shape, with 0 for an open size."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.model: ModelProto = read_message(ModelProto(), path, "an ONNX model")
        graph = self.model.graph
        stored = {tensor.name for tensor in graph.initializer}
        self.inputs = {info.name: _dims(info) for info in graph.input if info.name not in stored}
        self.outputs = [info.name for info in graph.output]
        self.sources: set[Path] = set()  # of external data
        if not graph.node:
            raise ConfigError("it has no nodes; expected an ONNX model.")
        if (count := max(len(graph.node), len(graph.initializer))) > MAX_OPS:
            raise LimitError(f"it has {count:,} nodes or tensors; the limit is {MAX_OPS:,}.")
        with blaming("the order of its nodes"):
            _sort_nodes(graph)

    def run(
        self,
        graph: Builder,
        inputs: Mapping[str, Value],
        wanted: Sequence[str],
        rule: Rule | None = None,
    ) -> dict[str, Value]:
        """Adds the nodes to `graph`, or gives each to `rule`, and returns the `wanted` values."""
        values = dict(inputs)
        read = partial(read_tensor, folder=self.path.parent, graph=graph, files=self.sources)
        for tensor in self.model.graph.initializer:
            with blaming(f"tensor {tensor.name!r:.100}"):
                values[tensor.name] = read(tensor)
        _run_nodes(self.model, graph, values, read, rule)
        with blaming("its outputs"):
            return {name: _find(values, name) for name in wanted}

    def dense_network(self, shapes: Sequence[Shape]) -> tuple[Builder, dict[str, Value]]:
        graph = block_builder(self.inputs, shapes)
        inputs = dict(zip(self.inputs, graph.graph.inputs, strict=True))
        return graph, self.run(graph, inputs, self.outputs)


def read_onnx(file: OnnxFile, shapes: Sequence[Shape], kind: str) -> Imported:
    if (config := exported_config(file.model)) is None:
        graph, outputs = file.dense_network(shapes)
        with blaming("its outputs"):
            return replace(as_block(graph, outputs, kind), sources=[*file.sources])
    if shapes:
        raise ConfigError("it is a whole model, whose shapes are fixed. Leave out --shape.")
    graph = Builder(frame_inputs(config), max(file.inputs.get("point_size", [])[:1], default=1))
    outputs = file.run(graph, {name: name for name in graph.graph.inputs}, config.outputs)
    settings = config.model_dump(mode="json", include=set(MODEL_KEYS), exclude_defaults=True)
    with blaming("its outputs"):
        return replace(as_model(graph, outputs, settings), sources=[*file.sources])


def exported_config(model: ModelProto) -> ModelConfig | None:
    """Returns the settings that `pointdet export` stored in a model, or None for any other."""
    for entry in model.metadata_props:
        if entry.key == METADATA_KEY:
            with blaming("its metadata"):
                stated = json.loads(entry.value)
                settings = {key: stated[key] for key in (*MODEL_KEYS, "outputs") if key in stated}
                return ModelConfig.checked(settings | {"layers": [{}]}, METADATA_KEY)
    return None


def _sort_nodes(graph: onnx.GraphProto) -> None:
    """Puts each node after those that it reads. Files edited by script are often out of order."""
    nodes = list(graph.node)
    makers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    needs = {i: [makers[n] for n in node.input if n in makers] for i, node in enumerate(nodes)}
    if any(maker > index for index in needs for maker in needs[index]):
        del graph.node[:]
        graph.node.extend(nodes[index] for index in TopologicalSorter(needs).static_order())


def _run_nodes(
    model: ModelProto,
    graph: Builder,
    values: dict[str, Value],
    read: Callable[[TensorProto], NDArray],
    rule: Rule | None,
) -> None:
    versions = [entry.version for entry in model.opset_import if entry.domain in _STANDARD[:2]]
    if (opset := max(versions, default=0)) < OLDEST_OPSET:
        raise ConfigError(f"its opset is {opset}; expected {OLDEST_OPSET} or later.")
    custom = {node.op_type: rule for node in model.graph.node} if rule else plugin_rules()
    standard = custom if rule else custom | OPS
    tables = [standard if node.domain in _STANDARD else custom for node in model.graph.node]
    steps = list(zip(model.graph.node, tables, strict=True))
    if unknown := [_where(node) for node, table in steps if node.op_type not in table]:
        raise ConfigError(
            f"{', '.join(unknown[:20])}{', ...' if unknown[20:] else ''}: neither a supported op "
            "nor a plugin. Export only the dense network, or install a plugin of that name."
        )
    for node, table in steps:
        with blaming(_where(node)):
            inputs = [_find(values, name) if name else None for name in node.input]
            attributes = {item.name: _attribute(item, read) for item in node.attribute}
            name = str(node.name or node.op_type)
            op = Op(name, node.op_type, inputs, attributes, len(node.output), opset)
            # Further outputs, such as Dropout's mask, are refused only if something reads them.
            values.update(zip(node.output, apply(graph, op, table), strict=False))


def _attribute(item: onnx.AttributeProto, read: Callable[[TensorProto], NDArray]) -> Any:
    value = helper.get_attribute_value(item)
    if isinstance(value, TensorProto):
        return read(value)
    return value.decode() if isinstance(value, bytes) else value


def _find(values: dict[str, Value], name: str) -> Value:
    if name not in values:
        raise ConfigError(f"{name!r:.100} is not given by any earlier node, or is not supported.")
    return values[name]


def _dims(info: onnx.ValueInfoProto) -> list[int]:
    return [dim.dim_value for dim in info.type.tensor_type.shape.dim]


def _where(node: NodeProto) -> str:
    return f"node {node.name or ' '.join(map(str, node.output))!r:.100} ({node.op_type!r:.60})"


def read_tensor(tensor: TensorProto, folder: Path, graph: Builder, files: set[Path]) -> NDArray:
    """Returns an ONNX tensor as an array, and adds any file of external data to `files`."""
    kind, size = TensorProto.DataType.Name(tensor.data_type), prod(tensor.dims)
    if kind not in _TYPES.split():
        raise ConfigError(f"it holds {kind} values; supported: {_TYPES}.")
    if min(tensor.dims, default=0) < 0 or len(tensor.dims) > 32:
        raise ConfigError(f"its shape is {list(tensor.dims)[:8]}.")
    graph.spend(size)
    if tensor.data_location == TensorProto.EXTERNAL:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        path, offset = _inside(folder, entries["location"]), int(entries.get("offset", 0))
        files.add(path)
        length = size * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        if not 0 <= offset <= path.stat().st_size - length:
            raise ConfigError(f"{path.name} is cut short. Copy or export it again.")
        with path.open("rb") as file:
            file.seek(offset)
            data = file.read(length)
        tensor = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=data)
    array = numpy_helper.to_array(tensor)
    return array.astype(np.float32) if kind == "BFLOAT16" else array


def _inside(folder: Path, location: str) -> Path:
    """Returns the path of an external data file, which must lie within the model's folder."""
    try:
        path = (folder / location).resolve()
        if not path.is_relative_to(folder.resolve()):
            raise ConfigError(
                f"its data is at {location!r:.200}, outside the model's folder, and is not read. "
                "Export the model again with its data beside it."
            )
        if path.is_file():
            return path
    except (OSError, RuntimeError):  # too long a name, or a loop of links
        pass
    raise ConfigError(f"its data file {location!r:.200} is missing. Copy it next to the model.")


def plugin_rules() -> dict[str, Rule]:
    """Returns a rule for each registered layer, by its TensorRT plugin's name and by its type."""
    layers = plugin_layers()
    layers |= {kind.type: kind for kind in layers.values()}
    return {name: partial(_plugin, kind) for name, kind in layers.items()}


def _plugin(kind: type[Layer], graph: Builder, op: Op) -> list[Value]:
    op.only("plugin_version", kind.version)
    op.only("plugin_namespace", NAMESPACE, "")
    fields = {key: op.take(key) for key in list(op.attributes)}
    if "signature" not in fields:  # Other exporters give the weights as further inputs.
        inputs = [str(value) for value in takewhile(lambda x: isinstance(x, str), op.values())]
        plain = {key: np.asarray(value).tolist() for key, value in fields.items()}
        layer = kind.checked(plain, kind.type)
        specs = [graph.graph.specs[tensor] for tensor in inputs]
        layer.infer(specs)
        arrays = map(op.weight, range(len(inputs), len(op.inputs)))
        weights = dict(zip(layer.weight_shapes(specs), arrays, strict=True))
        return [*graph.add_all(op, layer, inputs, weights)]
    typed = {key: x if isinstance(x, str) else np.asarray(x) for key, x in fields.items()}
    call = PluginCall.from_fields(kind, typed)
    inputs = [graph.tensor(op, value) for value in op.values()[: len(call.signature.inputs)]]
    return [*graph.add_all(op, call.layer, inputs, call.weights)]
