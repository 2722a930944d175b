"""Kernels for a sparse convolution's sites and neighbour table.

A thread takes one site and one z layer of its window. It stores only after all its look-ups, since
the compiler moves no load past a store.
"""

import triton
import triton.language as tl

from pointdet.device_functions import await_inputs, rows_in_use
from pointdet.plugins.site_index.kernels import cell_key, find_rows, load_site, occupy, store_site


@triton.jit
def _output_place(
    shifted: tl.tensor, back: tl.tensor, KERNEL: tl.constexpr, STRIDE: tl.constexpr
) -> tl.tensor:
    place = shifted // STRIDE - back
    return tl.where(shifted - place * STRIDE < KERNEL, place, -1)


@triton.jit
def visit_outputs(
    coords: tl.tensor,
    count: tl.tensor,
    capacity: tl.tensor,
    occupancy: tl.tensor,
    ranks: tl.tensor,
    output_coords: tl.tensor,
    output_capacity: tl.tensor,
    GRID: tl.constexpr,
    KERNEL: tl.constexpr,
    STRIDE: tl.constexpr,
    PADDING: tl.constexpr,
    REACH: tl.constexpr,
    SAMPLE: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Marks the outputs that each input touches or, once they have ranks, writes their coords."""
    await_inputs(OVERLAP)
    total = rows_in_use(count, capacity)
    AREA: tl.constexpr = REACH[1] * REACH[2]
    for piece in range(tl.program_id(0), tl.cdiv(total, BLOCK) * REACH[0], tl.num_programs(0)):
        row = piece // REACH[0] * BLOCK + tl.arange(0, BLOCK)
        z, y, x = load_site(coords, row, row < total)
        z = _output_place(z + PADDING[0], piece % REACH[0], KERNEL[0], STRIDE[0])
        sites = ()
        for option in tl.static_range(AREA):
            output_y = _output_place(y + PADDING[1], option // REACH[2], KERNEL[1], STRIDE[1])
            output_x = _output_place(x + PADDING[2], option % REACH[2], KERNEL[2], STRIDE[2])
            key = tl.where(row < total, cell_key(z, output_y, output_x, GRID), -1)
            if ranks is None:
                occupy(occupancy, key)
            else:
                found = find_rows(occupancy, ranks, key, output_capacity)
                sites += ((found, output_y, output_x),)
        for option in tl.static_range(len(sites)):
            store_site(
                output_coords, sites[option][0], z, sites[option][1], sites[option][2], SAMPLE
            )


@triton.jit
def find_neighbours(
    coords: tl.tensor,
    count: tl.tensor,
    capacity: tl.tensor,
    occupancy: tl.tensor,
    ranks: tl.tensor,
    input_capacity: tl.tensor,
    table: tl.tensor,
    GRID: tl.constexpr,
    KERNEL: tl.constexpr,
    STRIDE: tl.constexpr,
    PADDING: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    await_inputs(OVERLAP)
    total = rows_in_use(count, capacity)
    AREA: tl.constexpr = KERNEL[1] * KERNEL[2]
    for piece in range(tl.program_id(0), tl.cdiv(total, BLOCK) * KERNEL[0], tl.num_programs(0)):
        row, layer = piece // KERNEL[0] * BLOCK + tl.arange(0, BLOCK), piece % KERNEL[0]
        z, y, x = load_site(coords, row, row < total)
        z = tl.where(row < total, z * STRIDE[0] - PADDING[0] + layer, -1)
        y, x = y * STRIDE[1] - PADDING[1], x * STRIDE[2] - PADDING[2]
        found = ()
        for tap in tl.static_range(AREA):
            key = cell_key(z, y + tap // KERNEL[2], x + tap % KERNEL[2], GRID)
            found += (find_rows(occupancy, ranks, key, input_capacity),)
        for tap in tl.static_range(AREA):
            tl.store(table + (layer * AREA + tap) * capacity + row, found[tap], row < total)
