"""A fully connected layer on rows. It is a `gather_conv` with no table."""

from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from pointdet.graph import LayerType, Network
from pointdet.graph.budget import CONVOLUTIONS
from pointdet.graph.layer import Width, expect_inputs
from pointdet.graph.wiring import rows_of
from pointdet.layers.primitives.gather_conv import GatherConv


class FullyConnected(LayerType):
    """A `torch.nn.Linear` of rows, or a `Conv1d` with a kernel of 1. Weights: `weight` and `bias`.

    With `fp32`, the output is FP32 in any engine, as a decoder needs.
    """

    type: ClassVar[str] = "linear"

    channels: Width
    bias: bool = True
    fp32: bool = False  # the output is FP32 in any engine, as a decoder needs

    def add_to(self, network: Network, name: str, inputs: list[str], prefix: str) -> list[str]:
        expect_inputs(inputs, "rows")
        _, width = rows_of(*network.specs(inputs))
        weight, bias = take_linear(network, prefix, width, self.channels, bias=self.bias)
        return [add_linear(network, name, inputs[0], weight, bias, fp32=self.fp32)]


def take_linear(
    network: Network, prefix: str, width: int, channels: int, bias: bool = True
) -> tuple[NDArray, NDArray | None]:
    """Returns a linear layer's weight (channels, width) and its bias, if it has one."""
    weight = network.weights.take(prefix, "weight", (channels, width))
    return weight, network.weights.take(prefix, "bias", (channels,)) if bias else None


def add_linear(
    network: Network,
    name: str,
    source: str,
    weight: NDArray,
    bias: NDArray | None,
    fp32: bool = False,
) -> str:
    """Adds `source @ weight.T + bias`, and returns its name."""
    network.budget.spend(CONVOLUTIONS, 1)
    channels, width = weight.shape
    layer = GatherConv(
        channels=channels, widths=(width,), bias=bias is not None, table=False, wide=fp32
    )
    weights = {"weight": np.ascontiguousarray(weight.T)} | ({} if bias is None else {"bias": bias})
    return network.add(name, layer, network.with_counts([source]), weights)[0]


LAYERS = (FullyConnected,)
