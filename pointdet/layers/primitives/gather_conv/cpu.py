"""`gather_conv` on the CPU: one matrix product in registers, on the rows that each tap has."""

import os
from collections.abc import Sequence
from math import ceil

import numpy as np
from numpy.typing import NDArray

from pointdet.host import compiled
from pointdet.host.compiled import compiler
from pointdet.host.compiled.language import (
    FLOAT,
    INT32,
    Array,
    Span,
    Value,
    Variable,
    fma,
    loop,
    maximum,
    minimum,
    scratch,
    where,
)

MAX_ROWS = int(os.environ.get("MAXR", 384))  # of one task
PF = int(os.environ.get("CPF", 4))
EACH = int(os.environ.get("EACH", 4))
AHEAD = int(os.environ.get("AHEAD", 2))
MIN_ROWS = 24  # fewer would not repay reading the weights
DEPTH = int(os.environ.get("DEPTH", 256))  # rows of a panel that stay in the first-level cache


def in_panels(weight: NDArray) -> NDArray:
    """Cuts (..., depth, channels) into (..., panels, depth, columns), and pads with zeros.

    A panel has as many columns as a tile can keep in registers.
    """
    processor, (*outer, depth, channels) = compiler.processor(), weight.shape
    vectors = ceil(channels / processor.lanes)
    panels = ceil(vectors / (processor.registers // 8))
    columns = ceil(vectors / panels) * processor.lanes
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


def tile_height(columns: int) -> int:
    """The rows whose sums fit in registers beside one row of a panel's weights."""
    processor = compiler.processor()
    return min((processor.registers - 2) // (columns // processor.lanes) - 1, 8)


def vectors_of(row: Array, columns: int) -> list[Value]:
    lanes = compiled.lanes()
    return [row.vector(start, lanes) for start in range(0, columns, lanes)]


def store_vectors(row: Array, vectors: Sequence[Value]) -> None:
    for index, vector in enumerate(vectors):
        row[index * vector.lanes] = vector


def multiply_tile(
    rows: Sequence[Array],
    panel: Array,
    depth: Value,
    starts: Sequence[Sequence[Value]],
    upcoming: Sequence[tuple[Array, int]] = (),
) -> list[list[Variable]]:
    """Returns `starts + rows[:, :depth] @ panel[:depth]`, as each row's vectors.

    Each product is added in turn, so a row's result does not depend on its tile. Meanwhile the
    `upcoming` arrays are fetched into the cache, each by so many numbers in every step.
    """
    sums = [[Variable(vector) for vector in start] for start in starts]
    columns = len(sums[0]) * compiled.lanes()
    for step in loop(depth):
        weights = vectors_of(Array(panel.pointer, FLOAT)[step * columns :], columns)
        for array, pace in upcoming:
            array.prefetch(step * pace)
        for row, totals in zip(rows, sums, strict=True):
            value = row[step].to(FLOAT, compiled.lanes())
            for weight, total in zip(weights, totals, strict=True):
                total.set(fma(value, weight, total))
    return sums


class Product:
    """`bias + rows @ weight`, on all cores. With a table, an output's rows lie side by side."""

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
        rows = max(compiled.even_chunk(count, ceil(EACH / panels), MAX_ROWS), MIN_ROWS)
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
    """A task is one panel of some output rows, in which the taps' products are added up."""
    reads, writes = scratch(INT32, MAX_ROWS + 1), scratch(INT32, MAX_ROWS + 1)
    height, lowest = tile_height(COLUMNS), where(relu != 0, 0.0, -np.inf)
    # A plain product needs no passes of its own for the bias and the ReLU.
    plain = table is None and residual is None
    for task in span:
        first, panel = task // weight.shape[0] * task_rows, task % weight.shape[0]
        rows = Span(first, minimum(first + task_rows, output.shape[0]))
        sums, biases, done = output[0:, panel * COLUMNS :], bias[panel * COLUMNS :], Variable(0)
        for row in () if plain else rows:
            start = vectors_of(biases, COLUMNS)
            if residual is not None:
                added = vectors_of(residual[row, panel * COLUMNS :], COLUMNS)
                start = [one + other for one, other in zip(start, added, strict=True)]
            store_vectors(sums[row], start)
        for part, source in enumerate(sources):
            for tap in loop(part * taps, (part + 1) * taps):
                present = Variable(0)
                for row in rows:
                    entry = row if table is None else table[tap, row]
                    reads[present], writes[present] = entry, row
                    present.set(present + entry.is_index_of(source.shape[0]))
                for offset in loop(0, source.shape[1], DEPTH):
                    depth = minimum(source.shape[1] - offset, DEPTH)
                    for tile in loop(0, present, height):
                        # The last tile repeats its last row, which stores the same sum again.
                        places = [minimum(tile + line, present - 1) for line in range(height)]
                        inputs = [source[reads[place], offset:] for place in places]
                        targets = [sums[writes[place]] for place in places]
                        starts = [t.unless(done == 0, biases) if plain else t for t in targets]
                        starts = [vectors_of(start, COLUMNS) for start in starts]
                        upcoming = []
                        if PF & 1:
                            upcoming.append(
                                (
                                    weight[
                                        panel,
                                        done + depth,
                                        minimum(tile // height, COLUMNS // 16) * depth * 16 :,
                                    ],
                                    16,
                                )
                            )
                        if PF & 4:
                            upcoming.append((source[reads[minimum(tile + height * AHEAD, present - 1)]], height))
                        if PF & 2:
                            for line in range(height):
                                place = minimum(tile + height + line, present - 1)
                                ahead = source[reads[place], offset:]
                                for at in loop(0, depth, 16):
                                    ahead.prefetch(at)
                        totals = multiply_tile(inputs, weight[panel, done], depth, starts, upcoming)
                        least = where(done + depth == weight.shape[1], lowest, -np.inf)
                        for target, total in zip(targets, totals, strict=True):
                            store_vectors(
                                target, [maximum(v, least) if plain else v for v in total]
                            )
                    done.set(done + depth)
        for row in () if plain else rows:
            store_vectors(sums[row], [maximum(v, lowest) for v in vectors_of(sums[row], COLUMNS)])
