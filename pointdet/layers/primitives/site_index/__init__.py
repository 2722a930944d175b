"""The index of a sparse grid: one occupancy bit a cell, and the rank of each 32-bit word.

A cell's key is (z * height + y) * width + x. Its row is the number of occupied cells with a lower
key: its word's rank plus the set bits below it. So rows are sorted and repeatable, and a look-up
takes two loads. Ranks are defined only for words with a bit set.
"""

from collections.abc import Sequence
from math import prod

import numpy as np
from numpy.typing import NDArray

from pointdet.errors import LimitError
from pointdet.graph import Buffer, Gpu, Spec, ceil_div, power_of_two
from pointdet.graph.tensors import MAX_ELEMENTS, resolve
from pointdet.host import compiled
from pointdet.host.compiled import language as cl
from pointdet.host.compiled.language import Array, Span, Value, Variable

MAX_CELLS = 1 << 32  # of a grid, whose index then takes 1 GiB
BLOCK_WORDS, KEYS = 2048, 2048  # that a CPU thread takes at a time


def key_type(grid: Sequence[int]) -> str:
    """Returns the keys' type: int64 only where needed, as for Argoverse 2's 400 m square."""
    return "int64" if prod(grid) > MAX_ELEMENTS else "int32"


def index_spec(grid: Sequence[int]) -> Spec:
    if prod(grid) > MAX_CELLS:
        raise LimitError(
            f"The grid {tuple(grid)} (z, y, x) has {prod(grid):,} cells; the limit is "
            f"{MAX_CELLS:,}. Use a smaller range or larger voxels."
        )
    return Spec((resolve(ceil_div(prod(grid), 128)) * 4,), "int32")


def empty_occupancy(grid: Sequence[int]) -> NDArray[np.int32]:
    occupancy = compiled.empty(((prod(grid) + 127) // 128 * 4,), np.int32)
    compiled.launch(_clear, len(occupancy), BLOCK_WORDS, occupancy)
    return occupancy


def _clear(span: Span, occupancy: Array) -> None:
    for word in span:
        occupancy[word] = 0


def occupy(occupancy: Array, key: Value) -> None:
    """Sets a cell's bit, in a CPU kernel."""
    bit = 1 << (key & 31)
    with cl.when((occupancy[key >> 5] & bit) == 0):
        occupancy.atomic("or", key >> 5, bit)


def row_of(occupancy: Array, ranks: Array, key: Value) -> Value:
    """Returns the row of a cell inside the grid, or -1 if it is empty, in a CPU kernel."""
    # Shifted so that the cell's own bit is the sign, and those above it are gone.
    bits = occupancy[key >> 5] << (63 - (key & 31))
    return cl.where(bits < 0, ranks[key >> 5] + cl.popcount(bits) - 1, -1)


def run_of(occupancy: Array, ranks: Array, key: Value, cells: Value) -> tuple[Value, Value]:
    """Returns the bits of up to 32 cells from `key` on, and the row of their first site."""
    low, high = occupancy[key >> 5], occupancy[(key + cells - 1) >> 5]
    bits = ((high << 32 | low & 0xFFFFFFFF) >> (key & 31)) & ((1 << cells) - 1)
    first = Variable(0)
    with cl.when(bits != 0):
        first.set(row_of(occupancy, ranks, key + cl.lowest_bit(bits)))
    return bits, first


def rank_sites(occupancy: NDArray, grid: Sequence[int]) -> list[NDArray]:
    """Returns the coords, count, occupancy and ranks of the cells that are occupied."""
    blocks = -(-len(occupancy) // BLOCK_WORDS)
    counts = np.zeros(blocks + 1, np.int64)
    compiled.launch(_count_bits, len(occupancy), BLOCK_WORDS, occupancy, counts[1:])
    firsts = counts.cumsum()
    coords, ranks = compiled.empty((firsts[-1], 4), np.int32), compiled.empty(occupancy.shape, "i4")
    arguments = occupancy, firsts, tuple(grid), ranks, coords
    compiled.launch(_list_sites, len(occupancy), BLOCK_WORDS, *arguments)
    return [coords, np.array(len(coords), np.int32), occupancy, ranks]


def _count_bits(span: Span, occupancy: Array, counts: Array) -> None:
    total = Variable(0)
    for word in span:
        total.set(total + cl.popcount(occupancy[word].to(cl.INT32)))
    counts[span.start // BLOCK_WORDS] = total


def _list_sites(
    span: Span, occupancy: Array, firsts: Array, grid: tuple, ranks: Array, coords: Array
) -> None:
    (_, height, width), block = grid, span.start // BLOCK_WORDS
    row = Variable(firsts[block])
    for group in cl.loop(span.start, span.stop, 4):
        cl.break_if(row == firsts[block + 1])
        for offset in cl.set_bits((occupancy.vector(group, 4) != 0).as_bits()):
            word = group + offset
            ranks[word] = row
            for bit in cl.set_bits(occupancy[word] & 0xFFFFFFFF):
                line, x = (word * 32 + bit) // width, (word * 32 + bit) % width
                for axis, place in enumerate([0, line // height, line % height, x]):
                    coords[row, axis] = place
                row.set(row + 1)


def index_keys(keys: NDArray, grid: Sequence[int]) -> list[NDArray]:
    """Returns the coords, count, occupancy and ranks of the cells with these keys, but for -1."""
    occupancy = empty_occupancy(grid)
    compiled.launch(_occupy_keys, len(keys), KEYS, keys, occupancy)
    return rank_sites(occupancy, grid)


def _occupy_keys(span: Span, keys: Array, occupancy: Array) -> None:
    for index in span:
        with cl.when(keys[index] >= 0):
            occupy(occupancy, keys[index])


def find_rows(occupancy: NDArray, ranks: NDArray, keys: NDArray) -> NDArray[np.int32]:
    """Returns each key's row, or -1 where the cell is empty or the key is -1."""
    rows = compiled.empty((len(keys),), np.int32)
    compiled.launch(_find_rows, len(keys), KEYS, occupancy, ranks, keys, rows)
    return rows


def _find_rows(span: Span, occupancy: Array, ranks: Array, keys: Array, rows: Array) -> None:
    for index in span:
        key = keys[index]
        rows[index] = cl.where(key < 0, -1, row_of(occupancy, ranks, cl.maximum(key, 0)))


def launch_ranking(gpu: Gpu, occupancy: Buffer, ranks: Buffer, count: Buffer | None) -> None:
    from pointdet.layers.primitives.site_index import kernels

    words = occupancy.sizes[0]
    block = min(max(power_of_two(words // 1024), 512), 8192)
    blocks = resolve(ceil_div(words, block))
    totals = gpu.scratch([blocks], "int32")
    warps = 4 if block <= 2048 else 8
    bits = occupancy.read_only
    gpu.launch(
        kernels.count_bits,
        blocks,
        occupancy=bits,
        totals=totals,
        WORDS=words,
        BLOCK=block,
        warps=warps,
    )
    gpu.launch(
        kernels.rank_words,
        blocks,
        occupancy=bits,
        totals=totals,
        ranks=ranks,
        count=count,
        WORDS=words,
        BLOCK=block,
        BLOCKS=power_of_two(blocks),
        warps=warps,
    )
