"""3x3 convolutions of a map on the CPU, with a quarter of the multiplications.

Winograd's F(4x4, 3x3) takes the 6x6 inputs of a tile of 4x4 outputs to 36 *terms*. There the
convolution is one matrix product for each term, and a second transform leads back to the outputs
(Lavin and Gray, 2016). Tiles cover only the active cells.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from math import ceil

import numpy as np
from numpy.typing import NDArray

from pointdet.graph import Arrays, Spec, Weights
from pointdet.host import compiled
from pointdet.host.compiled import language as cl
from pointdet.host.compiled.language import Array, Span, Value, Variable
from pointdet.layers.primitives.gather_conv import GatherConv
from pointdet.layers.primitives.gather_conv.cpu import in_panels, multiply_tile, padded_to, tiles_of

TILE, PATCH, TERMS = 4, 6, 36  # outputs and inputs along a side, and products
CHANNEL_STEP = 16  # Every source's width is a multiple of this, so that it is whole vectors.
GROUP = 6  # tiles that are multiplied at once, in a panel of the usual width
BLOCK = 6 * GROUP  # the most tiles that a thread takes through all three stages
FEWEST_TILES = 4 * GROUP  # that repay a thread's reading of all the weights
CACHED_BYTES = 1 << 20  # Weights up to this size stay in a core's own cache.

# The polynomials are evaluated at these points and at infinity. The usual 0, 1, -1, 2 and -2 give
# a larger rounding error.
_POINTS = np.array([0, 0.625, -0.625, 1.5, -1.5])


def _evaluation(coefficients: int) -> NDArray:
    """Returns the matrix that takes a polynomial's coefficients to its six values."""
    return np.vstack([np.vander(_POINTS, coefficients, increasing=True), np.eye(coefficients)[-1]])


_OTHER_POINTS = [np.delete(_POINTS, index) for index in range(len(_POINTS))]
_GAPS = [np.prod(point - others) for point, others in zip(_POINTS, _OTHER_POINTS, strict=True)]
FROM_INPUTS = np.array([padded_to(np.poly(r)[::-1], PATCH) for r in (*_OTHER_POINTS, _POINTS)])
FROM_WEIGHTS = _evaluation(3) / np.array([*_GAPS, 1])[:, None]
TO_OUTPUTS = _evaluation(TILE).T


class WinogradConv(GatherConv):
    """A `gather_conv` on the table of a 3x3 `ActiveWindow` of stride 1. The cpu backend makes it.

    One more input follows the others: the window's `cell_rows`.
    """

    background: int  # the window's rows that are the same in every frame

    def prepare_cpu(self, inputs: Sequence[Spec], weights: Weights) -> Callable[[Arrays], Arrays]:
        return _Winograd(self, weights)


class _Winograd:
    def __init__(self, layer: WinogradConv, weights: Weights) -> None:
        self.layer, self.weights = layer, weights
        self.background: NDArray | None = None  # its rows, from the first frame on
        parts = np.split(weights["weight"], np.cumsum(layer.widths[:-1], dtype=int) * 9)
        taps = in_panels(np.hstack([part.reshape(9, -1, layer.channels) for part in parts]))
        self.weight = compiled.empty((TERMS, *taps.shape[1:]))
        flat = taps.reshape(9, -1), self.weight.reshape(TERMS, -1)
        compiled.launch(_transform_weights, taps[0].size, 1 << 14, *flat)
        bias = weights.get("bias", np.zeros(0, np.float32))
        self.bias = padded_to(bias, taps.shape[1] * taps.shape[3])

    def __call__(self, inputs: Arrays) -> Arrays:
        layer, (*inputs, cell_rows) = self.layer, inputs
        sources, count, table, residual = layer.operands(inputs)
        if self.background is None:
            direct = GatherConv.product(layer, self.weights)
            rows = direct(sources, layer.background, table, residual)
            self.background = padded_to(rows, len(self.bias))
        output = compiled.empty((count, len(self.bias)))
        bands = ceil(len(cell_rows) / TILE)
        corners = np.zeros((bands, cell_rows.shape[1]), bool)
        compiled.launch(_place_tiles, bands, 2, cell_rows, self.background, corners, output)
        tiles = np.flatnonzero(corners)
        residual = None if residual is None else padded_to(residual, len(self.bias))
        cells = cell_rows, layer.background
        reading = sources, table, np.zeros(max(layer.widths), np.float32)
        writing = self.bias, residual, int(layer.relu), output
        self._run(tiles, cells, reading, writing)
        return [output[:, : layer.channels]]

    def _run(self, tiles: NDArray, cells: tuple, reading: tuple, writing: tuple) -> None:
        _, panels, depth, columns = self.weight.shape
        threads, widths = compiled.thread_count(), (depth, panels * columns)
        if self.weight.nbytes <= CACHED_BYTES or len(tiles) >= FEWEST_TILES * threads:
            blocks = ceil(len(tiles) / (BLOCK * threads)) * threads
            buffers = tuple(_for_terms(threads, BLOCK, width) for width in widths)
            arguments = blocks, tiles, cells, reading, self.weight, writing, buffers
            compiled.launch(_all_stages, blocks, 1, *arguments, COLUMNS=columns)
            return
        # Each thread would read all the weights for a few tiles, so they share out the terms.
        terms, products = (_for_terms(1, len(tiles), width)[0] for width in widths)
        compiled.launch(_transform_inputs, len(tiles), 2, tiles, cells, reading, terms)
        factors = terms, self.weight, len(tiles)
        compiled.launch(_multiply, TERMS * panels, 1, *factors, products, COLUMNS=columns)
        compiled.launch(_transform_outputs, len(tiles), 2, tiles, cells, products, writing)


