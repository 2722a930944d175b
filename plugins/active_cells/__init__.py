"""Dense maps stored as rows, so that cells far from any point need no work.

A map is a (rows, channels) tensor and `cell_rows`, which gives each cell's row (-1 for zeros).
Cells that no point can influence share the first few rows, the background: one for each distinct
way of lying near the map's edge. Those rows are computed like any other, so results are exact.
After a transposed convolution one stored row holds `scale` cells side by side.

The lowering pass makes these layers; YAML files do not name them.
"""

from collections.abc import Sequence
from math import prod
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from pointdet.graph import Arrays, Buffer, Gpu, Layer, Rows, Spec, Weights, ceil_div, power_of_two
from pointdet.layers.window import Pair, Window

PATCH = 16
CELLS = 64


def rows_at(cell_rows: NDArray, scale: Pair, size: Pair, ys: NDArray, xs: NDArray) -> NDArray:
    """The rows of cells (ys, xs) in a map of `size`; -1 outside it."""
    inside = (ys >= 0) & (ys < size[0]) & (xs >= 0) & (xs < size[1])
    ys, xs = np.clip(ys, 0, size[0] - 1), np.clip(xs, 0, size[1] - 1)
    rows = cell_rows[ys // scale[0], xs // scale[1]]
    if scale != (1, 1):
        rows = (rows * scale[0] + ys % scale[0]) * scale[1] + xs % scale[1]
    return np.where(inside, rows, -1).astype(np.int32, copy=False)


class OverMaps(Layer):
    """A window over one or more maps of `size`, whose `cell_rows` are the last inputs."""

    window: Window
    size: Pair
    scales: tuple[Pair, ...]

    def table(self, maps: Arrays, ys: NDArray, xs: NDArray) -> NDArray[np.int32]:
        return np.stack(
            [
                rows_at(cell_rows, scale, self.size, *position)
                for cell_rows, scale in zip(maps, self.scales, strict=True)
                for position in self.window.positions(ys, xs)
            ]
        )

    @property
    def geometry(self) -> dict[str, Any]:
        return {"WINDOW": self.window.constants, "SIZE": self.size, "SCALES": self.scales}


class ActiveWindow(OverMaps):
    """The output cells that see an active input cell, and their neighbour table.

    The weights `cell_rows` and `table` hold the same for an empty frame. The order of the active
    rows may differ from run to run; no value depends on it.
    """

    type: ClassVar[str] = "active_window"

    first_active: tuple[int, ...]  # for each input map
    background: int  # rows of the output

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        rows = Rows("count", self.background + prod(self.window.size))
        return {
            "cell_rows": Spec(self.window.size, "int32"),
            "table": Spec((len(inputs) * self.window.taps, rows), "int32"),
            "count": Spec((), "int32"),
        }

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        table = self.table(inputs, *np.indices(self.window.size, np.int32, sparse=True))
        active = (table >= np.repeat(self.first_active, self.window.taps)[:, None, None]).any(0)
        table = np.concatenate([weights["table"], table[:, active]], 1)
        cell_rows = weights["cell_rows"].copy()
        cell_rows[active] = np.arange(self.background, table.shape[1])
        return [cell_rows, table, np.array(table.shape[1], np.int32)]

    def gpu(
        self, gpu: Gpu, inputs: Sequence[Buffer], outputs: Sequence[Buffer], weights: Weights
    ) -> None:
        from pointdet.plugins.active_cells import kernels

        cell_rows, table, count = outputs
        gpu.launch(
            kernels.active_window,
            [ceil_div(size, PATCH) for size in self.window.size[::-1]],
            tuple(inputs),
            gpu.constant(weights["cell_rows"]),
            gpu.constant(weights["table"]),
            self.background,
            gpu.zeroed(gpu.scratch([], "int32")),
            cell_rows,
            table,
            gpu.zeroed(count),
            table.shape[1],
            FIRST_ACTIVE=self.first_active,
            PATCH=PATCH,
            warps=8,
            **self.geometry,
        )


class ListWindow(OverMaps):
    """The neighbour table of listed cells. Inputs: the cells, their count, the maps' `cell_rows`.

    With no maps, it lists the cells under each window instead, and the table points into that
    list. A cell is `y * width + x`, or -1.
    """

    type: ClassVar[str] = "list_window"

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        listed, taps = inputs[0].shape[0], self.window.taps
        outputs = {"table": Spec((max(len(self.scales), 1) * taps, listed), "int32")}
        if not self.scales:
            outputs["cells"] = Spec((Rows("count", inputs[0].sizes[0] * taps),), "int32")
            outputs["count"] = Spec((), "int32")
        return outputs

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        listed = inputs[0][: int(inputs[1])]
        ys, xs = np.divmod(listed, self.window.size[1])
        if self.scales:
            return [np.where(listed >= 0, self.table(inputs[2:], ys, xs), -1)]
        identity = np.arange(prod(self.size)).reshape(self.size)
        under = [rows_at(identity, (1, 1), self.size, *at) for at in self.window.positions(ys, xs)]
        cells = np.where(listed >= 0, np.stack(under), -1).T
        table = np.where(cells >= 0, np.arange(cells.size, dtype=np.int32).reshape(cells.shape), -1)
        return [table.T, cells.ravel(), np.array(cells.size, np.int32)]

    def gpu(
        self, gpu: Gpu, inputs: Sequence[Buffer], outputs: Sequence[Buffer], weights: Weights
    ) -> None:
        from pointdet.plugins.active_cells import kernels

        listed, count, *maps = inputs
        gpu.launch(
            kernels.list_window,
            ceil_div(listed.shape[0], 128),
            listed,
            count,
            listed.shape[0],
            tuple(maps) or None,
            *[*outputs, None, None][:3],
            BLOCK=128,
            **self.geometry,
        )


class GatherRows(Layer):
    """`source[table[tap]]`, or zeros for -1. Inputs: the source, the count, the table."""

    type: ClassVar[str] = "gather_rows"

    width: int
    tap: int = 0

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        return {"rows": Spec((inputs[2].shape[1], self.width), inputs[0].dtype)}

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        return [_take(inputs[0], self.width, inputs[2][self.tap])]

    def gpu(
        self, gpu: Gpu, inputs: Sequence[Buffer], outputs: Sequence[Buffer], weights: Weights
    ) -> None:
        from pointdet.plugins.active_cells import kernels

        capacity, columns = outputs[0].shape[0], min(power_of_two(self.width), 64)
        gpu.launch(
            kernels.gather_rows,
            (ceil_div(capacity, CELLS), ceil_div(self.width, columns)),
            *inputs,
            capacity,
            outputs[0],
            TAP=self.tap,
            WIDTH=self.width,
            ROWS=CELLS,
            COLUMNS=columns,
        )


def _take(source: NDArray, width: int, rows: NDArray) -> NDArray:
    values = np.zeros((*rows.shape, width), np.float32)
    values[rows >= 0] = source.reshape(-1, width)[rows[rows >= 0]]
    return values


class MapToRows(Layer):
    """Every cell as a row, in order."""

    type: ClassVar[str] = "map_to_rows"

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        channels, height, width = inputs[0].sizes
        rows = Spec((Rows("count", height * width), channels), inputs[0].dtype)
        return {
            "rows": rows,
            "cell_rows": Spec((height, width), "int32"),
            "count": Spec((), "int32"),
        }

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        rows = np.ascontiguousarray(inputs[0].reshape(len(inputs[0]), -1).T)
        cell_rows = np.arange(len(rows), dtype=np.int32).reshape(inputs[0].shape[1:])
        return [rows, cell_rows, np.array(len(rows), np.int32)]

    def gpu(
        self, gpu: Gpu, inputs: Sequence[Buffer], outputs: Sequence[Buffer], weights: Weights
    ) -> None:
        from pointdet.plugins.active_cells import kernels

        cells, width = outputs[0].sizes
        columns = min(power_of_two(width), 64)
        gpu.launch(
            kernels.map_to_rows,
            (ceil_div(cells, CELLS), ceil_div(width, columns)),
            inputs[0],
            *outputs,
            CELLS=cells,
            WIDTH=width,
            ROWS=CELLS,
            COLUMNS=columns,
        )


class RowsToMap(Layer):
    """The plain map. Inputs: each part's rows, then each part's `cell_rows`."""

    type: ClassVar[str] = "rows_to_map"

    size: Pair
    scales: tuple[Pair, ...]
    channels: tuple[tuple[int, int, int], ...]  # each part's, as start, stop, step

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        channels = sum(len(range(*part)) for part in self.channels)
        wide = all(spec.dtype == "float32" for spec in inputs[: len(self.scales)])
        return {"map": Spec((channels, *self.size), "float32" if wide else "float")}

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        parts = [range(*part) for part in self.channels]
        dense = np.empty((sum(map(len, parts)), *self.size), np.float32)
        cells = np.indices(self.size, sparse=True)
        for index, channels in enumerate(parts):
            rows = rows_at(inputs[len(parts) + index], self.scales[index], self.size, *cells)
            dense[channels] = _take(inputs[index], len(channels), rows).transpose(2, 0, 1)
        return [dense]

    def gpu(
        self, gpu: Gpu, inputs: Sequence[Buffer], outputs: Sequence[Buffer], weights: Weights
    ) -> None:
        for index, (scale, channels) in enumerate(zip(self.scales, self.channels, strict=True)):
            cell_rows = inputs[len(self.scales) + index]
            launch_rows_to_map(gpu, inputs[index], cell_rows, scale, outputs[0], range(*channels))


def launch_rows_to_map(
    gpu: Gpu, rows: Buffer, cell_rows: Buffer, scale: Pair, output: Buffer, channels: range
) -> None:
    from pointdet.plugins.active_cells import kernels

    size, columns = output.sizes[1:], min(power_of_two(len(channels)), 64)
    narrows = rows.dtype == "float32" and output.dtype == "float16"
    gpu.launch(
        kernels.rows_to_map,
        (ceil_div(prod(size), CELLS), ceil_div(len(channels), columns)),
        rows,
        cell_rows,
        output,
        channels.start,
        gpu.overflow_flag() if narrows else None,
        STEP=channels.step,
        WIDTH=len(channels),
        SIZE=size,
        SCALE=scale,
        ROWS=CELLS,
        COLUMNS=columns,
    )
