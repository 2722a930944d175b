"""Sparse sites as points: where they are in metres, and in which order the cloud reached them."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from pointdet.errors import ConfigError
from pointdet.graph import Arrays, Buffer, Gpu, Index, Layer, Network, Sites, Spec, Weights
from pointdet.graph.layer import Extent3, expect_inputs, expect_spec
from pointdet.graph.wiring import axes_of, expect_coords, expect_count, sites_of
from pointdet.layers.primitives.site_index import find_rows, index_spec
from pointdet.plugins.point_sampling.points import points_of
from pointdet.plugins.voxel_generator.grid import Metres, Step

BLOCK = 256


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

    def gpu(
        self, gpu: Gpu, inputs: Sequence[Buffer], outputs: Sequence[Buffer], weights: Weights
    ) -> None:
        from pointdet.plugins.neighbour_pool import site_kernels

        coords, count = inputs[:2]
        gpu.launch(
            site_kernels.site_centers,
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

    def gpu(
        self, gpu: Gpu, inputs: Sequence[Buffer], outputs: Sequence[Buffer], weights: Weights
    ) -> None:
        from pointdet.plugins.neighbour_pool import site_kernels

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
            site_kernels.claim_sites,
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
        gpu.launch(site_kernels.keep_firsts, programs, **shared)
