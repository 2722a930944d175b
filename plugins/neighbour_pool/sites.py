"""Treats sparse sites as points: their places in metres, their order, and those near a centre."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator

from pointdet.errors import ConfigError
from pointdet.graph import Arrays, Buffers, Gpu, Index, Layer, Network, Sites, Spec, Weights
from pointdet.graph.layer import Extent3, Margin3, expect_inputs, expect_spec
from pointdet.graph.wiring import axes_of, expect_coords, expect_count, sites_of
from pointdet.host import compiled
from pointdet.host.compiled import language as cl
from pointdet.host.compiled.language import Array, Span, Value, Variable
from pointdet.layers.primitives.site_index import find_rows, index_spec, run_of
from pointdet.plugins.neighbour_pool.ball_query import Ball
from pointdet.plugins.point_sampling.points import points_of
from pointdet.plugins.voxel_generator import Metres, Step

BLOCK = 256
MAX_REACH = 15  # so that a line of the window is shorter than a word of the index
CENTERS = 4  # to a program
LINES = 32


class OnSites(Layer):
    """A layer that places a sparse grid in metres. Its inputs start with the sites' tensors."""

    grid: Extent3  # z, y, x
    origin: tuple[Metres, Metres, Metres]  # x, y, z of the grid's corner
    cell: tuple[Step, Step, Step]  # x, y, z size

    def check_inputs(self, inputs: Sequence[Spec], *others: str) -> Sequence[Spec]:
        """Checks the sites' four tensors, and returns the inputs that follow them."""
        expect_inputs(inputs, "coords", "count", "occupancy", "ranks", *others)
        coords, count, occupancy, ranks = inputs[:4]
        expect_coords(coords, count, self.grid, occupancy=occupancy, ranks=ranks)
        for spec in (occupancy, ranks):
            expect_spec(spec, index_spec(self.grid), "the site index")
        return inputs[4:]

    def in_cells(self, points: NDArray) -> NDArray[np.float32]:
        """Returns the points' x, y and z, counted in cells from the grid's corner."""
        origin, cell = np.array([self.origin, self.cell], np.float32)
        return np.asarray((points[:, :3] - origin) / cell)

    @property
    def geometry(self) -> dict[str, Any]:
        return {"ORIGIN": self.origin, "CELL": self.cell}


def place_sites(
    network: Network, features: str, stride: Sequence[int]
) -> tuple[dict[str, Any], list[str]]:
    """Returns an `OnSites` layer's fields and first inputs. `stride` is z, y, x voxels a cell."""
    sites: Sites = sites_of(*network.specs([features]))
    if tuple(stride[1:]) != sites.stride:
        raise ConfigError(
            f"stride is {list(stride)} (z, y, x), but the layers before {features!r} have the "
            f"stride {sites.stride[0]:g} in y and {sites.stride[1]:g} in x."
        )
    space = network.space
    cell = tuple(size * step for size, step in zip(space.voxel_size, stride[::-1], strict=True))
    fields = {"grid": sites.grid, "origin": space.point_cloud_range[:3], "cell": cell}
    return fields, [sites.coords, sites.count, sites.occupancy, sites.ranks]


class SiteCenters(OnSites):
    """Outputs x, y and z of the middle of each site's cell."""

    type: ClassVar[str] = "site_centers"

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        self.check_inputs(inputs)
        return {"points": Spec((inputs[0].shape[0], 3), "float32")}

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        origin, cell = np.array([self.origin, self.cell], np.float32)
        return [(inputs[0][:, :0:-1].astype(np.float32) + 0.5) * cell + origin]

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        from pointdet.plugins.neighbour_pool import kernels

        coords, count = inputs[:2]
        gpu.launch(
            kernels.site_centers,
            gpu.target.programs(coords.shape[0], BLOCK),
            coords=coords,
            count=count,
            capacity=coords.shape[0],
            output=outputs[0],
            **self.geometry,
            BLOCK=BLOCK,
        )


class VoxelOrder(OnSites):
    """Lists sites in the order of their first points, as spconv's voxel generator does.

    The output has an entry for each point: its site's row if it is the first point there, or -1.
    """

    type: ClassVar[str] = "voxel_order"

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        points, count = self.check_inputs(inputs, "points", "their count")
        rows = points_of(points)
        expect_count(count, of=points)
        return {"rows": Spec((rows,), "int32", Index(axes_of(inputs[0])))}

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        places = self.in_cells(inputs[4])[:, ::-1]
        members = np.flatnonzero(((places >= 0) & (places < self.grid)).all(1))
        keys = np.ravel_multi_index(tuple(places[members].astype(np.int32).T), self.grid)
        keys, firsts = np.unique(keys, return_index=True)
        rows = np.full(len(places), -1, np.int32)
        rows[members[firsts]] = find_rows(inputs[2], inputs[3], keys)
        return [rows]

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        from pointdet.plugins.neighbour_pool import kernels

        coords, _, occupancy, ranks, points, count = inputs
        programs = gpu.target.programs(points.shape[0], BLOCK)
        shared: dict[str, Any] = {
            "count": count,
            "capacity": points.shape[0],
            "firsts": gpu.zeroed(gpu.scratch(coords.shape[:1], "int32")),
            "rows": outputs[0],
            "BLOCK": BLOCK,
        }
        gpu.launch(
            kernels.claim_sites,
            programs,
            points=points,
            occupancy=occupancy,
            ranks=ranks,
            max_sites=coords.shape[0],
            GRID=self.grid,
            COLUMNS=points.sizes[1],
            **self.geometry,
            **shared,
        )
        gpu.launch(kernels.keep_firsts, programs, **shared)


def _within_limit(reach: tuple[int, int, int]) -> tuple[int, int, int]:
    if max(reach) > MAX_REACH:
        raise ValueError(f"it is {list(reach)}; the limit is {MAX_REACH} cells")
    return reach


Reach = Annotated[Margin3, AfterValidator(_within_limit)]


class VoxelQuery(Ball, OnSites):
    """Lists each centre's first sites, by z, then y, then x, in a table that is padded with -1.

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

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        from pointdet.plugins.neighbour_pool import kernels

        occupancy, ranks, centers, count = inputs[2:]
        gpu.launch(
            kernels.voxel_query,
            gpu.target.programs(centers.shape[0], CENTERS, each=32),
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
            BLOCK=CENTERS,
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
    """Finds each centre's sites. In a line of cells along x, those within reach form one run."""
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
