"""Turns side-by-side chains of convolutions, dense or sparse, into one chain.

It takes those that end in a concatenation, and the score maps of a model with several heads.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray

from pointdet.graph.graph import Graph, Node
from pointdet.graph.layer import computes_as
from pointdet.layers.convolution import Conv
from pointdet.layers.primitives.candidates import SelectCandidates
from pointdet.layers.primitives.gather_conv import GatherConv
from pointdet.layers.shapes import Concat, Slice

MAX_CHANNELS = 2048  # merged weights are block-diagonal, so they grow with its square
MAX_GROWTH = 1.5  # of a score map's weights, whose zeros are multiplied at every cell


def merge_branches(graph: Graph) -> Graph:
    uses = graph.uses()
    private = {tensor: node for tensor, node in graph.producers().items() if uses[tensor] == 1}
    scores = [node.inputs[0] for node in graph.nodes if isinstance(node.layer, SelectCandidates)]
    shared = _merged_and_sliced(graph, scores, private) if len(scores) > 1 else []
    replaced = set(scores if shared else ())
    nodes: list[Node] = []
    for node in graph.nodes:
        if node.outputs[0] in replaced:  # The first of them brings all.
            nodes, shared = nodes + shared, []
        elif _joins_channels(graph, node):
            nodes += _merged(_joined(graph, node, private), node.outputs[0], private) or [node]
        else:
            nodes.append(node)
    return graph.rebuilt(nodes)


def _joins_channels(graph: Graph, node: Node) -> bool:
    return node.layer == Concat(axis=graph.specs[node.outputs[0]].channel_axis)


def _joined(graph: Graph, node: Node, private: dict[str, Node]) -> list[str]:
    """Returns a concatenation's inputs, with nested concatenations flattened."""
    tensors = []
    for tensor in node.inputs:
        nested = tensor in private and _joins_channels(graph, private[tensor])
        tensors += _joined(graph, private[tensor], private) if nested else [tensor]
    return tensors


def _merged_and_sliced(
    graph: Graph, tensors: Sequence[str], private: dict[str, Node]
) -> list[Node]:
    """Returns nodes that give each of `tensors` as a slice of one tensor, if that pays."""
    whole = f"{tensors[0]}@merged"
    nodes, apart, level = _merged(tensors, whole, private), 0, tensors
    for _ in nodes:
        apart += sum(private[tensor].weights["weight"].size for tensor in level)
        level = [private[tensor].inputs[0] for tensor in level]
    if not nodes or sum(node.weights["weight"].size for node in nodes) > MAX_GROWTH * apart:
        return []
    ends = accumulate((graph.specs[tensor].channels for tensor in tensors), initial=0)
    axis = graph.specs[tensors[0]].channel_axis
    return nodes + [
        Node(f"{tensor}@slice", Slice(axis=axis, start=start, stop=stop), (whole,), (tensor,), {})
        for tensor, (start, stop) in zip(tensors, pairwise(ends), strict=True)
    ]


def _merged(tensors: Sequence[str], output: str, private: dict[str, Node]) -> list[Node]:
    """Returns nodes that give `tensors` concatenated, or none unless all grow from one input."""
    branches = [private[tensor] for tensor in tensors if tensor in private]
    kinds = {_kind(node) for node in branches}
    if len(branches) != len(tensors) or len(kinds) != 1 or None in kinds:
        return []
    kernels = [_kernel(node) for node in branches]
    if sum(map(len, kernels)) > MAX_CHANNELS:
        return []
    sources = [node.inputs[0] for node in branches]
    earlier: list[Node] = []
    if len(set(sources)) > 1:
        if not (earlier := _merged(sources, f"{output}@input", private)):
            return []
        ends = np.cumsum([kernel.shape[1] for kernel in kernels])
        kernels = [
            np.pad(kernel, [(0, 0), (end - kernel.shape[1], ends[-1] - end), (0, 0), (0, 0)])
            for kernel, end in zip(kernels, ends, strict=True)
        ]
    biases = [
        node.weights.get("bias", np.zeros(len(kernel), np.float32))
        for node, kernel in zip(branches, kernels, strict=True)
    ]
    first, weight = branches[0], np.concatenate(kernels)
    fields: dict[str, object] = {"channels": len(weight), "bias": True}
    if computes_as(first.layer, GatherConv):
        fields["widths"] = weight.shape[1:2]
        weight = weight.T.reshape(-1, len(weight))
    merged = replace(
        first,
        name=" + ".join(node.name for node in branches),
        layer=first.layer.model_copy(update=fields),
        inputs=(earlier[-1].outputs[0] if earlier else sources[0], *first.inputs[1:]),
        outputs=(output,),
        weights={"weight": weight, "bias": np.concatenate(biases)},
    )
    return [*earlier, merged]


def _kind(node: Node) -> object:
    """Returns a key that convolutions share if they can be merged, or None for other nodes."""
    layer = node.layer
    if computes_as(layer, Conv) and layer.groups == 1:
        return layer.model_copy(update={"channels": 1, "bias": True})
    if computes_as(layer, GatherConv) and len(layer.widths) == 1 and not layer.residual:
        return layer.model_copy(update={"channels": 1, "bias": True, "widths": ()}), node.inputs[1:]
    return None


def _kernel(node: Node) -> NDArray:
    """Returns the weight as (outputs, inputs, height, width), with sparse taps as the height."""
    weight = node.weights["weight"]
    if computes_as(node.layer, GatherConv):
        return weight.reshape(1, -1, node.layer.widths[0], node.layer.channels).T
    return weight
