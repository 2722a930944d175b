"""Kernels for a sparse convolution's sites and neighbour table."""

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
    OPTIONS: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Marks the outputs that each input touches or, once they have ranks, writes their coords."""
    await_inputs(OVERLAP)
    total = rows_in_use(count, capacity)
    for start in range(tl.program_id(0) * BLOCK, total, tl.num_programs(0) * BLOCK):
        pair = tl.arange(0, BLOCK * OPTIONS)
        row, option = start + pair % BLOCK, pair // BLOCK
        z, y, x = load_site(coords, row, row < total)
        z = _output_place(z + PADDING[0], option // (REACH[1] * REACH[2]), KERNEL[0], STRIDE[0])
        y = _output_place(y + PADDING[1], option // REACH[2] % REACH[1], KERNEL[1], STRIDE[1])
        x = _output_place(x + PADDING[2], option % REACH[2], KERNEL[2], STRIDE[2])
        key = tl.where(row < total, cell_key(z, y, x, GRID), -1)
        if ranks is None:
            occupy(occupancy, key)
        else:
            store_site(
                output_coords, find_rows(occupancy, ranks, key, output_capacity), key, SAMPLE, GRID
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
    TAPS: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    await_inputs(OVERLAP)
    total = rows_in_use(count, capacity)
    for start in range(tl.program_id(0) * BLOCK, total, tl.num_programs(0) * BLOCK):
        row = (start + tl.arange(0, BLOCK))[None, :]
        tap = tl.arange(0, TAPS)[:, None]
        z, y, x = load_site(coords, row, row < total)
        key = cell_key(
            z * STRIDE[0] - PADDING[0] + tap // (KERNEL[1] * KERNEL[2]),
            y * STRIDE[1] - PADDING[1] + tap // KERNEL[2] % KERNEL[1],
            x * STRIDE[2] - PADDING[2] + tap % KERNEL[2],
            GRID,
        )
        live = (row < total) & (tap < KERNEL[0] * KERNEL[1] * KERNEL[2])
        found = find_rows(occupancy, ranks, tl.where(live, key, -1), input_capacity)
        tl.store(table + tap * capacity + row, found, live)
