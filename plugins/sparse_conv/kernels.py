"""Kernels for a sparse convolution's output sites and its neighbour table, or rulebook.

GRID, KERNEL, STRIDE, PADDING and REACH are z, y, x. REACH is the most outputs along an axis whose
windows hold one input. A thread does all its loads before its stores, since the compiler moves no
load past a store.
"""

import triton
import triton.language as tl

from pointdet.device_functions import TAP_GROUP, await_inputs, rows_in_use
from pointdet.layers.primitives.site_index.kernels import (
    cell_key,
    find_rows,
    load_site,
    store_site,
    word_and_bit,
)


@triton.jit
def _output_place(
    shifted: tl.tensor, back: tl.tensor, KERNEL: tl.constexpr, STRIDE: tl.constexpr
) -> tl.tensor:
    """Returns, on one axis, the output `back` steps before the last that sees an input, or -1."""
    place = shifted // STRIDE - back
    return tl.where(shifted - place * STRIDE < KERNEL, place, -1)


@triton.jit
def mark_outputs(
    coords: tl.tensor,  # [capacity, 4] the input sites: sample, z, y, x
    count: tl.tensor,  # [] input sites in use
    capacity: tl.tensor,
    occupancy: tl.tensor,  # [words] out, zeroed: the output's site index
    GRID: tl.constexpr,  # of the output
    KERNEL: tl.constexpr,
    STRIDE: tl.constexpr,
    PADDING: tl.constexpr,
    REACH: tl.constexpr,
    RUN: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Sets the occupancy bit of every output cell whose window holds an input site.

    Sorted inputs mostly mark the same word, so a thread merges RUN of them into one atomic.
    """
    await_inputs(OVERLAP)
    total = rows_in_use(count, capacity)
    LINES: tl.constexpr = REACH[0] * REACH[1]
    for piece in range(tl.program_id(0), tl.cdiv(total, BLOCK * RUN) * LINES, tl.num_programs(0)):
        first, line = (piece // LINES * BLOCK + tl.arange(0, BLOCK)) * RUN, piece % LINES
        sites: tl.tuple = ()
        for member in tl.static_range(RUN):
            sites += (load_site(coords, first + member, first + member < total),)
        word, bits = tl.zeros([BLOCK], tl.int32), tl.zeros([BLOCK], tl.int32)
        for member in tl.static_range(RUN):
            z, y, x = sites[member]
            z = _output_place(z + PADDING[0], line // REACH[1], KERNEL[0], STRIDE[0])
            y = _output_place(y + PADDING[1], line % REACH[1], KERNEL[1], STRIDE[1])
            for back in range(REACH[2] - 1, -1, -1):
                key = cell_key(
                    z, y, _output_place(x + PADDING[2], back, KERNEL[2], STRIDE[2]), GRID
                )
                marks = (first + member < total) & (key >= 0)
                own_word, own_bit = word_and_bit(key)
                moves = marks & (own_word != word)
                tl.atomic_or(occupancy + word, bits, moves & (bits != 0), sem="relaxed")
                word = tl.where(moves, own_word, word)
                bits = tl.where(moves, 0, bits) | tl.where(marks, 1 << own_bit, 0)
        tl.atomic_or(occupancy + word, bits, bits != 0, sem="relaxed")


@triton.jit
def list_outputs(
    coords: tl.tensor,  # [capacity, 4] the input sites: sample, z, y, x
    count: tl.tensor,  # [] input sites in use
    capacity: tl.tensor,
    occupancy: tl.tensor,  # [words] the output's site index
    ranks: tl.tensor,  # [words] and its prefix sums
    output_coords: tl.tensor,  # [output_capacity, 4] out
    output_capacity: tl.tensor,
    GRID: tl.constexpr,  # of the output
    KERNEL: tl.constexpr,
    STRIDE: tl.constexpr,
    PADDING: tl.constexpr,
    REACH: tl.constexpr,
    SAMPLE: tl.constexpr,  # the frame's index in its batch
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Writes the coords of the outputs that each input site touches, at their rows."""
    await_inputs(OVERLAP)
    total = rows_in_use(count, capacity)
    for piece in range(tl.program_id(0), tl.cdiv(total, BLOCK) * REACH[0], tl.num_programs(0)):
        row = piece // REACH[0] * BLOCK + tl.arange(0, BLOCK)
        z, y, x = load_site(coords, row, row < total)
        z = _output_place(z + PADDING[0], piece % REACH[0], KERNEL[0], STRIDE[0])
        z = tl.where(row < total, z, -1)
        for first in range(0, REACH[1] * REACH[2], TAP_GROUP):
            sites: tl.tuple = ()
            for member in tl.static_range(min(REACH[1] * REACH[2], TAP_GROUP)):
                option = first + member  # Past the last one, no window holds the input.
                output_y = _output_place(y + PADDING[1], option // REACH[2], KERNEL[1], STRIDE[1])
                output_x = _output_place(x + PADDING[2], option % REACH[2], KERNEL[2], STRIDE[2])
                key = cell_key(z, output_y, output_x, GRID)
                sites += ((find_rows(occupancy, ranks, key, output_capacity), output_y, output_x),)
            for member in tl.static_range(len(sites)):
                found, output_y, output_x = sites[member]
                store_site(output_coords, found, z, output_y, output_x, SAMPLE)


@triton.jit
def find_neighbours(
    coords: tl.tensor,  # [capacity, 4] the output sites: sample, z, y, x
    count: tl.tensor,  # [] output sites in use
    capacity: tl.tensor,
    occupancy: tl.tensor,  # [words] the input's site index
    ranks: tl.tensor,  # [words] and its prefix sums
    input_capacity: tl.tensor,
    table: tl.tensor,  # [taps, capacity] out; taps run z, y, x, with x fastest
    GRID: tl.constexpr,  # of the input
    KERNEL: tl.constexpr,
    STRIDE: tl.constexpr,
    PADDING: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Builds the neighbour table: the input row that each output site reads at each tap, or -1."""
    await_inputs(OVERLAP)
    total = rows_in_use(count, capacity)
    AREA: tl.constexpr = KERNEL[1] * KERNEL[2]
    for piece in range(tl.program_id(0), tl.cdiv(total, BLOCK) * KERNEL[0], tl.num_programs(0)):
        row, layer = piece // KERNEL[0] * BLOCK + tl.arange(0, BLOCK), piece % KERNEL[0]
        z, y, x = load_site(coords, row, row < total)
        z = tl.where(row < total, z * STRIDE[0] - PADDING[0] + layer, -1)
        y, x = y * STRIDE[1] - PADDING[1], x * STRIDE[2] - PADDING[2]
        for first in range(0, AREA, TAP_GROUP):
            found: tl.tuple = ()
            for tap in tl.static_range(min(AREA, TAP_GROUP)):
                key = cell_key(
                    z, y + (first + tap) // KERNEL[2], x + (first + tap) % KERNEL[2], GRID
                )
                found += (find_rows(occupancy, ranks, key, input_capacity),)
            for tap in tl.static_range(len(found)):
                place = (layer * AREA + first + tap) * capacity + row
                tl.store(table + place, found[tap], (row < total) & (first + tap < AREA))
