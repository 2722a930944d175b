"""Dense 2D convolutions. Backends run them natively or lower them to `gather_conv`."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Annotated, Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator

from pointdet.errors import ConfigError
from pointdet.graph import Arrays, Layer, Network, Spec, Weights
from pointdet.graph.budget import CONVOLUTIONS, MAP_CELLS, PLAIN_WEIGHTS, Budget
from pointdet.graph.layer import (
    Extent2,
    Margin,
    Margin2,
    Width,
    dense_shape,
    expect_inputs,
    map_spec,
)
from pointdet.layers.window import Pair, Window

MAX_TAPS = 125
MAX_UPSAMPLING = 32


def check_taps(kernel: Sequence[int]) -> None:
    if prod(kernel) > MAX_TAPS:
        raise ConfigError(f"the kernel is {tuple(kernel)}; it may have {MAX_TAPS} taps.")


def _on_every_side(value: Any) -> Any:
    value = [value] * 2 if isinstance(value, int) else value
    return [*value, *value] if isinstance(value, list | tuple) and len(value) == 2 else value


# Top, left, bottom, right. One number or a (y, x) pair applies to both ends.
Padding = Annotated[tuple[Margin, Margin, Margin, Margin], BeforeValidator(_on_every_side)]


class Linear(Layer):
    """The base of layers with a weight matrix, into which a batch norm and a ReLU can be folded."""

    channels: Width
    bias: bool = False
    relu: bool = False  # apply a ReLU to the output

    def scale_outputs(self, weight: NDArray, scale: NDArray) -> NDArray:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Taps:
    """A convolution as one weight matrix for each tap, with no groups and no transposition.

    Each cell of the window's output gives `scale` output cells, x fastest.
    """

    window: Window
    scale: Pair
    weight: NDArray  # (taps, input channels, scale y * scale x * channels)
    bias: NDArray


class Convolution(Linear):
    kernel: Extent2 = (3, 3)
    stride: Extent2 = (1, 1)
    padding: Padding = (0, 0, 0, 0)  # y, x; or top, left, bottom, right
    dilation: Extent2 = (1, 1)
    groups: Width = 1

    def output_size(self, size: Sequence[int]) -> Pair:
        raise NotImplementedError

    @property
    def scale(self) -> Pair:
        """How many output cells, in y and x, each cell of the window's output gives."""
        return 1, 1

    def window(self, size: Sequence[int]) -> Window:
        raise NotImplementedError

    def taps(self, size: Sequence[int], weights: Weights) -> Taps:
        raise NotImplementedError

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        expect_inputs(inputs, "a map")
        channels, *size = dense_shape(inputs[0])
        if channels % self.groups or self.channels % self.groups:
            raise ConfigError(
                f"groups is {self.groups}; it must divide {channels} and {self.channels} channels."
            )
        check_taps(self.kernel)
        return {"map": map_spec(self.channels, self.output_size(size))}

    def add_to(self, network: Network, name: str, inputs: list[str], prefix: str) -> list[str]:
        outputs = super().add_to(network, name, inputs, prefix)
        self.spend(network.budget, *network.specs(inputs))
        return outputs

    def spend(self, budget: Budget, source: Spec) -> None:
        channels, *size = source.sizes
        window = self.window(size)
        weights = window.taps * channels * prod(self.scale) * self.channels
        budget.spend(CONVOLUTIONS, 1)
        budget.spend(MAP_CELLS, prod(window.size) * window.taps)
        budget.spend(PLAIN_WEIGHTS, weights)

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        taps = self.taps(inputs[0].shape[1:], weights)
        views = taps.window.views(inputs[0], 0)
        total = taps.bias + sum(np.tensordot(v, w, (0, 0)) for v, w in zip(views, taps.weight))  # noqa: B905
        (rows, columns), (up, across) = taps.window.size, taps.scale
        cells = total.reshape(rows, columns, up, across, -1).transpose(4, 0, 2, 1, 3)
        height, width = self.output_size(inputs[0].shape[1:])
        result = cells.reshape(-1, rows * up, columns * across)[:, :height, :width]
        return [np.maximum(result, 0) if self.relu else result]

    def _span(self, axis: int) -> int:
        """Returns the dilated kernel's length along an axis, less the padding on both ends."""
        reach = (self.kernel[axis] - 1) * self.dilation[axis] + 1
        return reach - self.padding[axis] - self.padding[axis + 2]

    def _ungrouped(self, weight: NDArray) -> NDArray:
        """Returns a grouped kernel as an ordinary one, which is block-diagonal."""
        rows, columns = len(weight) // self.groups, weight.shape[1]
        full = np.zeros((len(weight), columns * self.groups, *self.kernel), np.float32)
        for group in range(self.groups):
            band = slice(group * rows, (group + 1) * rows)
            full[band, group * columns : (group + 1) * columns] = weight[band]
        return full

    def _bias(self, weights: Weights) -> NDArray:
        return weights["bias"] if self.bias else np.zeros(self.channels, np.float32)


