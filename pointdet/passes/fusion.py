"""Folds batch norms, residual sums and ReLUs into the convolutions before them."""

from dataclasses import replace

from pointdet.graph.graph import Graph, Node
from pointdet.graph.layer import computes_as
from pointdet.layers.convolution import Linear
from pointdet.layers.pointwise import Add, Relu, Scale
from pointdet.layers.primitives.gather_conv import GatherConv


def fuse(graph: Graph) -> Graph:
    """Returns the fused graph. A fused node has its convolution's name and the last output."""
    uses, producers = graph.uses(), dict[str, Node]()
    nodes = []
    for node in graph.nodes:
        candidates = (producers.get(tensor) for tensor in node.inputs if uses[tensor] == 1)
        fused = (_absorb(graph, first, node) for first in candidates if first)
        nodes.append(next(filter(None, fused), node))
        producers |= dict.fromkeys(node.outputs, nodes[-1])
    return graph.rebuilt(nodes)


def _absorb(graph: Graph, first: Node, second: Node) -> Node | None:
    layer, spec = first.layer, graph.specs[first.outputs[0]]
    # A class that says how to scale its outputs vouches for its own arithmetic, not a subclass's.
    foldable = (kind for kind in type(layer).__mro__ if "scale_outputs" in vars(kind))
    if not isinstance(layer, Linear) or not computes_as(layer, *foldable) or layer.relu:
        return None
    joined = replace(first, outputs=second.outputs)
    if computes_as(second.layer, Relu):
        return replace(joined, layer=layer.model_copy(update={"relu": True}))
    if computes_as(layer, GatherConv) and layer.residual:
        return None
    if computes_as(second.layer, Scale) and second.layer.axis == spec.channel_axis:
        scale, shift = second.weights["weight"], second.weights["bias"]
        weights = {
            "weight": layer.scale_outputs(first.weights["weight"], scale),
            "bias": first.weights.get("bias", 0) * scale + shift,
        }
        return replace(joined, layer=layer.model_copy(update={"bias": True}), weights=weights)
    if computes_as(second.layer, Add) and computes_as(layer, GatherConv):
        (other,) = set(second.inputs) - set(first.outputs)
        if graph.specs[other].shape == spec.shape:
            layer = layer.model_copy(update={"residual": True})
            return replace(joined, layer=layer, inputs=(*first.inputs, other))
    return None
