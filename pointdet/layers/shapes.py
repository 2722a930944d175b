"""Layers that move values without changing them."""

from collections.abc import Sequence
from math import prod
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from pointdet.errors import ConfigError
from pointdet.graph import Arrays, Buffers, Gpu, Layer, Spec, Weights
from pointdet.graph.layer import expect_inputs
from pointdet.layers.pointwise import fixed_length, float_input
from pointdet.layers.strided import View, map_elements, strides_of, whole

MAX_RANK = 6


def _fixed_sizes(inputs: Sequence[Spec]) -> tuple[int, ...]:
    spec = float_input(inputs)
    return tuple(fixed_length(spec, axis) for axis in range(len(spec.shape)))


def _resized(spec: Spec, axis: int, length: int) -> Spec:
    return Spec((*spec.shape[:axis], length, *spec.shape[axis + 1 :]), spec.dtype)


class Concat(Layer):
    """Joins one or more inputs along `axis`."""

    type: ClassVar[str] = "concat"

    axis: NonNegativeInt = 0

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        length = sum(fixed_length(float_input([spec]), self.axis) for spec in inputs)
        shapes = {_resized(spec, self.axis, length).shape for spec in inputs}
        if len(shapes) != 1:
            raise ConfigError(
                f"its inputs have the shapes {', '.join(map(str, inputs)) or 'none'}; expected "
                f"one or more that differ only along axis {self.axis}."
            )
        fp32 = all(spec.dtype == "float32" for spec in inputs)
        return {"result": Spec(shapes.pop(), "float32" if fp32 else "float")}

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        return [np.concatenate(inputs, self.axis)]

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        strides, start = strides_of(outputs[0].sizes), 0
        for source in inputs:
            part = View(outputs[0], strides, start * strides[self.axis])
            map_elements(gpu, source.shape, part, [whole(source)])
            start += source.sizes[self.axis]


class Slice(Layer):
    """Keeps the entries along `axis` from `start` up to, but not including, `stop`."""

    type: ClassVar[str] = "slice"

    axis: NonNegativeInt = 0
    start: NonNegativeInt = 0
    stop: PositiveInt

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        length = fixed_length(float_input(inputs), self.axis)
        if not self.start < self.stop <= length:
            raise ConfigError(
                f"it takes {self.start} to {self.stop} of an axis of length {length}."
            )
        return {"result": _resized(inputs[0], self.axis, self.stop - self.start)}

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        return [inputs[0].take(range(self.start, self.stop), self.axis)]

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        strides = strides_of(inputs[0].sizes)
        part = View(inputs[0], strides, self.start * strides[self.axis])
        map_elements(gpu, outputs[0].shape, whole(outputs[0]), [part])


class Reshape(Layer):
    """Gives a dense tensor another `shape`, in which one length may be -1."""

    type: ClassVar[str] = "reshape"

    shape: Annotated[tuple[int, ...], Field(min_length=1, max_length=MAX_RANK)]  # one may be -1

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        sizes = _fixed_sizes(inputs)
        try:
            shape = np.broadcast_to(0, prod(sizes)).reshape(self.shape).shape
        except (ValueError, OverflowError):
            raise ConfigError(f"the input {sizes} cannot take the shape {self.shape}.") from None
        return {"result": Spec(shape, inputs[0].dtype)}

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        return [inputs[0].reshape(self.shape)]

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        map_elements(gpu, [outputs[0].size], View(outputs[0], [1]), [View(inputs[0], [1])])


class Transpose(Layer):
    """Puts the axes of a dense tensor into the order `axes`."""

    type: ClassVar[str] = "transpose"

    axes: tuple[int, ...]

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        sizes = _fixed_sizes(inputs)
        if sorted(self.axes) != list(range(len(sizes))):
            raise ConfigError(f"axes is {self.axes}; expected an order of 0 to {len(sizes) - 1}.")
        return {"result": Spec(tuple(sizes[axis] for axis in self.axes), inputs[0].dtype)}

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        return [inputs[0].transpose(self.axes)]

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        strides = strides_of(inputs[0].sizes)
        source = View(inputs[0], [strides[axis] for axis in self.axes])
        map_elements(gpu, outputs[0].shape, whole(outputs[0]), [source])


class Constant(Layer):
    """Gives the weight tensor `value`. It reads nothing, so give it `inputs: []`."""

    type: ClassVar[str] = "constant"

    shape: Annotated[tuple[PositiveInt, ...], Field(max_length=MAX_RANK)]
    dtype: Literal["float32", "int32"] = "float32"

    def weight_shapes(self, inputs: Sequence[Spec]) -> dict[str, tuple[int, ...]]:
        return {"value": self.shape}

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        expect_inputs(inputs)
        return {"value": Spec(self.shape, self.dtype)}

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        return [weights["value"].astype(self.dtype, copy=False)]

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        value = gpu.constant(self.cpu([], weights)[0])
        map_elements(gpu, [value.size], View(outputs[0], [1]), [View(value, [1])])
