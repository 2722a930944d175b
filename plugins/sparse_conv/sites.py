"""The coordinate work of a sparse convolution."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field, PositiveInt

from pointdet.errors import ConfigError
from pointdet.graph import Arrays, Buffer, Gpu, Layer, Rows, Spec, Weights
from pointdet.graph.kinds import Index, Sites
from pointdet.graph.layer import Extent3, Margin3, expect_inputs, expect_spec
from pointdet.graph.tensors import product
from pointdet.graph.wiring import axes_of, expect_count, expect_sites
from pointdet.host import compiled
from pointdet.host.compiled import language as cl
from pointdet.host.compiled.language import Array, Span, Value, Variable
from pointdet.layers.convolution import check_taps
from pointdet.layers.primitives.site_index import (
    empty_occupancy,
    index_spec,
    launch_ranking,
    occupy,
    rank_sites,
    run_of,
)

MAX_SITES = 1 << 24
BLOCK = 128
RUN = 4
SITES = 256  # that a CPU thread takes at a time

SiteCapacity = Annotated[int, Field(ge=1, le=MAX_SITES)]


def site_specs(grid: tuple[int, int, int], capacity: int) -> dict[str, Spec]:
    """The outputs of a layer that makes new sites."""
    limit = min(prod(grid), MAX_SITES)
    sites = Sites("coords", "count", "occupancy", "ranks", grid)
    return {
        "coords": Spec((Rows("count", min(capacity, limit), limit), 4), "int32", sites),
        "count": Spec((), "int32"),
        "occupancy": index_spec(grid),
        "ranks": index_spec(grid),
    }


class SparseWindow(Layer):
    grid: tuple[PositiveInt, PositiveInt, PositiveInt]  # of the input: z, y, x
    kernel: Extent3
    stride: Extent3 = (1, 1, 1)
    padding: Margin3 = (0, 0, 0)

    def check_inputs(self, coords: Spec, count: Spec) -> None:
        check_taps(self.kernel)
        expect_spec(coords, Spec((*coords.shape[:1], 4), "int32"), "the coords")
        expect_sites(coords, coords=coords)
        expect_count(count, of=coords)

    @property
    def geometry(self) -> dict[str, Any]:
        return {"KERNEL": self.kernel, "STRIDE": self.stride, "PADDING": self.padding}


class SparseSites(SparseWindow):
    type: ClassVar[str] = "sparse_sites"
    capacity_field: ClassVar[str | None] = "max_sites"

    max_sites: SiteCapacity

    @property
    def downsampling(self) -> tuple[float, float]:
        return self.stride[1:]

    @property
    def output_grid(self) -> tuple[int, int, int]:
        z, y, x = (
            (self.grid[a] + 2 * self.padding[a] - self.kernel[a]) // self.stride[a] + 1
            for a in range(3)
        )
        return z, y, x

    @property
    def reach(self) -> tuple[int, ...]:
        """How many outputs one input can touch along each axis."""
        return tuple(-(-self.kernel[axis] // self.stride[axis]) for axis in range(3))

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        expect_inputs(inputs, "coords", "count")
        self.check_inputs(*inputs)
        expect_sites(inputs[0], self.grid)
        if min(self.output_grid) < 1:
            raise ConfigError(f"the kernel {self.kernel} does not fit the grid {self.grid}.")
        return site_specs(self.output_grid, self.max_sites)

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        grid, count = self.output_grid, int(inputs[1])
        occupancy = empty_occupancy(grid)
        compiled.launch(_mark_outputs, count, SITES, inputs[0], grid, occupancy, **self.geometry)
        return rank_sites(occupancy, grid)

    def gpu(
        self, gpu: Gpu, inputs: Sequence[Buffer], outputs: Sequence[Buffer], weights: Weights
    ) -> None:
        from pointdet.plugins.sparse_conv import kernels

        coords, count, occupancy, ranks = outputs
        input_coords, input_count = inputs
        capacity, reach = input_coords.shape[0], self.reach
        window: dict[str, Any] = {
            "GRID": self.output_grid,
            "REACH": reach,
            "BLOCK": BLOCK,
            **self.geometry,
        }
        gpu.launch(
            kernels.mark_outputs,
            gpu.target.programs(product([capacity, *reach[:2]]), BLOCK * RUN),
            coords=input_coords,
            count=input_count,
            capacity=capacity,
            occupancy=gpu.zeroed(occupancy),
            RUN=RUN,
            **window,
        )
        launch_ranking(gpu, occupancy, ranks, count)
        gpu.launch(
            kernels.list_outputs,
            gpu.target.programs(product([capacity, reach[0]]), BLOCK),
            coords=input_coords,
            count=input_count,
            capacity=capacity,
            occupancy=occupancy.read_only,
            ranks=ranks.read_only,
            output_coords=coords,
            output_capacity=coords.shape[0],
            SAMPLE=gpu.sample,
            **window,
        )


class SparseNeighbours(SparseWindow):
    """For each tap and output site, the input row under it, or -1."""

    type: ClassVar[str] = "sparse_neighbours"

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        expect_inputs(inputs, "output coords", "output count", "occupancy", "ranks", "input coords")
        self.check_inputs(inputs[0], inputs[1])
        expect_sites(inputs[4], self.grid, coords=inputs[4], occupancy=inputs[2], ranks=inputs[3])
        if not inputs[2] == inputs[3] == index_spec(self.grid):
            raise ConfigError(f"the occupancy and ranks are not those of the grid {self.grid}.")
        shape = prod(self.kernel), inputs[0].shape[0]
        return {"table": Spec(shape, "int32", Index(axes_of(inputs[4])))}

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        coords, count, occupancy, ranks, _ = inputs
        table = compiled.empty((prod(self.kernel), int(count)), np.int32)
        arguments = coords, self.grid, occupancy, ranks, table
        compiled.launch(_find_neighbours, int(count), SITES, *arguments, **self.geometry)
        return [table]

    def gpu(
        self, gpu: Gpu, inputs: Sequence[Buffer], outputs: Sequence[Buffer], weights: Weights
    ) -> None:
        from pointdet.plugins.sparse_conv import kernels

        coords, count, occupancy, ranks, input_coords = inputs
        gpu.launch(
            kernels.find_neighbours,
            gpu.target.programs(product([coords.shape[0], self.kernel[0]]), BLOCK),
            coords=coords,
            count=count,
            capacity=coords.shape[0],
            occupancy=occupancy,
            ranks=ranks,
            input_capacity=input_coords.shape[0],
            table=outputs[0],
            GRID=self.grid,
            BLOCK=BLOCK,
            **self.geometry,
        )


def _mark_outputs(
    span: Span, coords: Array, grid: tuple, occupancy: Array, KERNEL: Any, STRIDE: Any, PADDING: Any
) -> None:
    """Occupies the output cells whose windows hold an input site."""

    def reached(row: Value, axis: int) -> Iterator[Value]:
        place = coords[row, axis + 1] + PADDING[axis]
        first = cl.maximum(place - KERNEL[axis] + STRIDE[axis], 0) // STRIDE[axis]
        return cl.loop(first, cl.minimum(place // STRIDE[axis] + 1, grid[axis]))

    for row in span:
        for z in reached(row, 0):
            for y in reached(row, 1):
                for x in reached(row, 2):
                    occupy(occupancy, (z * grid[1] + y) * grid[2] + x)


def _find_neighbours(
    span: Span,
    coords: Array,
    grid: tuple,
    occupancy: Array,
    ranks: Array,
    table: Array,
    KERNEL: Any,
    STRIDE: Any,
    PADDING: Any,
) -> None:
    """Sites that follow each other along x have consecutive rows, so one rank serves a run."""
    depth, height, width = grid
    for line in cl.loop(KERNEL[0] * KERNEL[1]):
        for first in range(0, KERNEL[2], 32):
            taps = min(KERNEL[2] - first, 32)
            for row in span:
                z, y, x = (
                    coords[row, axis + 1] * STRIDE[axis] - PADDING[axis] for axis in range(3)
                )
                z, y, x = z + line // KERNEL[1], y + line % KERNEL[1], x + first
                start, stop = cl.maximum(x, 0), cl.minimum(x + taps, width)
                bits, found = Variable(0), Variable(0)
                with cl.when(z.is_index_of(depth) & y.is_index_of(height) & (start < stop)):
                    key = (z * height + y) * width + start
                    run, first_row = run_of(occupancy, ranks, key, stop - start)
                    bits.set(run << (start - x))
                    found.set(first_row)
                for tap in range(taps):
                    present = (bits >> tap) & 1
                    table[line * KERNEL[2] + first + tap, row] = cl.where(present != 0, found, -1)
                    found.set(found + present)