class Conv(Convolution):
    """A 2D convolution of a map. Weights: `weight` and `bias`."""

    type: ClassVar[str] = "conv"

    @property
    def downsampling(self) -> tuple[float, float]:
        return self.stride

    def weight_shapes(self, inputs: Sequence[Spec]) -> dict[str, tuple[int, ...]]:
        weight = (self.channels, inputs[0].channels // self.groups, *self.kernel)
        return {"weight": weight} | ({"bias": (self.channels,)} if self.bias else {})

    def scale_outputs(self, weight: NDArray, scale: NDArray) -> NDArray:
        return weight * scale[:, None, None, None]

    def output_size(self, size: Sequence[int]) -> Pair:
        height, width = ((size[a] - self._span(a)) // self.stride[a] + 1 for a in (0, 1))
        return height, width

    def window(self, size: Sequence[int]) -> Window:
        size = self.output_size(size)
        return Window(size, self.kernel, self.stride, self.padding[:2], self.dilation)

    def taps(self, size: Sequence[int], weights: Weights) -> Taps:
        window = self.window(size)
        weight = self._ungrouped(weights["weight"]).transpose(2, 3, 1, 0)
        return Taps(
            window, (1, 1), weight.reshape(window.taps, -1, self.channels), self._bias(weights)
        )


class ConvTranspose(Convolution):
    """A transposed 2D convolution of a map. Weights: `weight` and `bias`."""

    type: ClassVar[str] = "conv_transpose"

    output_padding: Margin2 = (0, 0)

    @property
    def downsampling(self) -> tuple[float, float]:
        return 1 / self.stride[0], 1 / self.stride[1]

    def weight_shapes(self, inputs: Sequence[Spec]) -> dict[str, tuple[int, ...]]:
        weight = (inputs[0].channels, self.channels // self.groups, *self.kernel)
        return {"weight": weight} | ({"bias": (self.channels,)} if self.bias else {})

    def scale_outputs(self, weight: NDArray, scale: NDArray) -> NDArray:
        by_input = np.repeat(scale.reshape(self.groups, -1), len(weight) // self.groups, axis=0)
        return weight * by_input[:, :, None, None]

    def output_size(self, size: Sequence[int]) -> Pair:
        height, width = (
            (size[a] - 1) * self.stride[a] + self._span(a) + self.output_padding[a] for a in (0, 1)
        )
        return height, width

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        outputs = super().infer(inputs)
        if max(self.stride) > MAX_UPSAMPLING:
            raise ConfigError(f"stride is {self.stride}; it may be up to {MAX_UPSAMPLING}.")
        if (window := self.window(inputs[0].sizes[1:])).taps > MAX_TAPS:
            raise ConfigError(
                f"dilation {self.dilation} spreads the kernel over {window.kernel} input cells; "
                f"it may cover {MAX_TAPS}."
            )
        return outputs

    @property
    def scale(self) -> Pair:
        return self.stride

    def _steps(self, axis: int) -> tuple[NDArray, NDArray]:
        # Tap k joins input i + d to output i * stride + phase, where
        # k * dilation - padding = phase - d * stride. So it is a plain convolution over d.
        places = np.arange(self.kernel[axis]) * self.dilation[axis] - self.padding[axis]
        return np.divmod(places, self.stride[axis])

    def window(self, size: Sequence[int]) -> Window:
        (back_y, _), (back_x, _) = self._steps(0), self._steps(1)
        before = int(back_y.max()), int(back_x.max())
        kernel = before[0] - int(back_y.min()) + 1, before[1] - int(back_x.min()) + 1
        height, width = self.output_size(size)
        cells = -(-height // self.stride[0]), -(-width // self.stride[1])
        return Window(cells, kernel, padding=before)

    def taps(self, size: Sequence[int], weights: Weights) -> Taps:
        (back_y, phase_y), (back_x, phase_x) = self._steps(0), self._steps(1)
        window = self.window(size)
        kernel, before = window.kernel, window.padding
        source = self._ungrouped(weights["weight"])
        weight = np.zeros((*kernel, len(source), *self.stride, self.channels), np.float32)
        for ky, kx in np.ndindex(self.kernel):
            tap = before[0] - back_y[ky], before[1] - back_x[kx]
            weight[*tap, :, phase_y[ky], phase_x[kx]] = source[:, :, ky, kx]
        bias = np.tile(self._bias(weights), self.stride[0] * self.stride[1])
        return Taps(window, self.stride, weight.reshape(window.taps, len(source), -1), bias)


def nearest_upsampling(channels: int, scale: Sequence[int]) -> tuple[ConvTranspose, Weights]:
    """Returns a transposed convolution that repeats each cell, which every backend can run."""
    fields = {"channels": channels, "groups": channels, "kernel": scale, "stride": scale}
    layer = ConvTranspose.checked(fields, "upsampling")
    check_taps(layer.kernel)
    return layer, {"weight": np.ones((channels, 1, *layer.kernel), np.float32)}
