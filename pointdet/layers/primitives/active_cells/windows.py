"""Neighbour tables over maps that are stored as rows."""

from collections.abc import Sequence
from math import prod
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from pointdet.graph import Arrays, Buffer, Gpu, Index, Layer, Rows, Spec, Weights, ceil_div
from pointdet.host import compiled
from pointdet.host.compiled import language as cl
from pointdet.host.compiled.language import Array, Span, Value, Variable
from pointdet.layers.window import Pair, Window

PATCH = 8, 16


def row_at(cell_rows: Any, scale: Pair, y: Any, x: Any) -> Any:
    """The row of a cell inside a map, or a negative number. It serves NumPy and CPU kernels."""
    row = cell_rows[y // scale[0], x // scale[1]]
    return (row * scale[0] + y % scale[0]) * scale[1] + x % scale[1]


class OverMaps(Layer):
    """A window over one or more maps of `size`, whose `cell_rows` are the last inputs."""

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

    def gpu(
        self, gpu: Gpu, inputs: Sequence[Buffer], outputs: Sequence[Buffer], weights: Weights
    ) -> None:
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
    """The neighbour table of listed cells. Inputs: the cells, their count, the maps' `cell_rows`.

    With no maps, it lists the cells under each window instead, and the table points into that
    list. A cell is `y * width + x`, or -1.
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

    def gpu(
        self, gpu: Gpu, inputs: Sequence[Buffer], outputs: Sequence[Buffer], weights: Weights
    ) -> None:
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
