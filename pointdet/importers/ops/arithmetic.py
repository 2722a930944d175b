"""Rules for ONNX's element-wise ops, activations and normalisations."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pointdet.errors import ConfigError
from pointdet.graph import Layer
from pointdet.graph.registry import layer_class
from pointdet.importers.ops.builder import Builder, Op, Value
from pointdet.layers import Add, LeakyRelu, Mul, Relu, Reshape, Scale, Sigmoid, Softmax, Sub


def _divide(a: NDArray, b: NDArray) -> NDArray:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


ON_CONSTANTS: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": _divide,
    "Equal": np.equal,
    "Where": np.where,
    "Neg": np.negative,
    "Sqrt": np.sqrt,
    "Floor": np.floor,
}
BINARY: dict[str, type[Layer]] = {"Add": Add, "Sub": Sub, "Mul": Mul}
UNARY: dict[str, type[Layer]] = {"Relu": Relu, "Sigmoid": Sigmoid}


def on_constants(graph: Builder, op: Op) -> Value:
    arrays = [op.constant(index) for index in range(len(op.inputs))]
    if len(arrays) != {"Where": 3}.get(op.type, getattr(ON_CONSTANTS[op.type], "nin", 2)):
        raise ConfigError(f"it has {len(arrays)} inputs, the wrong number for {op.type}.")
    graph.spend(prod(np.broadcast_shapes(*(array.shape for array in arrays))))
    return np.asarray(ON_CONSTANTS[op.type](*arrays))


def binary(graph: Builder, op: Op) -> Value:
    (left, right), kind = op.values(), op.type
    if not isinstance(left, str) and not isinstance(right, str):
        return on_constants(graph, op)
    if kind == "Div":
        graph.spend(op.constant(1).size)
        right, kind = 1 / op.weight(1), "Mul"
    tensor, other = (left, right) if isinstance(left, str) else (right, left)
    assert isinstance(tensor, str)
    if not isinstance(other, str) and (axis := _varying_axis(graph, tensor, other)) is not None:
        values = other.astype(np.float32).ravel()
        minus = (1, -values) if tensor is left else (-1, values)
        weight, bias = {"Mul": (values, 0), "Add": (1, values), "Sub": minus}[kind]
        return _scaled(graph, op, tensor, weight, bias, axis)
    rank = max(len(graph.shape(left)), len(graph.shape(right)))
    return graph.add(op, BINARY[kind], [graph.tensor(op, value, rank) for value in (left, right)])


def _varying_axis(graph: Builder, tensor: str, array: NDArray) -> int | None:
    """Returns the one axis of `tensor` along which `array` varies, or the channels' if none."""
    spec = graph.graph.specs[tensor]
    first = len(spec.shape) - array.ndim
    axes = [first + axis for axis, size in enumerate(array.shape) if size != 1]
    if first < -1 or len(axes) > 1:
        return None
    if not axes:
        return spec.channel_axis
    return axes[0] if axes[0] >= 0 and spec.shape[axes[0]] == array.size else None


def _scaled(graph: Builder, op: Op, tensor: str, weight: Any, bias: Any, axis: int = 0) -> str:
    """Adds `tensor * weight + bias`, folded into the layer before if that ends the same way."""
    length = graph.graph.specs[tensor].sizes[axis]
    graph.spend(length)
    weight, bias = (np.broadcast_to(np.float32(value), length) for value in (weight, bias))
    node = graph.producer(tensor, Scale.type, "group_norm")
    if node is None or getattr(node.layer, "axis", 0) != axis:
        return graph.add(op, Scale, [tensor], {"weight": weight, "bias": bias}, axis=axis)
    weights = {
        "weight": node.weights["weight"] * weight,
        "bias": node.weights["bias"] * weight + bias,
    }
    return graph.add_all(op, node.layer, node.inputs, weights)[0]


def unary(graph: Builder, op: Op) -> str:
    return graph.add(op, UNARY[op.type], [graph.first(op)])


