"""The first sites around each centre, from the site index."""

from collections.abc import Iterator, Sequence
from typing import Annotated, ClassVar

import numpy as np
from pydantic import AfterValidator

from pointdet.graph import Arrays, Buffer, Gpu, Spec, Weights
from pointdet.graph.layer import Margin3
from pointdet.host import compiled
from pointdet.host.compiled import language as cl
from pointdet.host.compiled.language import Array, Span, Value, Variable
from pointdet.layers.primitives.site_index import run_of
from pointdet.plugins.neighbour_pool.ball_query import Ball
from pointdet.plugins.neighbour_pool.sites import OnSites

MAX_REACH = 15  # so that a line of the window is shorter than a word of the index
BLOCK = 4
LINES = 32


def _within_limit(reach: tuple[int, int, int]) -> tuple[int, int, int]:
    if max(reach) > MAX_REACH:
        raise ValueError(f"it is {list(reach)}; the limit is {MAX_REACH} cells")
    return reach


Reach = Annotated[Margin3, AfterValidator(_within_limit)]


class VoxelQuery(Ball, OnSites):
    """A table (neighbours, centres) of sites, by z, then y, then x, and padded with -1.

    A site counts if it is within `reach` cells of the centre's own, and its middle is within
    `radius` of the centre.
    """

    type: ClassVar[str] = "voxel_query"

    reach: Reach  # z, y, x

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        centers, count = self.check_inputs(inputs, "centres", "their count")
        return self.table_spec(centers, count, inputs[0])

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        places = self.in_cells(inputs[4])
        table = np.full((self.neighbours, len(places)), -1, np.int32)
        sizes = np.array([*self.cell, self.squared_radius], np.float32)
        arguments = places, sizes, self.grid, self.reach, *inputs[2:4], table
        compiled.launch(_search_sites, len(places), 64, *arguments)
        return [table]

    def gpu(
        self, gpu: Gpu, inputs: Sequence[Buffer], outputs: Sequence[Buffer], weights: Weights
    ) -> None:
        from pointdet.plugins.neighbour_pool import site_kernels

        occupancy, ranks, centers, count = inputs[2:]
        gpu.launch(
            site_kernels.voxel_query,
            gpu.target.programs(centers.shape[0], BLOCK, each=32),
            centers=centers,
            count=count,
            capacity=centers.shape[0],
            occupancy=occupancy,
            ranks=ranks,
            table=outputs[0],
            **self.geometry,
            GRID=self.grid,
            REACH=self.reach,
            SQUARED_RADIUS=self.squared_radius,
            NEIGHBOURS=self.neighbours,
            COLUMNS=centers.sizes[1],
            BLOCK=BLOCK,
            LINES=LINES,
            warps=1,
            stages=1,
        )


def _search_sites(
    span: Span,
    places: Array,  # (centres, 3) x, y and z in cells
    sizes: Array,  # a cell's x, y and z, then the squared radius
    grid: tuple,
    reach: tuple,
    occupancy: Array,
    ranks: Array,
    table: Array,
) -> None:
    """Each line of cells along x cuts the window and the ball in one run."""
    _, height, width = grid

    def around(place: Value, axis: int) -> Iterator[Value]:
        own = cl.floor(cl.clip(place, -1e6, 1e6)).to(cl.INT)
        stop = cl.minimum(own + reach[axis] + 1, grid[axis])
        return cl.loop(cl.maximum(own - reach[axis], 0), stop)

    for center in span:
        at_x, at_y, at_z = (places[center, axis] for axis in range(3))
        own_x, found = cl.floor(at_x), Variable(0)
        with cl.when(cl.absolute(at_x + at_y + at_z) < np.inf):
            for z in around(at_z, 0):
                for y in around(at_y, 1):
                    dz, dy = (z + 0.5 - at_z) * sizes[2], (y + 0.5 - at_y) * sizes[1]
                    left = cl.fma(-dy, dy, cl.fma(-dz, dz, sizes[3]))
                    half = cl.sqrt(cl.maximum(left, 0)) / sizes[0]
                    low = cl.maximum(cl.ceil(at_x - 0.5 - half), own_x - reach[2], 0)
                    high = cl.minimum(cl.floor(at_x - 0.5 + half), own_x + reach[2], width - 1)
                    with cl.when((left >= 0) & (low <= high)):
                        key = (z * height + y) * width + low.to(cl.INT)
                        bits, first = run_of(occupancy, ranks, key, (high - low).to(cl.INT) + 1)
                        for site in cl.loop(cl.minimum(cl.popcount(bits), table.shape[0] - found)):
                            table[found, center] = first + site
                            found.set(found + 1)
