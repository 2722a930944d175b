"""DSVT's pooling between stages."""

from collections.abc import Sequence
from functools import reduce
from math import prod
from typing import ClassVar

import numpy as np

from pointdet.errors import ConfigError
from pointdet.graph import Arrays, Buffers, Gpu, Layer, LayerType, Network, Spec, Weights
from pointdet.graph.layer import Extent3, expect_inputs, expect_spec
from pointdet.graph.tensors import Rows, power_of_two, product
from pointdet.graph.wiring import expect_index, expect_sites, rows_of, sites_of
from pointdet.host import compiled
from pointdet.host.compiled import language as cl
from pointdet.host.compiled.language import Array, Span, Variable
from pointdet.layers.strided import row_tiles
from pointdet.plugins.attention import Heads, OnlineSoftmax, head_depth, take_projections
from pointdet.plugins.layer_norm import LayerNorm
from pointdet.plugins.linear import add_linear, take_linear
from pointdet.plugins.sparse_conv import SparseNeighbours, SparseSites


class AttentionPool(LayerType):
    """DSVT's pooling, which makes one row of each block of `stride` cells of sparse features.

    The block's maximum attends to its cells, whose keys have a learned position added. Empty cells
    count as zeros. The result is the layer norm of that maximum plus the attention's output.
    Weights: `self_attn`, `pos_embedding` and `norm`.
    """

    type: ClassVar[str] = "attention_pool"

    stride: Extent3  # z, y, x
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


def _pooled_rows(table: Spec, source: Spec) -> int | Rows:
    rows_of(source)
    expect_index(table, source, "a neighbour table, as from sparse_neighbours")
    expect_spec(table, Spec((*table.sizes[:1], table.rows or 0), "int32"), "the table")
    return table.shape[1]


class GatherMax(Layer):
    """Takes the maximum over each output site's neighbours. An empty cell counts as zeros.

    Inputs: the features, the neighbour table and the output's coords.
    """

    type: ClassVar[str] = "gather_max"

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        expect_inputs(inputs, "features", "table", "coords")
        source, table, coords = inputs
        rows = _pooled_rows(table, source)
        expect_sites(coords, coords=coords)
        expect_spec(coords, Spec((rows, 4), "int32"), "the coords")
        return {"rows": Spec((rows, source.channels))}

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        source = np.pad(inputs[0], [(0, 1), (0, 0)])  # An entry of -1 reads this last row.
        return [reduce(np.maximum, (source[rows] for rows in inputs[1]))]

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        from pointdet.plugins.attention_pool import kernels

        source, table, _ = inputs
        grid, tiles = row_tiles(gpu, outputs[0])
        gpu.launch(
            kernels.gather_max,
            grid,
            source=source,
            sources=source.shape[0],
            table=table,
            TAPS=table.sizes[0],
            **tiles,
        )


class GatherAttention(Layer):
    """Lets each query attend to its neighbours in a table.

    Inputs: projected queries, keys and values side by side, and the table.
    Weights: `offsets`, which is added to each tap's key, even where the cell is empty.
    """

    type: ClassVar[str] = "gather_attention"

    heads: Heads

    def weight_shapes(self, inputs: Sequence[Spec]) -> dict[str, tuple[int, ...]]:
        return {"offsets": (inputs[2].sizes[0], inputs[0].channels)}

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        expect_inputs(inputs, "queries", "keys and values", "table")
        queries, source, table = inputs
        _, channels = rows_of(queries)
        head_depth(channels, self.heads)
        result = Spec((_pooled_rows(table, source), channels))
        expect_spec(queries, result, "the queries")
        expect_spec(source, Spec((source.shape[0], 2 * channels)), "the keys and values")
        return {"rows": result}

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        output, depth = compiled.empty(inputs[0].shape), inputs[0].shape[1] // self.heads
        compiled.launch(_attend, len(output), 64, *inputs, weights["offsets"], output, DEPTH=depth)
        return [output]

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        from pointdet.plugins.attention_pool import kernels

        queries, source, table = inputs
        capacity, depth = queries.shape[0], queries.sizes[1] // self.heads
        lines = 1024 // power_of_two(depth)
        gpu.launch(
            kernels.gather_attention,
            gpu.target.programs(product([capacity, self.heads]), lines, each=12),
            queries=queries,
            source=source,
            sources=source.shape[0],
            table=table,
            offsets=gpu.constant(weights["offsets"]),
            count=queries.count,
            capacity=capacity,
            output=outputs[0],
            TAPS=table.sizes[0],
            HEADS=self.heads,
            DEPTH=depth,
            PADDED=power_of_two(depth),
            LINES=lines,
        )


def _attend(
    span: Span,
    queries: Array,
    source: Array,
    table: Array,
    offsets: Array,
    output: Array,
    DEPTH: int,
) -> None:
    channels, zeros = queries.shape[1], cl.scratch(cl.FLOAT, DEPTH)
    zeros[0] = cl.zeros(DEPTH)
    for row in span:
        for first in cl.loop(0, channels, DEPTH):
            query, softmax = queries[row].vector(first, DEPTH) * DEPTH**-0.5, OnlineSoftmax(1)
            mixed = Variable(cl.zeros(DEPTH))
            for tap in cl.loop(table.shape[0]):
                cell = table[tap, row]
                key = source[cell, first:].unless(cell < 0, zeros).vector(0, DEPTH)
                value = source[cell, channels + first :].unless(cell < 0, zeros).vector(0, DEPTH)
                old, new = softmax.add((query * (key + offsets[tap].vector(first, DEPTH))).total())
                mixed.set(cl.fma(new, value, mixed * old))
            output[row, first] = mixed / softmax.total


LAYERS = (AttentionPool, GatherAttention, GatherMax)
