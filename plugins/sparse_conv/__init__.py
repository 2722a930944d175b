"""Sparse convolution: find the output sites, table their neighbours, gather and multiply.

Sites and tables depend on coordinates alone, so a backend can build them beside the features.
"""

from collections.abc import Callable
from math import ceil
from typing import Any, ClassVar, Self

from pydantic import model_validator

from pointdet.errors import ConfigError
from pointdet.graph import LayerType, Network
from pointdet.graph.budget import CONVOLUTIONS
from pointdet.graph.kinds import Sites
from pointdet.graph.layer import Extent3, Margin3, Width, expect_inputs
from pointdet.graph.wiring import sites_of
from pointdet.layers.primitives.gather_conv import GatherConv
from pointdet.plugins.sparse_conv.sites import (
    MAX_SITES,
    SiteCapacity,
    SparseNeighbours,
    SparseSites,
)


class SubmanifoldConv(LayerType):
    """A sparse convolution whose output has the input's sites. Weights: `weight` and `bias`."""

    type: ClassVar[str] = "submanifold_conv"

    channels: Width
    kernel: Extent3 = (3, 3, 3)
    bias: bool = False
    _planar: bool = False  # the kernel was given as y, x

    @model_validator(mode="wrap")
    @classmethod
    def _leave_z_alone(cls, data: Any, validate: Callable[[Any], Self]) -> Self:
        """With a 2D kernel, the stride and padding are for y and x too."""
        kernel = data.get("kernel") if isinstance(data, dict) else None
        if not isinstance(kernel, list | tuple) or len(kernel) != 2:
            return validate(data)
        whole = dict(data)
        for key, z in (("kernel", 1), ("stride", 1), ("padding", 0)):
            given = [data[key]] * 2 if isinstance(data.get(key), int) else data.get(key)
            if isinstance(given, list | tuple) and len(given) == 2:
                whole[key] = (z, *given)
        layer = validate(whole)
        layer._planar = True
        return layer

    def add_to(self, network: Network, name: str, inputs: list[str], prefix: str) -> list[str]:
        expect_inputs(inputs, "sparse features")
        (spec,) = network.specs(inputs)
        source = sites_of(spec)
        if len(spec.shape) != 2:
            raise ConfigError(f"its input has the shape {spec}; expected (rows, channels).")
        network.budget.spend(CONVOLUTIONS, 1)
        target, neighbours = self._geometry(network, name, source)
        tables = []
        reads_own_row = self._planar and target == source and max(self.kernel) == 1
        if not reads_own_row:
            tables = network.add_once(
                f"{name}.neighbours",
                neighbours,
                [target.coords, target.count, source.occupancy, source.ranks, source.coords],
            )
        weight = network.weights.take_sparse(
            prefix, self.kernel, spec.channels, self.channels, max(neighbours.stride) > 1
        )
        weights = {"weight": weight.reshape(-1, self.channels)}
        if self.bias:
            weights["bias"] = network.weights.take(prefix, "bias", (self.channels,))
        layer = GatherConv(
            channels=self.channels, widths=(spec.channels,), bias=self.bias, table=bool(tables)
        )
        return network.add(name, layer, [inputs[0], target.count, *tables], weights)

    def _geometry(
        self, network: Network, name: str, source: Sites
    ) -> tuple[Sites, SparseNeighbours]:
        if any(size % 2 == 0 for size in self.kernel):
            raise ConfigError(f"the kernel is {self.kernel}; a submanifold kernel must be odd.")
        z, y, x = (size // 2 for size in self.kernel)
        return source, SparseNeighbours(grid=source.grid, kernel=self.kernel, padding=(z, y, x))


class SparseConv(SubmanifoldConv):
    """A sparse convolution with an output site wherever the kernel covers an input.

    Weights: `weight` and `bias`.
    """

    type: ClassVar[str] = "sparse_conv"

    stride: Extent3 = (1, 1, 1)
    padding: Margin3 = (0, 0, 0)
    max_sites: SiteCapacity | None = None  # the starting capacity

    def _geometry(
        self, network: Network, name: str, source: Sites
    ) -> tuple[Sites, SparseNeighbours]:
        window = {"kernel": self.kernel, "stride": self.stride, "padding": self.padding}
        # Lidar surfaces are thin, so the first such layer in 3D makes more sites than it was given.
        # Later ones that stride across the ground make about half as many.
        first = not isinstance(network.source_of(source.coords)[0], SparseSites)
        growth = (1 if self._planar else 2) if first else 0.6 if min(self.stride[1:]) > 1 else 1
        capacity = self.max_sites or ceil(growth * network.specs([source.coords])[0].sizes[0])
        layer = SparseSites(grid=source.grid, max_sites=min(capacity, MAX_SITES), **window)
        outputs = network.add_once(f"{name}.sites", layer, [source.coords, source.count])
        target = network.specs(outputs)[0].kind
        assert isinstance(target, Sites)
        return target, SparseNeighbours(grid=source.grid, **window)


LAYERS = (SparseConv, SparseNeighbours, SparseSites, SubmanifoldConv)
