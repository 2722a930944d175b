"""Pooling and softmax."""

from collections.abc import Sequence
from functools import reduce
from math import prod
from typing import ClassVar

import numpy as np
from pydantic import NonNegativeInt

from pointdet.errors import ConfigError, LimitError
from pointdet.graph import Arrays, Buffers, Gpu, Layer, Spec, Weights, ceil_div, power_of_two
from pointdet.graph.layer import Extent2, dense_shape, expect_inputs, map_spec
from pointdet.graph.tensors import product
from pointdet.layers.convolution import Padding
from pointdet.layers.pointwise import fixed_length, float_input
from pointdet.layers.window import Window

BLOCK = 256
MAX_POOL_TAPS = 1 << 20
MAX_POOL_READS = 1 << 28  # for each channel


class Pool(Layer):
    kernel: Extent2
    stride: Extent2 = (1, 1)
    padding: Padding = (0, 0, 0, 0)  # y, x; or top, left, bottom, right

    @property
    def downsampling(self) -> tuple[float, float]:
        return self.stride

    def window(self, size: Sequence[int]) -> Window:
        height, width = (
            (size[a] + self.padding[a] + self.padding[a + 2] - self.kernel[a]) // self.stride[a] + 1
            for a in (0, 1)
        )
        return Window((height, width), self.kernel, self.stride, self.padding[:2])

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        expect_inputs(inputs, "a map")
        channels, *size = dense_shape(inputs[0])
        if any(pad >= self.kernel[side % 2] for side, pad in enumerate(self.padding)):
            raise ConfigError(f"padding is {self.padding}; it must be less than {self.kernel}.")
        window = self.window(size)
        output = map_spec(channels, window.size, inputs[0].dtype)
        if window.taps > MAX_POOL_TAPS or window.taps * prod(window.size) > MAX_POOL_READS:
            raise LimitError(
                f"it pools {self.kernel} cells for each of {window.size}; the limits are "
                f"{MAX_POOL_TAPS:,} for one and {MAX_POOL_READS:,} in all. Use a smaller kernel."
            )
        return {"map": output}

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        from pointdet.layers import kernels

        if not isinstance(self, MaxPool | AveragePool):
            return super().gpu(gpu, inputs, outputs, weights)
        channels, height, width = inputs[0].sizes
        window = self.window((height, width))
        gpu.launch(
            kernels.pool,
            (ceil_div(prod(window.size), BLOCK), channels),
            source=inputs[0],
            output=outputs[0],
            HEIGHT=height,
            WIDTH=width,
            WINDOW=window.constants,
            AVERAGE=isinstance(self, AveragePool),
            COUNT_PADDING=isinstance(self, AveragePool) and self.count_padding,
            BLOCK=BLOCK,
        )


class MaxPool(Pool):
    """Takes the largest value in each window of a map."""

    type: ClassVar[str] = "max_pool"

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        return [reduce(np.maximum, self.window(inputs[0].shape[1:]).views(inputs[0], -np.inf))]


class AveragePool(Pool):
    """Averages each window of a map. With `count_padding`, the padding counts as zeros."""

    type: ClassVar[str] = "average_pool"

    count_padding: bool = False  # padded cells count towards the mean, as zeros

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        window = self.window(inputs[0].shape[1:])
        counts = reduce(np.add, window.views(np.ones_like(inputs[0][0]), self.count_padding))
        return [reduce(np.add, window.views(inputs[0], 0)) / counts]


class Softmax(Layer):
    """Computes the softmax along `axis`."""

    type: ClassVar[str] = "softmax"

    axis: NonNegativeInt = 0

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        fixed_length(float_input(inputs), self.axis)
        return {"result": inputs[0]}

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        powers = np.exp(inputs[0] - inputs[0].max(self.axis, keepdims=True))
        return [powers / powers.sum(self.axis, keepdims=True)]

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        from pointdet.layers import kernels

        shape, sizes = inputs[0].shape, inputs[0].sizes
        lines = product([*shape[: self.axis], *shape[self.axis + 1 :]])
        step = min(power_of_two(sizes[self.axis]), BLOCK)
        gpu.launch(
            kernels.softmax,
            ceil_div(lines, BLOCK // step),
            source=inputs[0],
            output=outputs[0],
            lines=lines,
            LENGTH=sizes[self.axis],
            INNER=prod(sizes[self.axis + 1 :]),
            STEP=step,
            BLOCK=BLOCK // step,
        )
