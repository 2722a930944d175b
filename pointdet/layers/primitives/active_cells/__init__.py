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

from pointdet.graph import Arrays, Buffer, Buffers, Gpu, Index, Layer, Spec, Weights
from pointdet.graph.tensors import Rows, ceil_div, power_of_two
from pointdet.host import compiled
from pointdet.host.compiled import language as cl
from pointdet.host.compiled.language import Array, Span, Value, Variable
from pointdet.layers.window import Pair, Window

PATCH = 8, 16
CELLS = 64


def row_at(cell_rows: Any, scale: Pair, y: Any, x: Any) -> Any:
    """Returns the row of a map's cell, or a negative number, in NumPy or in a CPU kernel."""
    row = cell_rows[y // scale[0], x // scale[1]]
    return (row * scale[0] + y % scale[0]) * scale[1] + x % scale[1]


class OverMaps(Layer):
    """The base of layers that slide a window over maps of `size`, whose `cell_rows` come last."""

    window: Window
    size: Pair
    scales: tuple[Pair, ...]

    def table(self, maps: Arrays, ys: NDArray, xs: NDArray) -> NDArray[np.int32]:
        """Returns the table of the output cells (ys, xs) in NumPy, while a model is built."""
        taps = []
        for cell_rows, scale in zip(maps, self.scales, strict=True):
            for y, x in self.window.positions(ys, xs):
                inside = (y >= 0) & (y < self.size[0]) & (x >= 0) & (x < self.size[1])
                taps.append(np.where(inside, row_at(cell_rows, scale, y * inside, x * inside), -1))
        return np.stack(taps, dtype=np.int32)

    def fill_table(
        self, maps: Arrays, cells: NDArray, table: NDArray, numbering: tuple | None = None
    ) -> None:
        """Writes the table of a frame's listed `cells`, each `y * width + x` or -1."""
        arguments = tuple(maps), cells, self.size, self.window.size[1], self.window.padding
        compiled.launch(_fill_table, len(cells), 256, *arguments, table, numbering, **self._steps)

    @property
    def _steps(self) -> dict[str, Any]:
        window = self.window
        return {
            "KERNEL": window.kernel,
            "STRIDE": window.stride,
            "DILATION": window.dilation,
            "SCALES": self.scales or ((1, 1),),
        }

    @property
    def geometry(self) -> dict[str, Any]:
        return {"WINDOW": self.window.constants, "SIZE": self.size, "SCALES": self.scales}


class ActiveWindow(OverMaps):
    """Finds the output cells that see an active input cell, and builds their neighbour table.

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
            "table": Spec((len(inputs) * self.window.taps, rows), "int32", Index(())),
            "count": Spec((), "int32"),
        }

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        window, known = self.window, self.background
        active, cell_rows = np.zeros(window.size, bool), compiled.empty(window.size, np.int32)
        maps = tuple(inputs), self.first_active, self.size, window.padding
        outputs = weights["cell_rows"], cell_rows, active
        compiled.launch(_mark_active, len(active), 4, *maps, *outputs, **self._steps)
        cells = np.flatnonzero(active)
        table = compiled.empty((len(weights["table"]), known + len(cells)), np.int32)
        table[:, :known] = weights["table"]
        self.fill_table(inputs, cells, table[:, known:], (cell_rows.reshape(-1), known))
        return [cell_rows, table, np.array(table.shape[1], np.int32)]

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        from pointdet.layers.primitives.active_cells import kernels

        cell_rows, table, count = outputs
        gpu.launch(
            kernels.active_window,
            [ceil_div(self.window.size[axis], PATCH[axis]) for axis in (1, 0)],
            maps=tuple(inputs),
            background_rows=gpu.constant(weights["cell_rows"]),
            background_table=gpu.constant(weights["table"]),
            background=self.background,
            taken=gpu.zeroed(gpu.scratch([], "int32")),
            cell_rows=cell_rows,
            table=table,
            count=gpu.zeroed(count),
            capacity=table.shape[1],
            FIRST_ACTIVE=self.first_active,
            PATCH=PATCH,
            **self.geometry,
        )


class ListWindow(OverMaps):
    """Builds the neighbour table of listed cells. A cell is `y * width + x`, or -1.

    Inputs: the cells, their count, and each map's `cell_rows`. With no maps, it also lists the
    cells under each window, and the table points into that list.
    """

    type: ClassVar[str] = "list_window"

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        listed, taps = inputs[0].shape[0], self.window.taps
        outputs = {"table": Spec((max(len(self.scales), 1) * taps, listed), "int32", Index(()))}
        if not self.scales:
            outputs["cells"] = Spec((Rows("count", inputs[0].sizes[0] * taps),), "int32")
            outputs["count"] = Spec((), "int32")
        return outputs

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        listed = inputs[0][: int(inputs[1])]
        maps = inputs[2:] or [np.arange(prod(self.size), dtype=np.int32).reshape(self.size)]
        table = np.empty((len(maps) * self.window.taps, len(listed)), np.int32)
        self.fill_table(maps, listed, table)
        if self.scales:
            return [table]
        cells = table.T.ravel()
        places = np.where(cells >= 0, np.arange(len(cells), dtype=np.int32), -1)
        return [places.reshape(table.T.shape).T, cells, np.array(len(cells), np.int32)]

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        from pointdet.layers.primitives.active_cells import kernels

        listed, count, *maps = inputs
        table, cells, cell_count = (outputs[0], None, None) if maps else outputs
        gpu.launch(
            kernels.list_window,
            ceil_div(listed.shape[0], 128),
            listed=listed,
            count=count,
            capacity=listed.shape[0],
            maps=tuple(maps) or None,
            table=table,
            cells=cells,
            cell_count=cell_count,
            BLOCK=128,
            **self.geometry,
        )


def _mark_active(
    span: Span,
    maps: tuple[Array, ...],
    first_active: tuple[Value, ...],
    size: tuple,
    padding: tuple,
    background: Array,
    cell_rows: Array,
    active: Array,
    KERNEL: Pair,
    STRIDE: Pair,
    DILATION: Pair,
    SCALES: tuple[Pair, ...],
) -> None:
    """Marks the cells of some output lines that see an active cell, and copies their background."""
    width = active.shape[1]
    for y in span:
        line, rows, known = active[y], cell_rows[y], background[y]
        for x in cl.loop(width):
            rows[x] = known[x]
        for source, first, scale in zip(maps, first_active, SCALES, strict=True):
            least = (first // prod(scale)).to(cl.INT32)  # which halves the vectors to compare
            for tap in cl.loop(prod(KERNEL)):
                seen_y = y * STRIDE[0] - padding[0] + tap // KERNEL[1] * DILATION[0]
                shift = tap % KERNEL[1] * DILATION[1] - padding[1]
                # These are the outputs whose tap falls inside the map.
                start = cl.maximum(STRIDE[1] - 1 - shift, 0) // STRIDE[1]
                stop = cl.maximum(size[1] - shift + STRIDE[1] - 1, 0) // STRIDE[1]
                with cl.when(seen_y.is_index_of(size[0])):
                    seen = source[seen_y // scale[0]]
                    for x in cl.loop(start, cl.minimum(stop, width)):
                        line[x] |= seen[(x * STRIDE[1] + shift) // scale[1]] >= least


def _fill_table(
    span: Span,
    maps: tuple[Array, ...],
    cells: Array,
    size: tuple,
    width: Value,  # of the output
    padding: tuple,
    table: Array,
    numbering: tuple | None,  # a flat map, in which to number the cells, and the first number
    KERNEL: Pair,
    STRIDE: Pair,
    DILATION: Pair,
    SCALES: tuple[Pair, ...],
) -> None:
    for index in span:
        listed, cell = cells[index] >= 0, cl.maximum(cells[index], 0)
        if numbering is not None:
            numbering[0][cell] = numbering[1] + index
        top, left = cell // width * STRIDE[0] - padding[0], cell % width * STRIDE[1] - padding[1]
        for part, (source, scale) in enumerate(zip(maps, SCALES, strict=True)):
            for tap, (down, across) in enumerate(np.ndindex(KERNEL), part * prod(KERNEL)):
                y, x = top + down * DILATION[0], left + across * DILATION[1]
                row = Variable(-1)
                with cl.when(listed & y.is_index_of(size[0]) & x.is_index_of(size[1])):
                    row.set(cl.maximum(row_at(source, scale, y, x), -1))
                table[tap, index] = row


class GatherRows(Layer):
    """Copies the rows that one tap of a neighbour table lists. An entry of -1 gives zeros.

    Inputs: the source, the count and the table.
    """

    type: ClassVar[str] = "gather_rows"

    width: int
    tap: int = 0

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        return {"rows": Spec((inputs[2].shape[1], self.width), inputs[0].dtype)}

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        source, rows = inputs[0].reshape(-1, self.width), inputs[2][self.tap]
        output = compiled.empty((len(rows), self.width))
        compiled.launch(_gather_rows, len(rows), 256, source, rows, output)
        return [output]

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        from pointdet.layers.primitives.active_cells import kernels

        source, count, table = inputs
        capacity, columns = outputs[0].shape[0], min(power_of_two(self.width), 64)
        gpu.launch(
            kernels.gather_rows,
            (ceil_div(capacity, CELLS), ceil_div(self.width, columns)),
            source=source,
            count=count,
            table=table,
            capacity=capacity,
            output=outputs[0],
            TAP=self.tap,
            WIDTH=self.width,
            ROWS=CELLS,
            COLUMNS=columns,
        )


def _gather_rows(span: Span, source: Array, rows: Array, output: Array) -> None:
    for index in span:
        row = rows[index]
        for channel in cl.loop(output.shape[1]):
            output[index, channel] = 0
        with cl.when(row >= 0):
            for channel in cl.loop(output.shape[1]):
                output[index, channel] = source[row, channel]


class MapToRows(Layer):
    """Turns a dense map into one row for each cell, x fastest."""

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

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        from pointdet.layers.primitives.active_cells import kernels

        rows, cell_rows, count = outputs
        cells, width = rows.sizes
        columns = min(power_of_two(width), 64)
        gpu.launch(
            kernels.map_to_rows,
            (ceil_div(cells, CELLS), ceil_div(width, columns)),
            source=inputs[0],
            rows=rows,
            cell_rows=cell_rows,
            count=count,
            CELLS=cells,
            WIDTH=width,
            ROWS=CELLS,
            COLUMNS=columns,
        )


class RowsToMap(Layer):
    """Joins maps that are stored as rows into one dense map.

    Inputs: each part's rows, then each part's `cell_rows`.
    """

    type: ClassVar[str] = "rows_to_map"

    size: Pair
    scales: tuple[Pair, ...]
    channels: tuple[tuple[int, int, int], ...]  # each part's, as start, stop, step

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        channels = sum(len(range(*part)) for part in self.channels)
        fp32 = all(spec.dtype == "float32" for spec in inputs[: len(self.scales)])
        return {"map": Spec((channels, *self.size), "float32" if fp32 else "float")}

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        parts = [range(*part) for part in self.channels]
        dense = compiled.empty((sum(map(len, parts)), *self.size))
        for index, channels in enumerate(self.channels):
            cell_rows, scale = inputs[len(parts) + index], self.scales[index]
            fill_map(inputs[index], cell_rows, scale, dense[slice(*channels)])
        return [dense]

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        for index, (scale, channels) in enumerate(zip(self.scales, self.channels, strict=True)):
            cell_rows = inputs[len(self.scales) + index]
            launch_rows_to_map(gpu, inputs[index], cell_rows, scale, outputs[0], range(*channels))


def fill_map(rows: NDArray, cell_rows: NDArray, scale: Pair, dense: NDArray) -> None:
    """Writes rows into a plain map (channels, height, width), on the CPU."""
    arguments = rows.reshape(-1, len(dense)), cell_rows, np.zeros(len(dense), np.float32), dense
    compiled.launch(_fill_map, dense.shape[1], 2, *arguments, SCALE=scale)


def _fill_map(
    span: Span, rows: Array, cell_rows: Array, zeros: Array, dense: Array, SCALE: Pair
) -> None:
    channels, _, width = dense.shape
    for y in span:
        for first in cl.loop(0, channels, 8):  # More lines at once would evict each other.
            for x in cl.loop(width):
                row = row_at(cell_rows, SCALE, y, x)
                values = rows[row].unless(row < 0, zeros)
                for channel in cl.loop(first, cl.minimum(first + 8, channels)):
                    dense[channel, y, x] = values[channel]


def launch_rows_to_map(
    gpu: Gpu, rows: Buffer, cell_rows: Buffer, scale: Pair, output: Buffer, channels: range
) -> None:
    from pointdet.layers.primitives.active_cells import kernels

    size, columns = output.sizes[1:], min(power_of_two(len(channels)), 64)
    narrows = rows.dtype == "float32" and output.dtype == "float16"
    gpu.launch(
        kernels.rows_to_map,
        (ceil_div(prod(size), CELLS), ceil_div(len(channels), columns)),
        rows=rows,
        cell_rows=cell_rows,
        output=output,
        first_channel=channels.start,
        flag=gpu.overflow_flag() if narrows else None,
        STEP=channels.step,
        WIDTH=len(channels),
        SIZE=size,
        SCALE=scale,
        ROWS=CELLS,
        COLUMNS=columns,
    )
