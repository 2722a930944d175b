"""Reductions over the rows that a neighbour table lists. An empty cell counts as zeros."""

from collections.abc import Sequence
from functools import reduce
from typing import ClassVar

import numpy as np

from pointdet.graph import Arrays, Buffer, Gpu, Layer, Rows, Spec, Weights, power_of_two
from pointdet.graph.layer import expect_inputs, expect_spec
from pointdet.graph.tensors import product
from pointdet.graph.wiring import expect_index, expect_sites, rows_of
from pointdet.host import compiled
from pointdet.host.compiled import language as cl
from pointdet.host.compiled.language import Array, Span, Variable
from pointdet.layers.strided import row_tiles
from pointdet.plugins.attention.dot_product import Heads, Softmax, head_depth


def _pooled_rows(table: Spec, source: Spec) -> int | Rows:
    rows_of(source)
    expect_index(table, source, "a neighbour table, as from sparse_neighbours")
    expect_spec(table, Spec((*table.sizes[:1], table.rows or 0), "int32"), "the table")
    return table.shape[1]


class GatherMax(Layer):
    """Inputs: the source, the table and the coords of the output, whose sites it then has."""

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

    def gpu(
        self, gpu: Gpu, inputs: Sequence[Buffer], outputs: Sequence[Buffer], weights: Weights
    ) -> None:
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
    """Inputs: projected queries, keys beside values, and the table.

    The weight `offsets` is added to each tap's key, also where the cell is empty.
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

    def gpu(
        self, gpu: Gpu, inputs: Sequence[Buffer], outputs: Sequence[Buffer], weights: Weights
    ) -> None:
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
            query, softmax = queries[row].vector(first, DEPTH) * DEPTH**-0.5, Softmax(1)
            mixed = Variable(cl.zeros(DEPTH))
            for tap in cl.loop(table.shape[0]):
                cell = table[tap, row]
                key = source[cell, first:].unless(cell < 0, zeros).vector(0, DEPTH)
                value = source[cell, channels + first :].unless(cell < 0, zeros).vector(0, DEPTH)
                old, new = softmax.add((query * (key + offsets[tap].vector(first, DEPTH))).total())
                mixed.set(cl.fma(new, value, mixed * old))
            output[row, first] = mixed / softmax.total
