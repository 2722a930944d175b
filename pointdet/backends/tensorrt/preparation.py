"""Prepares the graph that TensorRT is given: fused, with dense maps and fixed capacities."""

from dataclasses import replace

from pointdet.graph.graph import Graph, Node
from pointdet.graph.tensors import Rows
from pointdet.layers.primitives.candidates import GatherCells, SelectCandidates
from pointdet.passes import fuse, merge_branches

# A model's capacities are starting values that the cuda backend outgrows. A plan cannot grow.
HEADROOM = 2


def prepare(graph: Graph) -> Graph:
    graph = merge_branches(fuse(graph))
    return graph.rebuilt([_with_headroom(graph, node) for node in graph.nodes])


def _with_headroom(graph: Graph, node: Node) -> Node:
    key, rows = node.layer.capacity_field, graph.specs[node.outputs[0]].rows
    if key is None or rows is None or not rows.limit:
        return node
    capacity = min(rows.capacity * HEADROOM, rows.limit)
    return replace(node, layer=node.layer.model_copy(update={key: capacity}))


def variable_axes(graph: Graph) -> list[Rows]:
    return list(dict.fromkeys(spec.rows for spec in graph.specs.values() if spec.rows))


def capacity_setting(graph: Graph, rows: Rows) -> str:
    """Returns the setting to raise in the YAML file to make an axis longer."""
    node = graph.producers().get(rows.count)
    if node is None:
        return "`max_points`"
    key, layer = node.layer.capacity_field, node.name.removesuffix(".sites")
    return f"`{key}` of layer {layer!r}" if key else f"the capacity of layer {layer!r}"


def head_maps(graph: Graph) -> list[str]:
    """Returns the maps that boxes are decoded from, but for those that are outputs already."""
    readers = (n for n in graph.nodes if isinstance(n.layer, SelectCandidates | GatherCells))
    maps = dict.fromkeys(_unfiltered(graph, node) for node in readers)
    return [tensor for tensor in maps if tensor not in graph.outputs.values()]


def _unfiltered(graph: Graph, reader: Node) -> str:
    """Returns the map that `reader` reads, from before any `keep_peaks`, which rounding upsets."""
    source = graph.producers().get(reader.inputs[0])
    if source and len(source.outputs) > 1 and source.outputs == reader.inputs:
        return source.inputs[0]
    return reader.inputs[0]