def _for_terms(copies: int, tiles: int, width: int) -> NDArray:
    """Returns (copies, TERMS, tiles, width). Gaps keep a tile's terms in different cache sets."""
    spaced = compiled.empty((copies, TERMS, tiles * width + CHANNEL_STEP))
    return spaced[:, :, : tiles * width].reshape(copies, TERMS, tiles, width)


def _transformed(matrix: NDArray, square: Iterator[Value]) -> Iterator[tuple[int, Value]]:
    """Yields the entries of `matrix @ square @ matrix.T` with their flat places."""

    def dot(factors: NDArray, values: Sequence[Value]) -> Value:
        terms = [(float(f), value) for f, value in zip(factors, values, strict=True) if f]
        (factor, value), *others = sorted(terms, key=lambda term: term[0] != 1)
        total = value * factor
        for factor, value in others:
            total = cl.fma(value, factor, total)
        return total

    (outputs, inputs), lines = matrix.shape, []
    for _ in range(inputs):
        line = list(islice(square, inputs))
        lines.append([dot(factors, line) for factors in matrix])
    for x, y in np.ndindex(outputs, outputs):
        yield y * outputs + x, dot(matrix[y], [line[x] for line in lines])


def _transform_weights(span: Span, taps: Array, terms: Array) -> None:
    for first in cl.loop(span.start, span.stop, compiled.lanes()):
        square = (taps[tap].vector(first, compiled.lanes()) for tap in range(9))
        for term, value in _transformed(FROM_WEIGHTS, square):
            terms[term, first] = value