def _shortest(number: float) -> float:
    """Returns the shortest decimal for the same float32, such as 0.1, which reads well in YAML."""
    return float(str(np.float32(number)))


def leaky_relu(graph: Builder, op: Op) -> str:
    return graph.add(op, LeakyRelu, [graph.first(op)], slope=_shortest(op.take("alpha", 0.01)))


def prelu(graph: Builder, op: Op) -> str:
    source, slope = graph.first(op), op.weight(1)
    if slope.size == 1:
        return graph.add(op, LeakyRelu, [source], slope=_shortest(slope.item()))
    if _varying_axis(graph, source, slope) != graph.graph.specs[source].channel_axis:
        raise ConfigError(f"its slopes are {slope.shape}; supported: one, or one for each channel.")
    return graph.add(op, layer_class("prelu"), [source], {"weight": slope})


def softmax(graph: Builder, op: Op) -> str:
    source = graph.first(op)
    shape = graph.shape(source)
    axis = graph.axis(source, op.take("axis", 1 if op.opset < 13 else -1))
    if op.opset < 13:  # It then ran over all the remaining axes together.
        source = graph.reshaped(op, source, (*shape[: axis + 1], prod(shape[axis + 1 :])))
    return graph.reshaped(op, graph.add(op, Softmax, [source], axis=axis), shape)


def norm_factors(op: Op) -> tuple[NDArray, NDArray]:
    """Returns the scale and shift, in float64, that a BatchNormalization op amounts to."""
    op.only("training_mode", 0)
    op.only("spatial", 1)
    op.take("momentum", None)
    weight, bias, mean, variance = (op.constant(i).astype(np.float64) for i in range(1, 5))
    if weight.ndim != 1 or not weight.shape == bias.shape == mean.shape == variance.shape:
        raise ConfigError("its four tensors must each have one value for each channel.")
    scale = weight / np.sqrt(variance + op.take("epsilon", 1e-5))
    return scale, bias - mean * scale


def batch_norm(graph: Builder, op: Op) -> str:
    return _scaled(graph, op, graph.first(op), *norm_factors(op))


def _grouped(graph: Builder, op: Op, source: str, groups: int, eps: float, first: int) -> str:
    """Adds a group norm whose weight and bias are the op's inputs `first` and `first + 1`."""
    channels = graph.shape(source)[1]
    graph.spend(channels)
    arrays = {
        "weight": op.weight(first) if op.has(first) else np.ones(1),
        "bias": op.weight(first + 1) if op.has(first + 1) else np.zeros(1),
    }
    weights = {key: np.repeat(array, channels // array.size) for key, array in arrays.items()}
    return graph.add(
        op, layer_class("group_norm"), [source], weights, groups=groups, eps=_shortest(eps)
    )


def group_norm(graph: Builder, op: Op) -> str:
    op.only("stash_type", 1)
    return _grouped(graph, op, graph.first(op), op.take("num_groups"), op.take("epsilon", 1e-5), 1)


def instance_norm(graph: Builder, op: Op) -> str:
    """Adds a group norm. Before opset 21, PyTorch writes one as this op on a reshaped map."""
    source = graph.first(op)
    shape = graph.shape(source)
    earlier = graph.producer(source, Reshape.type)
    if earlier and graph.shape(earlier.inputs[0])[1] % shape[1] == 0:
        (source,) = earlier.inputs
    return graph.reshaped(
        op, _grouped(graph, op, source, shape[1], op.take("epsilon", 1e-5), 1), shape
    )


def aten(graph: Builder, op: Op) -> str:
    """Adds ATen's group norm. Its settings are attributes in PyTorch 1 and inputs in PyTorch 2."""
    op.only("operator", "group_norm")
    op.take("overload_name", None)
    op.take("cudnn_enabled", None)
    if "num_groups" in op.attributes:
        return _grouped(graph, op, graph.first(op), op.take("num_groups"), op.take("eps"), 1)
    return _grouped(graph, op, graph.first(op), op.constant(1).item(), op.constant(4).item(), 2)
