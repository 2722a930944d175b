"""The weights of a PointNet of one or two linear layers, with a maximum after each."""

from collections.abc import Sequence
from typing import Annotated

from numpy.typing import NDArray
from pydantic import Field

from pointdet.graph import Network
from pointdet.layers.pointwise import BatchNorm

# One or two layers. A first layer's output is half its point's values, half their maximum.
Channels = Annotated[
    tuple[Annotated[int, Field(ge=2, le=256)], ...], Field(min_length=1, max_length=2)
]
Shapes = Sequence[tuple[int, int]]


def layer_shapes(channels: Sequence[int], inputs: int) -> Shapes:
    """Returns each linear layer's (outputs, inputs)."""
    if len(channels) == 1:
        return [(channels[0], inputs)]
    return [(channels[0] // 2, inputs), (channels[1], channels[0] // 2 * 2)]


def folded_shapes(shapes: Shapes) -> dict[str, tuple[int, ...]]:
    named: dict[str, tuple[int, ...]] = {}
    for index, shape in enumerate(shapes):
        named |= {f"weight{index}": shape, f"bias{index}": shape[:1]}
    return named


def folded_weights(
    network: Network, prefix: str, shapes: Shapes, eps: float | None
) -> dict[str, NDArray]:
    """Returns the weights of each `prefix.N.linear`, with `prefix.N.norm` unless `eps` is None."""
    weights: dict[str, NDArray] = {}
    for index, shape in enumerate(shapes):
        weight = network.weights.take(f"{prefix}.{index}.linear", "weight", shape)
        if eps is None:
            bias = network.weights.take(f"{prefix}.{index}.linear", "bias", shape[:1])
        else:
            norm = BatchNorm(eps=eps).folded(network, f"{prefix}.{index}.norm", shape[0])
            weight, bias = weight * norm["weight"][:, None], norm["bias"]
        weights |= {f"weight{index}": weight, f"bias{index}": bias}
    return weights
