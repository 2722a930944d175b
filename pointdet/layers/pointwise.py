"""Layers that work element by element, on dense maps and sparse features alike."""

from collections.abc import Sequence
from typing import Annotated, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from pointdet.errors import ConfigError
from pointdet.graph import Arrays, Buffers, Gpu, Layer, LayerType, Network, Spec, Weights
from pointdet.graph.layer import arithmetic_of, expect_inputs
from pointdet.layers.strided import View, map_elements, whole

_OPERATIONS = ("relu", "leaky_relu", "sigmoid", "gelu", "add", "sub", "mul", "scale")


def sigmoid(values: NDArray) -> NDArray:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-values))


def float_input(inputs: Sequence[Spec]) -> Spec:
    expect_inputs(inputs, "a tensor")
    if inputs[0].dtype == "int32" or not inputs[0].shape:
        raise ConfigError(
            f"its input is {inputs[0].dtype} {inputs[0]}; expected features or a map."
        )
    return inputs[0]


def fixed_length(spec: Spec, axis: int) -> int:
    length = spec.shape[axis] if axis < len(spec.shape) else None
    if not isinstance(length, int):
        raise ConfigError(f"axis is {axis}; the input {spec} has no such fixed axis.")
    return length


class Pointwise(Layer):
    @property
    def operation(self) -> str | None:
        """The shared kernel's name for this layer's arithmetic, or None if it lacks that."""
        name = vars(arithmetic_of(self)).get("type")
        return name if name in _OPERATIONS else None

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        return {"result": float_input(inputs)}

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        if self.operation is None:
            return super().gpu(gpu, inputs, outputs, weights)
        shape = outputs[0].shape
        sources = [whole(buffer, len(shape)) for buffer in inputs]
        slope = self.slope if isinstance(self, LeakyRelu) else 0.0
        map_elements(gpu, shape, whole(outputs[0]), sources, self.operation, slope)


class Relu(Pointwise):
    """Sets negative values to zero."""

    type: ClassVar[str] = "relu"

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        return [np.maximum(inputs[0], 0)]


class LeakyRelu(Pointwise):
    """Multiplies negative values by `slope`."""

    type: ClassVar[str] = "leaky_relu"

    slope: float = 0.01

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        return [np.where(inputs[0] < 0, inputs[0] * np.float32(self.slope), inputs[0])]


class Sigmoid(Pointwise):
    """Computes `1 / (1 + exp(-x))`."""

    type: ClassVar[str] = "sigmoid"

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        return [sigmoid(inputs[0])]


class Binary(Pointwise):
    """The base of layers on two tensors of equal rank. An axis of length 1 is repeated to match."""

    function: ClassVar[np.ufunc]

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        expect_inputs(inputs, "left", "right")
        a, b = (float_input([spec]) for spec in inputs)
        pairs = list(zip(a.shape, b.shape, strict=False))
        if len(a.shape) != len(b.shape) or any(p != q and 1 not in (p, q) for p, q in pairs):
            raise ConfigError(
                f"its inputs have the shapes {a} and {b}; expected equal lengths, or 1, on every "
                "axis, and the same sites if they are sparse."
            )
        shape = tuple(q if p == 1 else p for p, q in pairs)
        return {"result": Spec(shape, a.dtype if a.dtype == b.dtype else "float")}

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        return [self.function(*inputs)]


class Add(Binary):
    """Adds two inputs of equal rank. An axis of length 1 is repeated to match."""

    type: ClassVar[str] = "add"
    function: ClassVar[np.ufunc] = np.add


class Sub(Binary):
    """Subtracts the second input from the first, matching their shapes as `add` does."""

    type: ClassVar[str] = "sub"
    function: ClassVar[np.ufunc] = np.subtract


class Mul(Binary):
    """Multiplies two inputs value by value, matching their shapes as `add` does."""

    type: ClassVar[str] = "mul"
    function: ClassVar[np.ufunc] = np.multiply


class Scale(Pointwise):
    """Computes `x * weight + bias`, with one weight and bias for each entry along `axis`."""

    type: ClassVar[str] = "scale"

    axis: Annotated[int, Field(ge=0)] = 0

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        spec = float_input(inputs)
        fixed_length(spec, self.axis)
        return {"result": spec}

    def weight_shapes(self, inputs: Sequence[Spec]) -> dict[str, tuple[int, ...]]:
        return dict.fromkeys(("weight", "bias"), (inputs[0].sizes[self.axis],))

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        shape = (-1,) + (1,) * (inputs[0].ndim - self.axis - 1)
        return [inputs[0] * weights["weight"].reshape(shape) + weights["bias"].reshape(shape)]

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        shape = outputs[0].shape
        strides = [int(axis == self.axis) for axis in range(len(shape))]
        factors = [View(gpu.constant(weights[key]), strides) for key in ("weight", "bias")]
        map_elements(gpu, shape, whole(outputs[0]), [whole(inputs[0]), *factors], "scale")


class BatchNorm(LayerType):
    """A batch norm, which becomes a `scale` and is then folded into the layer before it.

    Weights: `weight`, `bias`, `running_mean` and `running_var`.
    """

    type: ClassVar[str] = "batch_norm"

    eps: Annotated[float, Field(gt=0)] = 1e-5

    def add_to(self, network: Network, name: str, inputs: list[str], prefix: str) -> list[str]:
        spec = float_input(network.specs(inputs))
        weights = self.folded(network, prefix, spec.channels)
        return network.add(name, Scale(axis=spec.channel_axis), inputs, weights)

    def folded(self, network: Network, prefix: str, channels: int) -> dict[str, NDArray]:
        weight, bias, mean, variance = (
            network.weights.take(prefix, key, (channels,)).astype(np.float64)
            for key in ("weight", "bias", "running_mean", "running_var")
        )
        scale = weight / np.sqrt(variance + self.eps)
        return {
            "weight": scale.astype(np.float32),
            "bias": (bias - mean * scale).astype(np.float32),
        }
