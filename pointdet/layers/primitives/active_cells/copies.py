"""Copies between rows and plain maps."""

from collections.abc import Sequence
from math import prod
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from pointdet.graph import Arrays, Buffer, Gpu, Layer, Rows, Spec, Weights, ceil_div, power_of_two
from pointdet.host import compiled
from pointdet.host.compiled import language as cl
from pointdet.host.compiled.language import Array, Span
from pointdet.layers.primitives.active_cells.windows import row_at
from pointdet.layers.window import Pair

CELLS = 64


class GatherRows(Layer):
    """`source[table[tap]]`, or zeros for -1. Inputs: the source, the count, the table."""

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

    def gpu(
        self, gpu: Gpu, inputs: Sequence[Buffer], outputs: Sequence[Buffer], weights: Weights
    ) -> None:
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
    """The plain map. Inputs: each part's rows, then each part's `cell_rows`."""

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

    def gpu(
        self, gpu: Gpu, inputs: Sequence[Buffer], outputs: Sequence[Buffer], weights: Weights
    ) -> None:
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
