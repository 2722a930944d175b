"""DSVT's pooling between stages."""

from math import prod
from typing import ClassVar

import numpy as np

from pointdet.errors import ConfigError
from pointdet.graph import LayerType, Network
from pointdet.graph.layer import Extent3, expect_inputs
from pointdet.graph.wiring import rows_of, sites_of
from pointdet.plugins.attention import take_projections
from pointdet.plugins.attention.dot_product import Heads
from pointdet.plugins.attention_pool.gathers import GatherAttention, GatherMax
from pointdet.plugins.layer_norm import LayerNorm
from pointdet.plugins.linear import add_linear, take_linear
from pointdet.plugins.sparse_conv.sites import SparseNeighbours, SparseSites


class AttentionPool(LayerType):
    """DSVT's pooling, which makes one row of each block of `stride` cells of sparse features.

    The block's maximum attends to its cells, whose keys have a learned position added. Empty cells
    count as zeros. The result is the layer norm of that maximum plus the attention's output.
    Weights: `self_attn`, `pos_embedding` and `norm`.
    """

    type: ClassVar[str] = "attention_pool"

    stride: Extent3
    heads: Heads = 8

    def add_to(self, network: Network, name: str, inputs: list[str], prefix: str) -> list[str]:
        expect_inputs(inputs, "sparse features")
        (features,) = network.specs(inputs)
        sites, (rows, channels) = sites_of(features), rows_of(features)
        if any(cells % step for cells, step in zip(sites.grid, self.stride, strict=True)):
            raise ConfigError(f"the stride {self.stride} does not divide the grid {sites.grid}.")
        blocks = {"grid": sites.grid, "kernel": self.stride, "stride": self.stride}
        coords, count, *_ = network.add_once(
            f"{name}.sites",
            SparseSites.checked(blocks | {"max_sites": rows.capacity}, self.type),
            [sites.coords, sites.count],
        )
        (table,) = network.add_once(
            f"{name}.neighbours",
            SparseNeighbours.checked(blocks, self.type),
            [coords, count, sites.occupancy, sites.ranks, sites.coords],
        )
        (largest,) = network.add(f"{name}.max", GatherMax(), [inputs[0], table, coords])

        weight, bias = take_projections(network, f"{prefix}.self_attn", channels)
        out, out_bias = take_linear(network, f"{prefix}.self_attn.out_proj", channels, channels)
        places = network.weights.take(prefix, "pos_embedding", (prod(self.stride), channels))
        # The positions are stored with z fastest, and the table has x fastest.
        places = places.reshape(*self.stride[::-1], -1).swapaxes(0, 2).reshape(places.shape)
        (to_query, to_key, _), (query_bias, _, value_bias) = np.split(weight, 3), np.split(bias, 3)
        # Only occupied cells are projected, so the biases go elsewhere. The keys' cancels in the
        # softmax, and the values' passes through it, since its weights add up to 1.
        query = add_linear(network, f"{name}.q", largest, to_query, query_bias)
        pairs = add_linear(network, f"{name}.kv", inputs[0], weight[channels:], None)
        layer, offsets = GatherAttention(heads=self.heads), {"offsets": places @ to_key.T}
        (mixed,) = network.add(f"{name}.heads", layer, [query, pairs, table], offsets)
        mixed = add_linear(network, f"{name}.out", mixed, out, out @ value_bias + out_bias)
        return LayerNorm().add_to(network, name, [mixed, largest], f"{prefix}.norm")


LAYERS = (AttentionPool, GatherAttention, GatherMax)
