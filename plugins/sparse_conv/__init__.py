"""Sparse convolution: find the output sites, table their neighbours, gather and multiply.

Sites and tables depend on coordinates alone, so a backend can build them beside the features.
"""

from collections.abc import Callable, Iterator, Sequence
from math import ceil, prod
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field, PositiveInt, model_validator

from pointdet.errors import ConfigError
from pointdet.graph import Arrays, Buffers, Gpu, Layer, LayerType, Network, Rows, Spec, Weights
from pointdet.graph.budget import CONVOLUTIONS
from pointdet.graph.kinds import Index, Sites
from pointdet.graph.layer import Extent3, Margin3, Width, expect_inputs
from pointdet.graph.tensors import product
from pointdet.graph.wiring import axes_of, expect_coords, expect_sites, sites_of
from pointdet.host import compiled
from pointdet.host.compiled import language as cl
from pointdet.host.compiled.language import Array, Span, Value, Variable
from pointdet.layers.convolution import check_taps
from pointdet.layers.primitives.gather_conv import GatherConv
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
    """Returns the output specs of a layer that makes new sites."""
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

    @property
    def geometry(self) -> dict[str, Any]:
        return {"KERNEL": self.kernel, "STRIDE": self.stride, "PADDING": self.padding}


class SparseSites(SparseWindow):
    """Finds the output sites of a sparse convolution.

    Inputs: the input's coords and count.
    """

    type: ClassVar[str] = "sparse_sites"
    capacity_field = "max_sites"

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
        check_taps(self.kernel)
        expect_coords(inputs[0], inputs[1], self.grid)
        if min(self.output_grid) < 1:
            raise ConfigError(f"the kernel {self.kernel} does not fit the grid {self.grid}.")
        return site_specs(self.output_grid, self.max_sites)

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        grid, count = self.output_grid, int(inputs[1])
        occupancy = empty_occupancy(grid)
        compiled.launch(_mark_outputs, count, SITES, inputs[0], grid, occupancy, **self.geometry)
        return rank_sites(occupancy, grid)

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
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
    """Builds a neighbour table: for each tap and output site, the input row under it, or -1."""

    type: ClassVar[str] = "sparse_neighbours"

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        expect_inputs(inputs, "output coords", "output count", "occupancy", "ranks", "input coords")
        check_taps(self.kernel)
        expect_coords(inputs[0], inputs[1])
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

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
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
    """Fills a neighbour table. Sites along x have consecutive rows, so one rank serves a run."""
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
        """Extends a 2D kernel, with its stride and padding, to 3D ones that leave z alone."""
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
    max_sites: SiteCapacity | None = None  # the starting capacity; by default, from the input's

    def _geometry(
        self, network: Network, name: str, source: Sites
    ) -> tuple[Sites, SparseNeighbours]:
        window = {"kernel": self.kernel, "stride": self.stride, "padding": self.padding}
        # Lidar surfaces are thin, so the first such layer in 3D makes more sites than it was given.
        # Later ones that stride across the ground make about half as many.
        if not isinstance(network.source_of(source.coords)[0], SparseSites):
            growth = 1.0 if self._planar else 2.0
        else:
            growth = 0.6 if min(self.stride[1:]) > 1 else 1.0
        capacity = self.max_sites or ceil(growth * network.specs([source.coords])[0].sizes[0])
        layer = SparseSites(grid=source.grid, max_sites=min(capacity, MAX_SITES), **window)
        outputs = network.add_once(f"{name}.sites", layer, [source.coords, source.count])
        target = network.specs(outputs)[0].kind
        assert isinstance(target, Sites)
        return target, SparseNeighbours(grid=source.grid, **window)


LAYERS = (SparseConv, SparseNeighbours, SparseSites, SubmanifoldConv)
