"""Each native layer as standard ONNX ops, which the exporter writes and TensorRT is given.

Axes here are one more than a layer's own: 0 is the batch. A new layer needs one entry in
`STANDARD_OPS`. If it uses a new op other than an activation, `backends/tensorrt/native.py` must
learn that op too.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from pointdet import layers
from pointdet.graph import Layer
from pointdet.graph.graph import Node


class OpWriter(Protocol):
    def op(
        self,
        kind: str,
        inputs: Sequence[str | NDArray],
        output: str,
        name: str = "",
        **attributes: Any,
    ) -> str:
        """Adds the ONNX op `kind`, on named tensors and constant arrays. Returns `output`."""

    def shape(self, tensor: str) -> tuple[int, ...]:
        """Returns the shape of a tensor of the graph, with the batch axis."""


Rule = Callable[[OpWriter, Node], object]


def _plain(kind: str, describe: Callable[[Any], dict[str, Any]] = lambda layer: {}) -> Rule:
    return lambda writer, node: writer.op(
        kind, node.inputs, node.outputs[0], **describe(node.layer)
    )


def _axis(layer: Any) -> dict[str, Any]:
    return {"axis": layer.axis + 1}


def _window(layer: Any) -> dict[str, Any]:
    return {"kernel_shape": layer.kernel, "strides": layer.stride, "pads": layer.padding}


def _convolution(writer: OpWriter, node: Node) -> None:
    layer: Any = node.layer
    attributes = _window(layer) | {"dilations": layer.dilation, "group": layer.groups}
    if transposed := isinstance(layer, layers.ConvTranspose):
        attributes["output_padding"] = layer.output_padding
    inputs: list[Any] = [*node.inputs, node.weights["weight"]]
    inputs += [node.weights["bias"]] if layer.bias else []
    linear = f"{node.name}:linear" if layer.relu else node.outputs[0]
    writer.op("ConvTranspose" if transposed else "Conv", inputs, linear, node.name, **attributes)
    if layer.relu:
        writer.op("Relu", [linear], node.outputs[0], f"{node.name}:relu")


def _scale(writer: OpWriter, node: Node) -> None:
    layer: Any = node.layer
    shape = (-1,) + (1,) * (len(writer.shape(node.inputs[0])) - layer.axis - 2)
    weight, bias = (node.weights[key].reshape(shape) for key in ("weight", "bias"))
    scaled = writer.op("Mul", [*node.inputs, weight], f"{node.name}:scaled")
    writer.op("Add", [scaled, bias], node.outputs[0])


def _slice(writer: OpWriter, node: Node) -> None:
    layer: Any = node.layer
    bounds = np.array([[layer.start], [layer.stop], [layer.axis + 1]], np.int64)
    writer.op("Slice", [*node.inputs, *bounds], node.outputs[0])


def _reshape(writer: OpWriter, node: Node) -> None:
    shape = np.array(writer.shape(node.outputs[0]), np.int64)
    writer.op("Reshape", [*node.inputs, shape], node.outputs[0])


def _constant(writer: OpWriter, node: Node) -> None:
    (value,) = node.layer.cpu([], node.weights)
    writer.op("Identity", [np.broadcast_to(value, writer.shape(node.outputs[0]))], node.outputs[0])


STANDARD_OPS: dict[type[Layer], Rule] = {
    layers.Add: _plain("Add"),
    layers.AveragePool: _plain(
        "AveragePool", lambda layer: _window(layer) | {"count_include_pad": layer.count_padding}
    ),
    layers.Concat: _plain("Concat", _axis),
    layers.Constant: _constant,
    layers.Conv: _convolution,
    layers.ConvTranspose: _convolution,
    layers.LeakyRelu: _plain("LeakyRelu", lambda layer: {"alpha": layer.slope}),
    layers.MaxPool: _plain("MaxPool", _window),
    layers.Mul: _plain("Mul"),
    layers.Relu: _plain("Relu"),
    layers.Reshape: _reshape,
    layers.Scale: _scale,
    layers.Sigmoid: _plain("Sigmoid"),
    layers.Slice: _slice,
    layers.Softmax: _plain("Softmax", _axis),
    layers.Sub: _plain("Sub"),
    layers.Transpose: _plain(
        "Transpose", lambda layer: {"perm": [0, *(a + 1 for a in layer.axes)]}
    ),
}
