"""Sparse features to a bird's-eye map."""

from typing import ClassVar

from pointdet.graph import LayerType, Network
from pointdet.graph.layer import expect_inputs
from pointdet.graph.wiring import sites_of
from pointdet.layers.primitives.scatter import ScatterSites


class BevScatter(LayerType):
    """Turns sparse features into a map, in which channel c at height z is `c * depth + z`.

    Empty cells are zero.
    """

    type: ClassVar[str] = "bev_scatter"

    def add_to(self, network: Network, name: str, inputs: list[str], prefix: str) -> list[str]:
        expect_inputs(inputs, "sparse features")
        sites = sites_of(*network.specs(inputs))
        layer = ScatterSites.checked({"grid": sites.grid}, self.type)
        return layer.add_to(network, name, [inputs[0], sites.occupancy, sites.ranks], prefix)


LAYERS = (BevScatter,)
