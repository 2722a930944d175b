"""Sparse features to a dense map, through the occupancy index of their sites."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from pydantic import NonNegativeInt

from pointdet.errors import ConfigError
from pointdet.graph import Arrays, Buffers, Gpu, Layer, Network, Spec, Weights, ceil_div
from pointdet.graph.budget import CONNECTIONS
from pointdet.graph.layer import Extent3, expect_inputs, map_spec
from pointdet.graph.wiring import expect_sites
from pointdet.host import compiled
from pointdet.host.compiled.language import Array, Span, Value
from pointdet.layers.primitives.active_cells import fill_map, launch_rows_to_map
from pointdet.layers.primitives.site_index import index_spec, row_of

BLOCK = 512


class ScatterSites(Layer):
    """Writes sparse features into a dense map.

    Inputs: the features, and their sites' occupancy and ranks.
    """

    type: ClassVar[str] = "scatter_sites"

    grid: Extent3

    def add_to(self, network: Network, name: str, inputs: list[str], prefix: str) -> list[str]:
        network.budget.spend(CONNECTIONS, self.grid[0])  # Each z layer has launches of its own.
        return super().add_to(network, name, inputs, prefix)

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        expect_inputs(inputs, "features", "occupancy", "ranks")
        expect_sites(inputs[0], self.grid, occupancy=inputs[1], ranks=inputs[2])
        rows = len(inputs[0].shape) == 2 and inputs[0].dtype != "int32"
        if not rows or not inputs[1] == inputs[2] == index_spec(self.grid):
            raise ConfigError(
                f"its input is {inputs[0]}; expected (rows, channels) on {self.grid}."
            )
        return {"map": map_spec(inputs[0].sizes[1] * self.grid[0], self.grid[1:])}

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        depth, size = self.grid[0], self.grid[1:]
        dense = compiled.empty((inputs[0].shape[1] * depth, *size))
        for z in range(depth):
            (cell_rows,) = SiteRows(grid=self.grid, z=z).cpu(inputs, {})
            fill_map(inputs[0], cell_rows, (1, 1), dense[z::depth])
        return [dense]

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        rows = gpu.scratch(self.grid[1:], "int32")
        for z in range(self.grid[0]):
            SiteRows(grid=self.grid, z=z).gpu(gpu, inputs, [rows], {})
            channels = range(z, outputs[0].sizes[0], self.grid[0])
            launch_rows_to_map(gpu, inputs[0], rows, (1, 1), outputs[0], channels)


class SiteRows(Layer):
    """Finds the row of each cell of one z layer, or -1. The first input sets only the capacity."""

    type: ClassVar[str] = "site_rows"

    grid: Extent3
    z: NonNegativeInt

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        return {"cell_rows": Spec(self.grid[1:], "int32")}

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        cells = self.grid[1] * self.grid[2]
        cell_rows = compiled.empty((cells,), np.int32)
        compiled.launch(_site_rows, cells, 4096, *inputs[1:3], self.z * cells, cell_rows)
        return [cell_rows.reshape(self.grid[1:])]

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        from pointdet.layers.primitives.site_index import kernels

        cells = self.grid[1] * self.grid[2]
        rows, occupancy, ranks = inputs[:3]
        grid = ceil_div(cells, BLOCK)
        gpu.launch(
            kernels.site_rows,
            grid,
            occupancy=occupancy,
            ranks=ranks,
            capacity=rows.shape[0],
            cell_rows=outputs[0],
            first_key=self.z * cells,
            cells=cells,
            BLOCK=BLOCK,
        )


def _site_rows(span: Span, occupancy: Array, ranks: Array, first: Value, rows: Array) -> None:
    for cell in span:
        rows[cell] = row_of(occupancy, ranks, first + cell)


LAYERS = (ScatterSites,)
