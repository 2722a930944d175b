"""Chooses the convolutions that the CPU computes in Winograd's tiles."""

from dataclasses import replace

from pointdet.graph.graph import Graph, Node
from pointdet.graph.layer import computes_as
from pointdet.layers.primitives.active_cells import ActiveWindow
from pointdet.layers.primitives.gather_conv import GatherConv
from pointdet.layers.primitives.gather_conv.winograd import CHANNEL_STEP, WinogradConv


def tile_convolutions(graph: Graph) -> list[Node]:
    """Returns a lowered graph's nodes, with `WinogradConv` for 3x3 convolutions of stride 1."""
    producers, nodes = graph.producers(), []
    for node in graph.nodes:
        layer = node.layer
        if computes_as(layer, GatherConv) and layer.table:
            source = producers.get(node.inputs[len(layer.widths) + 1])
            if source and isinstance(source.layer, ActiveWindow) and _suits(layer, source.layer):
                tiled = WinogradConv(**dict(layer), background=source.layer.background)
                node = replace(node, layer=tiled, inputs=(*node.inputs, source.outputs[0]))
        nodes.append(node)
    return nodes


def _suits(layer: GatherConv, active: ActiveWindow) -> bool:
    window = active.window
    plain = window.kernel == (3, 3) and window.stride == window.dilation == (1, 1)
    return plain and not any(width % CHANNEL_STEP for width in layer.widths)
