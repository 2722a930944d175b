"""Adds up sparse features of several strides on one flat grid, as VoxelNeXt does before its heads.

A site (z, y, x) of an input whose stride is s times the first input's lands on (y * s, x * s).
"""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from pointdet.errors import ConfigError
from pointdet.graph import Arrays, Buffers, Gpu, Layer, LayerType, Network, Spec, Weights
from pointdet.graph.layer import Extent2, Extent3, expect_inputs, expect_spec
from pointdet.graph.tensors import ceil_div, power_of_two
from pointdet.graph.wiring import expect_coords, expect_sites, sites_of
from pointdet.layers.primitives.site_index import find_rows, index_keys, index_spec, launch_ranking
from pointdet.plugins.sparse_conv import SiteCapacity, site_specs

MAX_INPUTS = 16
BLOCK = 128
ROWS = 16


class MergeSites(LayerType):
    """Sums sparse features of one width over height, on the first input's grid made flat.

    The first input has the finest grid. A site of a grid s times as coarse lands on (s y, s x).
    """

    type: ClassVar[str] = "merge_sites"

    max_sites: SiteCapacity | None = None  # the starting capacity; by default, the first input's

    def add_to(self, network: Network, name: str, inputs: list[str], prefix: str) -> list[str]:
        specs = network.specs(inputs)
        if not (sources := [sites_of(spec) for spec in specs]):
            raise ConfigError("it has no inputs; expected sparse features.")
        scales = np.divide([source.stride for source in sources], sources[0].stride)
        if (scales % 1).any():
            raise ConfigError(
                f"its inputs have the strides {[source.stride for source in sources]}; expected "
                "multiples of the first one's. Put the finest grid first."
            )
        layout = {"grids": [source.grid for source in sources], "scales": scales.tolist()}
        union = SiteUnion(max_sites=self.max_sites or specs[0].sizes[0], **layout)
        places = [tensor for source in sources for tensor in (source.coords, source.count)]
        coords, count, *_ = network.add(f"{name}.sites", union, places)
        indexed = [
            tensor
            for features, source in zip(inputs, sources, strict=True)
            for tensor in (features, source.occupancy, source.ranks)
        ]
        return network.add(name, SumColumns(**layout), [coords, count, *indexed])


class Pyramid(Layer):
    grids: Annotated[tuple[Extent3, ...], Field(min_length=1, max_length=MAX_INPUTS)]  # z, y, x
    scales: tuple[Extent2, ...]  # output cells from one cell of each grid to the next: y, x

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if len(self.scales) != len(self.grids):
            raise ValueError(f"it has {len(self.scales)} scales; expected one for each grid")
        return self

    @property
    def output_grid(self) -> tuple[int, int, int]:
        return 1, *self.grids[0][1:]

    @property
    def downsampling(self) -> tuple[float, float]:
        y, x = np.max(self.scales, 0).tolist()
        return 1 / y, 1 / x  # of the coarsest input


class SiteUnion(Pyramid):
    """Finds the cells that any input's sites land on.

    Inputs: each one's coords and count.
    """

    type: ClassVar[str] = "site_union"
    capacity_field = "max_sites"

    max_sites: SiteCapacity

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        expect_inputs(inputs, *["coords", "count"] * len(self.grids))
        for coords, count, grid in zip(inputs[::2], inputs[1::2], self.grids, strict=True):
            expect_coords(coords, count, grid)
        return site_specs(self.output_grid, self.max_sites)

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        parts = zip(inputs[::2], inputs[1::2], self.scales, strict=True)
        cells = np.vstack([coords[: int(count), 2:] * scale for coords, count, scale in parts])
        y, x = cells[(cells < self.output_grid[1:]).all(1)].T
        return index_keys(y * self.output_grid[2] + x, self.output_grid)

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        from pointdet.plugins.merge_sites import kernels

        coords, count, occupancy, ranks = outputs
        land_sites = partial(
            gpu.launch,
            kernels.land_sites,
            gpu.target.programs(inputs[0].shape[0], BLOCK),
            coords=tuple(inputs[::2]),
            counts=tuple(inputs[1::2]),
            capacities=tuple(source.shape[0] for source in inputs[::2]),
            output_capacity=coords.shape[0],
            SAMPLE=gpu.sample,
            GRID=self.output_grid,
            SCALES=self.scales,
            BLOCK=BLOCK,
        )
        land_sites(occupancy=gpu.zeroed(occupancy), ranks=None, output_coords=None)
        launch_ranking(gpu, occupancy, ranks, count)
        land_sites(occupancy=occupancy.read_only, ranks=ranks.read_only, output_coords=coords)


class SumColumns(Pyramid):
    """Sums the rows that land on each site of a `site_union`, by input and then by z.

    Inputs: the union's coords and count, then each input's features, occupancy and ranks.
    """

    type: ClassVar[str] = "sum_columns"

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        names = ["features", "occupancy", "ranks"] * len(self.grids)
        expect_inputs(inputs, "coords", "count", *names)
        coords, count, *indexed = inputs
        expect_coords(coords, count, self.output_grid)
        sources = indexed[::3]
        widths = {spec.shape[1:] for spec in sources}
        if len(widths) > 1 or any(len(s.shape) != 2 or s.dtype == "int32" for s in sources):
            raise ConfigError(
                f"its inputs have the shapes {', '.join(map(str, sources))}; expected sparse "
                "features of one width."
            )
        for grid, features, occupancy, ranks in zip(
            self.grids, sources, indexed[1::3], indexed[2::3], strict=True
        ):
            expect_sites(features, grid, occupancy=occupancy, ranks=ranks)
            expect_spec(occupancy, index_spec(grid), "the occupancy")
            expect_spec(ranks, index_spec(grid), "the ranks")
        wide = all(spec.dtype == "float32" for spec in sources)
        return {"rows": Spec((coords.shape[0], *widths.pop()), "float32" if wide else "float")}

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        cells = inputs[0][: int(inputs[1]), 2:]
        total = np.zeros((len(cells), inputs[2].shape[1]), np.float32)
        for part, (grid, scale) in enumerate(zip(self.grids, self.scales, strict=True)):
            features, occupancy, ranks = inputs[2 + 3 * part :][:3]
            own, rest = np.divmod(cells, scale)
            lands = np.flatnonzero(((rest == 0) & (own < grid[1:])).all(1))
            y, x = own[lands].T
            for z in range(grid[0]):
                rows = find_rows(occupancy, ranks, (z * grid[1] + y) * grid[2] + x)
                total[lands[rows >= 0]] += features[rows[rows >= 0]]
        return [total]

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        from pointdet.plugins.merge_sites import kernels

        (output,), sources = outputs, tuple(inputs[2::3])
        capacity, channels = output.shape[0], output.sizes[1]
        columns = min(power_of_two(channels), 128)
        gpu.launch(
            kernels.sum_columns,
            (ceil_div(capacity, ROWS), ceil_div(channels, columns)),
            coords=inputs[0],
            count=inputs[1],
            capacity=capacity,
            sources=sources,
            capacities=tuple(source.shape[0] for source in sources),
            occupancies=tuple(inputs[3::3]),
            ranks=tuple(inputs[4::3]),
            output=output,
            flag=gpu.overflow_flag() if output.dtype == "float16" else None,
            GRIDS=self.grids,
            SCALES=self.scales,
            CHANNELS=channels,
            ROWS=ROWS,
            COLUMNS=columns,
        )


LAYERS = (MergeSites, SiteUnion, SumColumns)
