"""Computes a sparse head's regressions at its candidates alone, and its results in FP32.

`lowering` does the same for dense maps.
"""

from dataclasses import replace

from pointdet.graph.graph import Graph, Node
from pointdet.graph.layer import computes_as
from pointdet.layers.primitives.candidates import GatherSites, PickColumns, SelectSites
from pointdet.layers.primitives.gather_conv import GatherConv
from pointdet.layers.shapes import Slice


def defer_sparse_heads(graph: Graph) -> Graph:
    uses, producers = graph.uses(), graph.producers()
    convolutions = {
        tensor: node
        for tensor, node in producers.items()
        if computes_as(node.layer, GatherConv)
        and (uses[tensor], len(node.layer.widths), node.layer.residual) == (1, 1, False)
    }
    scores = set()
    for node in graph.nodes:
        if isinstance(node.layer, SelectSites) and (source := producers.get(node.inputs[0])):
            scores.add(source.inputs[0] if isinstance(source.layer, Slice) else node.inputs[0])
    nodes: list[Node] = []
    for node in graph.nodes:
        if computes_as(node.layer, GatherSites) and node.inputs[0] in convolutions:
            features, rows, count = node.inputs
            *earlier, last = _at_rows(convolutions, features, rows, count)
            nodes += [*earlier, _in_fp32(replace(last, outputs=node.outputs))]
        else:
            nodes.append(_in_fp32(node) if node.outputs[0] in scores else node)
    return graph.rebuilt(nodes)


def _at_rows(convolutions: dict[str, Node], tensor: str, rows: str, count: str) -> list[Node]:
    """Returns nodes that compute only the listed rows of `tensor`. The last one gives them.

    The nodes replace the 1x1 convolutions that lead to it, and the wider one before those.
    """
    node, output = convolutions[tensor], f"{tensor}@listed"
    layer = node.layer
    assert isinstance(layer, GatherConv)
    source, earlier = node.inputs[0], []
    if layer.table:
        table = f"{output}.table"
        earlier = [Node(table, PickColumns(), (node.inputs[2], rows, count), (table,), {})]
        inputs: tuple[str, ...] = source, count, table
    elif source in convolutions:
        earlier = _at_rows(convolutions, source, rows, count)
        inputs = earlier[-1].outputs[0], count
    else:
        layer, inputs = layer.model_copy(update={"table": True}), (source, count, rows)
    return [*earlier, replace(node, layer=layer, inputs=inputs, outputs=(output,))]


def _in_fp32(node: Node) -> Node:
    if not computes_as(node.layer, GatherConv):
        return node
    return replace(node, layer=node.layer.model_copy(update={"wide": True}))
