"""`gather_conv` on the CPU: one matrix product in registers, on the rows that each tap has."""

from collections.abc import Iterator, Sequence
from math import ceil

import numpy as np
from numpy.typing import NDArray

from pointdet.host import compiled
from pointdet.host.compiled import compiler
from pointdet.host.compiled import language as cl
from pointdet.host.compiled.language import Array, Span, Value, Variable

TASK_ROWS = 384  # at most
FEWEST_ROWS = 24  # Fewer would not repay reading the weights.
TASKS_EACH = 4  # for a thread, so that a slow one can leave some to the others
DEPTH = 256  # rows of a panel that are used at a time, so that they stay in the cache


def in_panels(weight: NDArray) -> NDArray:
    """Cuts (..., depth, channels) into (..., panels, depth, columns), and pads with zeros.

    A panel is as many vectors wide as a tile can keep in registers, unless that needs much padding.
    """
    processor, (*outer, depth, channels) = compiler.processor(), weight.shape
    columns = processor.lanes * processor.registers // 8
    most_padding = max(channels // 8, processor.lanes - 1)
    while columns > processor.lanes and -channels % columns > most_padding:
        columns //= 2
    panels = ceil(channels / columns)
    packed = compiled.empty((*outer, panels, depth, columns))
    packed[..., -1, :, :] = 0
    for panel in range(panels):
        part = weight[..., panel * columns : (panel + 1) * columns]
        packed[..., panel, :, : part.shape[-1]] = part
    return packed


def padded_to(values: NDArray, channels: int) -> NDArray:
    """Adds zeros to the last axis, so that whole vectors can be read from it."""
    margins = [(0, 0)] * (values.ndim - 1) + [(0, channels - values.shape[-1])]
    return values if values.shape[-1] == channels else np.pad(values, margins)


def tiles_of(count: Value, columns: int) -> Iterator[tuple[Value, list[Value]]]:
    """Makes a compiled loop over `count` rows, in tiles whose sums just fit the registers.

    Yields a tile's number and its rows. The last tile is filled up with copies of the last row.
    """
    processor = compiler.processor()
    height = min((processor.registers - 2) // (columns // processor.lanes) - 1, 8)
    for first in cl.loop(0, count, height):
        yield first // height, [cl.minimum(first + line, count - 1) for line in range(height)]


def multiply_tile(
    rows: Sequence[Array],
    panel: Array,
    depth: Value | int,
    starts: Sequence[Value],
    upcoming: Sequence[tuple[Array, int]] = (),
) -> list[Variable]:
    """Returns `starts + rows[:, :depth] @ panel[:depth]`, as one wide vector for each row.

    The products are added in turn, so a row's result does not depend on its tile. Meanwhile the
    `upcoming` arrays are fetched into the cache, each by so many numbers in every step.
    """
    sums, columns = [Variable(start) for start in starts], starts[0].lanes
    for step in cl.loop(depth):
        weights = panel[0].vector(step * columns, columns)
        for array, pace in upcoming:
            array.prefetch(step * pace)
        for row, total in zip(rows, sums, strict=True):
            total.set(cl.fma(row[step], weights, total))
    return sums


class Product:
    """Computes `bias + rows @ weight` on all cores. A table gathers one row for each tap."""

    def __init__(self, weight: NDArray, bias: NDArray | None = None, relu: bool = False) -> None:
        self.channels, self.relu, self.weight = weight.shape[1], relu, in_panels(weight)
        bias = np.zeros(0, np.float32) if bias is None else bias
        self.bias = padded_to(bias, len(self.weight) * self.weight.shape[2])

    def __call__(
        self,
        sources: Sequence[NDArray],
        count: int,
        table: NDArray | None = None,
        residual: NDArray | None = None,
    ) -> NDArray:
        """Returns (count, channels). The sources have equal shares of the table's taps."""
        panels, depth, columns = self.weight.shape
        taps = depth // sum(source.shape[1] for source in sources)
        output = compiled.empty((count, panels * columns))
        rows = max(compiled.even_chunk(count, ceil(TASKS_EACH / panels), TASK_ROWS), FEWEST_ROWS)
        residual = None if residual is None else padded_to(residual, panels * columns)
        compiled.launch(
            _convolve,
            ceil(count / rows) * panels,
            1,
            *(tuple(sources), table, taps, self.weight, self.bias, residual, output, rows),
            int(self.relu),
            COLUMNS=columns,
        )
        return output[:, : self.channels]


def _convolve(
    span: Span,
    sources: tuple[Array, ...],  # each (rows, width)
    table: Array | None,  # (sources * taps, count)
    taps: Value,
    weight: Array,  # (panels, depth, COLUMNS)
    bias: Array,
    residual: Array | None,
    output: Array,  # (count, panels * COLUMNS)
    task_rows: Value,
    relu: Value,
    COLUMNS: int,
) -> None:
    """Runs tasks, each of which adds up the taps' products for one panel of some output rows."""
    reads, writes = cl.scratch(cl.INT32, TASK_ROWS + 1), cl.scratch(cl.INT32, TASK_ROWS + 1)
    lowest = cl.where(relu != 0, 0.0, -np.inf)
    # A plain product needs no passes of its own for the bias and the ReLU.
    plain = table is None and residual is None
    for task in span:
        first, panel = task // weight.shape[0] * task_rows, task % weight.shape[0]
        rows = Span(first, cl.minimum(first + task_rows, output.shape[0]))
        sums, biases, done = output[0:, panel * COLUMNS :], bias[panel * COLUMNS :], Variable(0)
        for row in () if plain else rows:
            added = 0 if residual is None else residual[row].vector(panel * COLUMNS, COLUMNS)
            sums[row, 0] = biases.vector(0, COLUMNS) + added
        for part, source in enumerate(sources):
            for tap in cl.loop(part * taps, (part + 1) * taps):
                present = Variable(0)
                for row in rows:
                    entry = row if table is None else table[tap, row]
                    reads[present], writes[present] = entry, row
                    present.set(present + entry.is_index_of(source.shape[0]))
                for offset in cl.loop(0, source.shape[1], DEPTH):
                    depth = cl.minimum(source.shape[1] - offset, DEPTH)
                    least = cl.where(done + depth == weight.shape[1], lowest, -np.inf)
                    for _, places in tiles_of(present, COLUMNS):
                        inputs = [source[reads[place], offset:] for place in places]
                        targets = [sums[writes[place]] for place in places]
                        starts = [t.unless(done == 0, biases) if plain else t for t in targets]
                        vectors = [start.vector(0, COLUMNS) for start in starts]
                        # The rows that later tiles read mostly follow each other in memory.
                        later = reads[cl.minimum(places[0] + 2 * len(places), present - 1)]
                        upcoming = [(source[later], len(places))]
                        totals = multiply_tile(
                            inputs, weight[panel, done:], depth, vectors, upcoming
                        )
                        for target, total in zip(targets, totals, strict=True):
                            target[0] = cl.maximum(total, least) if plain else total
                    done.set(done + depth)
        for row in () if plain else rows:
            sums[row, 0] = cl.maximum(sums[row].vector(0, COLUMNS), lowest)