def _place_tiles(
    span: Span, cell_rows: Array, background: Array, corners: Array, output: Array
) -> None:
    """Marks the columns at which each band of four lines needs a tile, and copies the background.

    A tile starts at an active cell, and not on a grid, so that fewer of its cells are wasted.
    """
    height, width = cell_rows.shape
    known, bands = background.shape[0], corners.shape[0]
    for band in span:
        lines = [cell_rows[cl.minimum(band * TILE + y, height - 1)] for y in range(TILE)]
        covered = Variable(0)
        for x in cl.loop(width):
            highest = cl.maximum(*(line[x] for line in lines))
            with cl.when((highest >= known) & (x >= covered)):
                corners[band, x] = 1
                covered.set(x + TILE)
        for row in cl.loop(known * band // bands, known * (band + 1) // bands):
            for channel in cl.loop(0, output.shape[1], compiled.lanes()):
                output[row, channel] = background[row].vector(channel, compiled.lanes())


def _tile_rows(corner: Value, cell_rows: Array, background: Value) -> Array:
    """Returns the output rows of a tile's 16 cells, with -1 for those that are not active."""
    (height, width), rows = cell_rows.shape, cl.scratch(cl.INT32, TILE * TILE)
    top, left = corner // width * TILE, corner % width
    for cell in cl.loop(TILE * TILE):
        y, x = top + cell // TILE, left + cell % TILE
        row = cell_rows[cl.minimum(y, height - 1), cl.minimum(x, width - 1)]
        rows[cell] = cl.where((y < height) & (x < width) & (row >= background), row, -1)
    return rows


def _transform_inputs(span: Span, tiles: Array, cells: tuple, reading: tuple, terms: Array) -> None:
    """Fills `terms` (TERMS, tiles, depth). An input that no active cell reads counts as zeros."""
    (sources, table, zeros), lanes = reading, compiled.lanes()
    patch = cl.scratch(cl.INT32, TERMS)
    for tile in span:
        rows, first_channel = _tile_rows(tiles[tile], *cells), cl.constant(0)
        for part, source in enumerate(sources):
            for place in cl.loop(TERMS):
                patch[place] = -1
            for cell in cl.loop(TILE * TILE):
                with cl.when(rows[cell] >= 0):
                    corner = patch[cell // TILE * PATCH + cell % TILE :]
                    for tap in range(9):
                        corner[tap // 3 * PATCH + tap % 3] = table[part * 9 + tap, rows[cell]]
            inputs = [source[patch[i]].unless(patch[i] < 0, zeros) for i in range(TERMS)]
            for channel in cl.loop(0, source.shape[1], lanes):
                square = (row.vector(channel, lanes) for row in inputs)
                for term, value in _transformed(FROM_INPUTS, square):
                    terms[term, tile, first_channel + channel] = value
            first_channel += source.shape[1]


def _multiply(
    span: Span, terms: Array, weight: Array, count: Value, products: Array, COLUMNS: int
) -> None:
    """Multiplies the terms of `count` tiles by their weights. An item is a panel of one term."""
    _, panels, depth, _ = weight.shape
    for item in span:
        term, panel = item // panels, item % panels
        for group, tiles in tiles_of(count, COLUMNS):
            rows, zeros = [terms[term, tile] for tile in tiles], [cl.zeros(COLUMNS)] * len(tiles)
            # Each group of tiles fetches a share of the next weights, a cache line in every step.
            upcoming = [(weight[term, panel + 1, 0, group * depth * 16 :], 16)]
            totals = multiply_tile(rows, weight[term, panel], depth, zeros, upcoming)
            for tile, total in zip(tiles, totals, strict=True):
                products[term, tile, panel * COLUMNS] = total


def _transform_outputs(
    span: Span, tiles: Array, cells: tuple, products: Array, writing: tuple
) -> None:
    (bias, residual, relu, output), lanes = writing, compiled.lanes()
    lowest = cl.where(relu != 0, 0.0, -np.inf)
    for tile in span:
        rows = _tile_rows(tiles[tile], *cells)
        for channel in cl.loop(0, output.shape[1], lanes):
            square = (products[term, tile].vector(channel, lanes) for term in range(TERMS))
            for cell, total in _transformed(TO_OUTPUTS, square):
                row = rows[cell]
                with cl.when(row >= 0):
                    total += bias.vector(channel, lanes)
                    if residual is not None:
                        total += residual[row].vector(channel, lanes)
                    output[row, channel] = cl.maximum(total, lowest)


def _all_stages(
    span: Span,
    blocks: Value,
    tiles: Array,
    cells: tuple,
    reading: tuple,
    weight: Array,
    writing: tuple,
    buffers: tuple[Array, Array],  # each thread's terms and products
    COLUMNS: int,
) -> None:
    """Takes one block of tiles through both transforms and the product.

    The span is one of the `blocks`, which have nearly equal numbers of whole groups of tiles.
    """
    groups = (tiles.shape[0] + GROUP - 1) // GROUP
    start, stop = (groups * block // blocks * GROUP for block in (span.start, span.stop))
    own, count = tiles[start:], cl.minimum(stop, tiles.shape[0]) - start
    terms, products = (buffer[span.thread] for buffer in buffers)
    _transform_inputs(Span(0, count), own, cells, reading, terms)
    _multiply(Span(0, TERMS * weight.shape[1]), terms, weight, count, products, COLUMNS)
    _transform_outputs(Span(0, count), own, cells, products, writing)
