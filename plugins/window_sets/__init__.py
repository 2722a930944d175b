"""DSVT's partition of sparse features: into shifted windows, and each window into sets."""

from collections.abc import Sequence
from math import prod
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from pointdet.errors import ConfigError
from pointdet.graph import Arrays, Buffer, Buffers, Gpu, Layer, LayerType, Network, Spec, Weights
from pointdet.graph.kinds import Index
from pointdet.graph.layer import Extent3, Margin3, expect_inputs, expect_spec
from pointdet.graph.tensors import Rows, ceil_div, power_of_two
from pointdet.graph.wiring import axes_of, expect_sites, sites_of
from pointdet.layers.primitives.site_index import index_spec
from pointdet.plugins.sparse_conv import MAX_SITES

MAX_WINDOW_CELLS = 1 << 16
BLOCK = 256
MAX_SET_SIZE = 128
MAX_WINDOWS = 1 << 16

SetSize = Annotated[int, Field(ge=1, le=MAX_SET_SIZE)]


class Windowed(Layer):
    """The base of layers on shifted windows. Cell c lies in the window `(c + shift) // window`."""

    window: Extent3
    shift: Margin3 = (0, 0, 0)

    def check_coords(self, coords: Spec) -> None:
        expect_spec(coords, Spec((coords.rows or 0, 4), "int32"), "the coords")
        expect_sites(coords, coords=coords)
        if prod(self.window) > MAX_WINDOW_CELLS:
            raise ConfigError(
                f"the window is {self.window}; it may have {MAX_WINDOW_CELLS:,} cells."
            )

    def locate(self, coords: NDArray) -> tuple[NDArray, NDArray]:
        """Returns each site's window and its place in that, both (3, rows) in z, y, x."""
        windows, places = np.divmod(coords[:, 1:] + self.shift, self.window)
        return windows.T, places.T

    def for_each_row(self, gpu: Gpu, kernel: Any, coords: Buffer, **named: Any) -> None:
        gpu.launch(
            kernel,
            ceil_div(coords.shape[0], BLOCK),
            coords=coords,
            count=coords.count,
            capacity=coords.shape[0],
            WINDOW=self.window,
            SHIFT=self.shift,
            BLOCK=BLOCK,
            **named,
        )


class WindowPlaces(Windowed):
    """Finds each site's cell within its window. The input is the coords."""

    type: ClassVar[str] = "window_places"

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        expect_inputs(inputs, "coords")
        self.check_coords(inputs[0])
        return {"places": Spec(inputs[0].shape[:1], "int32", Index(self.window))}

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        places = np.ravel_multi_index(tuple(self.locate(inputs[0])[1]), self.window)
        return [np.asarray(places, np.int32)]

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        from pointdet.plugins.window_sets import kernels

        self.for_each_row(gpu, kernels.window_places, inputs[0], places=outputs[0])


class WindowSets(LayerType):
    """Cuts the rows in each window of sparse features into sets of up to `size`, for `attention`.

    The cuts run along the `axis` x or y. Cell c lies in the window `(c + shift) // window`.
    """

    type: ClassVar[str] = "window_sets"

    window: Extent3  # z, y, x cells
    shift: Margin3 = (0, 0, 0)  # cell c lies in the window `(c + shift) // window`
    size: SetSize  # the most rows in a set
    axis: Literal["x", "y"]  # a window's rows are sorted along this axis before they are cut

    def add_to(self, network: Network, name: str, inputs: list[str], prefix: str) -> list[str]:
        expect_inputs(inputs, "sparse features")
        sites = sites_of(*network.specs(inputs))
        layer = ListSets.checked({"grid": sites.grid, **self.model_dump()}, self.type)
        return network.add_once(name, layer, [sites.coords, sites.occupancy, sites.ranks])


class ListSets(Windowed):
    """Sorts each window's rows by `axis`, the other ground axis and z, and cuts them into sets.

    A window with N rows has n = ceil(N / size) sets, and set j begins at its row floor(j * N / n).
    That is equation 3 of the DSVT paper, less the repeats that pad a set and are masked there.
    `sets` holds each one's start and stop in `order`.
    """

    type: ClassVar[str] = "list_sets"

    grid: Extent3
    size: SetSize
    axis: Literal["x", "y"]

    @property
    def windows(self) -> tuple[int, ...]:
        """The number of windows along z, y and x."""
        return tuple(-(-(self.grid[a] + self.shift[a]) // self.window[a]) for a in range(3))

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        expect_inputs(inputs, "coords", "occupancy", "ranks")
        coords, occupancy, ranks = inputs
        self.check_coords(coords)
        expect_sites(coords, self.grid, occupancy=occupancy, ranks=ranks)
        if not occupancy == ranks == index_spec(self.grid):
            raise ConfigError(f"the occupancy and ranks are not those of the grid {self.grid}.")
        if (windows := prod(self.windows)) > MAX_WINDOWS:
            raise ConfigError(
                f"the window {self.window} cuts the grid {self.grid} into {windows:,}; the limit "
                f"is {MAX_WINDOWS:,}. Use a larger window."
            )
        # Only a window's last set adds to rows / size, so this fills no sooner than the rows do.
        rows = coords.sizes[0]
        sets = Rows("count", min(windows + rows // self.size, rows), MAX_SITES)
        into_rows = Index(axes_of(coords))
        return {
            "order": Spec(coords.shape[:1], "int32", into_rows),
            "sets": Spec((sets, 2), "int32", into_rows),
            "count": Spec((), "int32"),
        }

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        windows, (z, y, x) = self.locate(inputs[0])
        window = np.ravel_multi_index(tuple(windows), self.windows)
        order = np.lexsort((z, y, x, window) if self.axis == "x" else (z, x, y, window))
        _, firsts, members = np.unique(window[order], return_index=True, return_counts=True)
        counts = -(-members // self.size)
        # From here on, there is one entry for each set.
        number = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
        firsts, members, counts = (np.repeat(each, counts) for each in (firsts, members, counts))
        bounds = firsts + (number + np.array([[0], [1]])) * members // counts
        sets = np.ascontiguousarray(bounds.T, np.int32)
        return [order.astype(np.int32), sets, np.array(len(sets), np.int32)]

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        from pointdet.plugins.window_sets import kernels

        (coords, occupancy, ranks), (order, sets, count) = inputs, outputs
        members = gpu.zeroed(gpu.scratch([prod(self.windows)], "int32"))
        self.for_each_row(gpu, kernels.count_members, coords, members=members, WINDOWS=self.windows)
        gpu.launch(
            kernels.list_sets,
            prod(self.windows),
            members=members.read_only,
            occupancy=occupancy,
            ranks=ranks,
            order=order,
            capacity=order.shape[0],
            sets=sets,
            set_capacity=sets.shape[0],
            set_count=count,
            GRID=self.grid,
            WINDOW=self.window,
            SHIFT=self.shift,
            WINDOWS=self.windows,
            SIZE=self.size,
            BY_X=self.axis == "x",
            BLOCK=min(max(power_of_two(prod(self.window)), 512), 1024),
        )


LAYERS = (ListSets, WindowPlaces, WindowSets)
