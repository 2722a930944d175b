"""One fully connected layer over the features of all of a box's points."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from pointdet.errors import ConfigError
from pointdet.graph import Arrays, Buffer, Buffers, Gpu, LayerType, Network, Spec, Weights, ceil_div
from pointdet.graph.budget import CONVOLUTIONS
from pointdet.graph.launches import padded
from pointdet.graph.layer import Width, expect_spec
from pointdet.graph.wiring import boxes_of, expect_count, expect_index, rows_of
from pointdet.layers.convolution import Linear
from pointdet.layers.primitives.gather_conv import check_weight
from pointdet.layers.primitives.gather_conv.cpu import Product
from pointdet.plugins.linear import take_linear

MAX_SOURCES = 16
# A hundred boxes are a tile or two, so it takes shares of the sum to occupy a GPU.
SPLITS = 32
ROWS, COLUMNS, DEPTH = 128, 64, 64
BLOCK = 128


class GridLinear(LayerType):
    """A linear layer that gives a row for each box from the features at all its grid points.

    Inputs: boxes, then one or more sets of rows at their `box_grid`. These are flattened point by
    point or, with `order: channels`, channel by channel. Weights: `weight` and `bias`.
    """

    type: ClassVar[str] = "grid_linear"

    channels: Width
    bias: bool = True
    # Whether the features are flattened point by point, or channel by channel.
    order: Literal["points", "channels"] = "points"

    def add_to(self, network: Network, name: str, inputs: list[str], prefix: str) -> list[str]:
        layer = SplitLinear(channels=self.channels, bias=self.bias)
        inputs = [*network.with_counts(inputs[1:]), *network.with_counts(inputs[:1])]
        layer.infer(specs := network.specs(inputs))
        network.budget.spend(CONVOLUTIONS, 1)
        widths, points = [spec.channels for spec in specs[:-3]], _points_each(specs)
        weight, bias = take_linear(network, prefix, points * sum(widths), self.channels, self.bias)
        if self.order == "points":
            weight = weight.T.reshape(points, -1, self.channels)
        else:
            weight = weight.T.reshape(-1, points, self.channels).swapaxes(0, 1)
        parts = np.split(weight, np.cumsum(widths[:-1], dtype=int), 1)
        weights = {"weight": np.concatenate([part.reshape(-1, self.channels) for part in parts])}
        return network.add(name, layer, inputs, weights | ({} if bias is None else {"bias": bias}))


def _points_each(inputs: Sequence[Spec | Buffer]) -> int:
    return inputs[0].sizes[0] // inputs[-2].sizes[0]


def _depths(inputs: Sequence[Spec | Buffer]) -> tuple[int, ...]:
    """Returns how many values each input has for one box."""
    return tuple(_points_each(inputs) * source.sizes[1] for source in inputs[:-3])


class SplitLinear(Linear):
    """Multiplies each box's flattened grid features by a weight, in several partial sums.

    Inputs: the features, their count, the boxes and their count.
    Weights: `weight`, whose rows are ordered by input, then point, then channel.
    """

    type: ClassVar[str] = "split_linear"

    channels: Width

    def scale_outputs(self, weight: NDArray, scale: NDArray) -> NDArray:
        return weight * scale

    def weight_shapes(self, inputs: Sequence[Spec]) -> dict[str, tuple[int, ...]]:
        weight = sum(_depths(inputs)), self.channels
        return {"weight": weight} | ({"bias": (self.channels,)} if self.bias else {})

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        if not 1 <= len(inputs) - 3 <= MAX_SOURCES:
            raise ConfigError(f"it needs boxes, and 1 to {MAX_SOURCES} features at their points.")
        *sources, point_count, boxes, count = inputs
        boxes_of(boxes)
        expect_count(count, of=boxes)
        for source in sources:
            expect_spec(source, Spec((rows_of(sources[0])[0], rows_of(source)[1])), "the features")
        expect_count(point_count, of=sources[0])
        expect_index(point_count, boxes, "the count of a box_grid's points")
        if sources[0].sizes[0] % boxes.sizes[0]:
            raise ConfigError("its features do not lie at the points of its boxes' box_grid.")
        return {"rows": Spec((boxes.shape[0], self.channels))}

    def prepare_cpu(self, inputs: Sequence[Spec], weights: Weights) -> Callable[[Arrays], Arrays]:
        product = Product(weights["weight"], weights.get("bias"), self.relu)

        def multiply(inputs: Arrays) -> Arrays:
            boxes = int(inputs[-1])
            if not boxes:
                return [np.zeros((0, self.channels), np.float32)]
            return [product([source.reshape(boxes, -1) for source in inputs[:-3]], boxes)]

        return multiply

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        return self.prepare_cpu([], weights)(inputs)

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        from pointdet.plugins.box_refinement import kernels

        (output,), depths, weight = outputs, _depths(inputs), weights["weight"]
        capacity, across = output.sizes[0], -(-self.channels // COLUMNS)
        splits = min(SPLITS, -(-max(depths) // DEPTH))
        check_weight(weight, dtype := output.dtype)
        shared: dict[str, Any] = {
            "count": inputs[-1],
            "capacity": capacity,
            "shares": gpu.scratch([splits, capacity, self.channels], "float32"),
            "SPLITS": splits,
            "CHANNELS": self.channels,
        }
        half = dtype == "float16"
        rows = ROWS if half else ROWS // 2
        gpu.launch(
            kernels.multiply_shares,
            (across, splits, ceil_div(capacity, rows)),
            sources=tuple(inputs[:-3]),
            weight=padded(gpu, weight, len(weight), across * COLUMNS, dtype=dtype),
            STARTS=tuple(accumulate(depths, initial=0)),
            ROWS=rows,
            COLUMNS=COLUMNS,
            DEPTH=DEPTH if half else DEPTH // 2,
            **shared,
            stages=4,
        )
        gpu.launch(
            kernels.add_shares,
            ceil_div(capacity * self.channels, BLOCK),
            bias=gpu.constant(weights["bias"]) if self.bias else None,
            output=output,
            flag=gpu.overflow_flag() if half else None,
            RELU=self.relu,
            BLOCK=BLOCK,
            **shared,
        )
