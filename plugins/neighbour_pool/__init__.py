"""Pooling the features around points, as second stages and PointNet++ do."""

from typing import Annotated, Any, ClassVar

from numpy.typing import NDArray
from pydantic import Field, NonNegativeInt

from pointdet.errors import ConfigError
from pointdet.graph import Network, Sites
from pointdet.graph.layer import Extent3, expect_inputs
from pointdet.graph.wiring import rows_of
from pointdet.layers.pointwise import BatchNorm
from pointdet.plugins.linear import add_linear
from pointdet.plugins.neighbour_pool.ball_query import Ball, BallQuery
from pointdet.plugins.neighbour_pool.pooling import Channels, PoolNeighbours
from pointdet.plugins.neighbour_pool.sites import (
    Reach,
    SiteCenters,
    VoxelOrder,
    VoxelQuery,
    place_sites,
)
from pointdet.plugins.point_sampling.points import points_of


class BallPool(Ball):
    channels: tuple[Channels, Channels]  # of the two layers
    eps: Annotated[float, Field(gt=0)] = 1e-5

    @property
    def ball(self) -> dict[str, Any]:
        return {"radius": self.radius, "neighbours": self.neighbours}

    def folded(
        self, network: Network, prefix: str, number: int, width: int, channels: int
    ) -> tuple[NDArray, NDArray]:
        """Returns the weight (width, channels) and bias of `prefix.number`, with its norm."""
        weight = network.weights.take(f"{prefix}.{number}", "weight", (channels, width))
        norm = BatchNorm(eps=self.eps).folded(network, f"{prefix}.{number + 1}", channels)
        return weight.T * norm["weight"], norm["bias"]


def _counted(network: Network, points: str) -> list[str]:
    return [points, points_of(*network.specs([points])).count]


def _named(first: tuple[NDArray, NDArray], second: tuple[NDArray, NDArray]) -> dict[str, NDArray]:
    return dict(zip(("weight0", "bias0", "weight1", "bias1"), (*first, *second), strict=True))


class SetAbstraction(BallPool):
    """PointNet++'s pooling: two linear layers on each neighbour of a centre, then the maximum.

    Inputs: the centres, then their source. That is points, with features in further columns or in a
    second input, or sparse features at `stride`. Give points after sparse features to take the
    sites in the order that the points reach them, as spconv's voxel generator does. Weights: the
    linear layers `0` and `3`, and the batch norms `1` and `4`.
    """

    type: ClassVar[str] = "set_abstraction"

    stride: Extent3 = (1, 1, 1)  # z, y, x voxels to a cell of sparse features

    def add_to(self, network: Network, name: str, inputs: list[str], prefix: str) -> list[str]:
        if len(inputs) not in (2, 3):
            raise ConfigError(
                f"it has {len(inputs)} inputs; expected the centres, then sparse features, or "
                "points and perhaps their features."
            )
        centers, (points, *features), order = _counted(network, inputs[0]), inputs[1:], []
        if isinstance(network.specs([points])[0].kind, Sites):
            place, sites = place_sites(network, points, self.stride)
            for cloud in features:
                arguments = [*sites, *_counted(network, cloud)]
                order = network.add_once(f"{name}.order", VoxelOrder(**place), arguments)
                order.append(arguments[-1])
            features = [points]
            (points,) = network.add_once(f"{name}.centers", SiteCenters(**place), sites)
        shared = [*centers, *_counted(network, points)]
        query = BallQuery(**self.ball, ordered=bool(order))
        table = network.add_once(f"{name}.table", query, [*shared, *order])

        columns, hidden = network.specs([points])[0].sizes[1], self.channels[0]
        width = sum(rows_of(spec)[1] for spec in network.specs(features))
        weight, bias = self.folded(network, prefix, 0, columns + width, hidden)
        terms = [add_linear(network, f"{name}.in", x, weight[columns:].T, None) for x in features]
        weights = _named((weight[:columns], bias), self.folded(network, prefix, 3, *self.channels))
        layer = PoolNeighbours(channels=self.channels, features=bool(terms))
        return network.add(name, layer, [*table, *shared, *terms], weights)


class VoxelPool(BallPool):
    """Voxel R-CNN's pooling of sparse features, with the maximum between its two layers.

    Inputs: centres and sparse features. Weights: `mlps_in.G`, `mlps_pos.G` and `mlps_out.G`, where
    G is `group`. Each has a linear layer `0` and a batch norm `1`.
    """

    type: ClassVar[str] = "voxel_pool"

    stride: Extent3  # z, y, x voxels to a cell of the features
    reach: Reach = (4, 4, 4)  # z, y, x cells to search on each side of a centre's own
    group: NonNegativeInt = 0

    def add_to(self, network: Network, name: str, inputs: list[str], prefix: str) -> list[str]:
        expect_inputs(inputs, "centres", "sparse features")
        centers, hidden = _counted(network, inputs[0]), self.channels[0]
        place, sites = place_sites(network, inputs[1], self.stride)
        query = VoxelQuery(**self.ball, **place, reach=self.reach)
        table = network.add_once(f"{name}.table", query, [*sites, *centers])
        (points,) = network.add_once(f"{name}.centers", SiteCenters(**place), sites)

        def part(key: str, width: int, channels: int) -> tuple[NDArray, NDArray]:
            return self.folded(network, f"{prefix}.mlps_{key}.{self.group}", 0, width, channels)

        weight, bias = part("in", rows_of(*network.specs(inputs[1:]))[1], hidden)
        term = add_linear(network, f"{name}.in", inputs[1], weight.T, bias)
        weights = _named(part("pos", 3, hidden), part("out", *self.channels))
        layer = PoolNeighbours(channels=self.channels, pool_first=True)
        arguments = [*table, *centers, *_counted(network, points), term]
        return network.add(name, layer, arguments, weights)


LAYERS = (
    BallQuery,
    PoolNeighbours,
    SetAbstraction,
    SiteCenters,
    VoxelOrder,
    VoxelPool,
    VoxelQuery,
)
