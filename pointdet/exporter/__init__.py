"""A model as ONNX, in FP32: native layers as standard ops, the rest as TensorRT plugin ops."""

import json
from pathlib import Path

import onnx
from onnx import helper

import pointdet
from pointdet.errors import ConfigError
from pointdet.exporter.plugin_ops import add_plugin_op
from pointdet.exporter.writer import Writer
from pointdet.graph.graph import Graph
from pointdet.graph.layer import arithmetic_of
from pointdet.graph.plugin_fields import MAX_BATCH, NAMESPACE
from pointdet.host.files import atomic_path, refuse_overwrite
from pointdet.layers.standard_ops import STANDARD_OPS
from pointdet.model import Model, PathLike, build_model, read_config
from pointdet.model.network import WITH_BOXES
from pointdet.passes import fuse

OPSET = 17
METADATA_KEY = "pointdet.model"
# The settings that a graph does not show, which travel in the file's metadata.
MODEL_KEYS = (
    "classes",
    "point_features",
    "ground_z",
    "intensity_max",
    "sweeps",
    "max_points",
    "score_threshold",
    "drop_own_vehicle",
)


def export_model(
    model: PathLike | None,
    weights: PathLike | None = None,
    *,
    out: PathLike,
    batch: int = 1,
    overwrite: bool = False,
) -> None:
    out = Path(out)
    if out.suffix.lower() != ".onnx":
        raise ConfigError(f"Cannot write {out}: the output's name must end in .onnx.")
    if not 1 <= batch <= MAX_BATCH:
        raise ConfigError(f"The batch is {batch}; expected 1 to {MAX_BATCH} frames.")
    config = read_config(model, weights)
    refuse_overwrite(out, map(Path, config.weights), overwrite)
    data = onnx_from_model(build_model(config), batch).SerializeToString()
    with atomic_path(out) as temporary:
        temporary.write_bytes(data)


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
    writer = Writer(graph := fuse(graph), batch)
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
