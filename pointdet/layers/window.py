"""The geometry that convolution and pooling share."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Pair = tuple[int, int]


class WindowConstants(NamedTuple):
    """A `Window` as a kernel's `tl.constexpr` argument."""

    height: int  # of the output
    width: int
    taps: int
    kernel_width: int
    stride_y: int
    stride_x: int
    padding_y: int
    padding_x: int
    dilation_y: int
    dilation_x: int


@dataclass(frozen=True)
class Window:
    """A sliding window: output cell o reads the input at `o * stride - padding + tap * dilation`.

    Pairs are y, x.
    """

    size: Pair  # of the output
    kernel: Pair = (1, 1)
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)  # before the first cell
    dilation: Pair = (1, 1)

    @property
    def taps(self) -> int:
        return self.kernel[0] * self.kernel[1]

    @property
    def own_tap(self) -> int | None:
        """The tap at which every output cell reads the input cell of the same place, if any."""
        places = [(int(y[0]), int(x[0])) for y, x in self.positions(np.zeros(1), np.zeros(1))]
        return places.index((0, 0)) if self.stride == (1, 1) and (0, 0) in places else None

    def positions(self, ys: NDArray, xs: NDArray) -> Iterator[tuple[NDArray, NDArray]]:
        """Yields, for each tap with x fastest, the input cells that these output cells read."""
        for ky, kx in np.ndindex(self.kernel):
            yield (
                ys * self.stride[0] - self.padding[0] + ky * self.dilation[0],
                xs * self.stride[1] - self.padding[1] + kx * self.dilation[1],
            )

    def views(self, array: NDArray, outside: float) -> Iterator[NDArray]:
        """Yields, for each tap, what every output cell reads from the last two axes of `array`."""
        height, width = array.shape[-2:]
        for ys, xs in self.positions(np.arange(self.size[0]), np.arange(self.size[1])):
            view = array.take(ys, -2, mode="clip").take(xs, -1, mode="clip")
            view[..., (ys < 0) | (ys >= height), :] = outside
            view[..., (xs < 0) | (xs >= width)] = outside
            yield view

    @property
    def constants(self) -> WindowConstants:
        return WindowConstants(
            *self.size, self.taps, self.kernel[1], *self.stride, *self.padding, *self.dilation
        )
