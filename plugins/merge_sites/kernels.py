"""The union of several sparse grids' sites on one flat grid, and the sum of their features there.

Each output row gathers its inputs in a fixed order, so the sum is repeatable.
"""

import triton
import triton.language as tl

from pointdet.device_functions import await_inputs, overflows_half, raise_flag, rows_in_use, tile
from pointdet.layers.primitives.site_index.kernels import (
    cell_key,
    find_rows,
    load_site,
    occupy,
    store_site,
)

LAYERS_AT_ONCE = tl.constexpr(8)  # z layers whose loads are in flight together


@triton.jit
def land_sites(
    coords: tl.tuple,  # each [its capacity, 4]: sample, z, y, x
    counts: tl.tuple,  # each [] sites in use
    capacities: tl.tuple,
    occupancy: tl.tensor,  # [words] the union's site index; out and zeroed in the first pass
    ranks: tl.tensor,  # [words] and its prefix sums, or None in the first pass
    output_coords: tl.tensor,  # [output_capacity, 4] out, or None in the first pass
    output_capacity: tl.tensor,
    SAMPLE: tl.constexpr,  # the frame's index in its batch
    GRID: tl.constexpr,  # of the union
    SCALES: tl.constexpr,  # y, x for each input
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Marks the cell that each site lands on or, once those have rows, writes their coords."""
    await_inputs(OVERLAP)
    for part in tl.static_range(len(coords)):
        total = rows_in_use(counts[part], capacities[part])
        for first in range(tl.program_id(0) * BLOCK, total, tl.num_programs(0) * BLOCK):
            site = first + tl.arange(0, BLOCK)
            _, y, x = load_site(coords[part], site, site < total)
            z, y, x = tl.where(site < total, 0, -1), y * SCALES[part][0], x * SCALES[part][1]
            if ranks is None:
                occupy(occupancy, cell_key(z, y, x, GRID))
            else:
                row = find_rows(occupancy, ranks, cell_key(z, y, x, GRID), output_capacity)
                store_site(output_coords, row, z, y, x, SAMPLE)


@triton.jit
def sum_columns(
    coords: tl.tensor,  # [capacity, 4] the union's sites
    count: tl.tensor,  # [] of them in use
    capacity: tl.tensor,
    sources: tl.tuple,  # each [its capacity, CHANNELS]
    capacities: tl.tuple,
    occupancies: tl.tuple,  # each [words] a source's site index
    ranks: tl.tuple,  # each [words] and its prefix sums
    output: tl.tensor,  # [capacity, CHANNELS] out
    flag: tl.tensor,  # [] out, or None: set if a sum is past FP16's range
    GRIDS: tl.constexpr,  # z, y, x for each source
    SCALES: tl.constexpr,  # y, x for each source
    CHANNELS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Adds up, in FP32, each source's rows at every height above a site."""
    await_inputs(OVERLAP)
    used = rows_in_use(count, capacity)
    if tl.program_id(0) * ROWS < used:
        row, column = tile(ROWS, COLUMNS)
        _, y, x = load_site(coords, row, row < used)
        total = tl.zeros([ROWS, COLUMNS], tl.float32)
        for part in tl.static_range(len(sources)):
            lands = (row < used) & (y % SCALES[part][0] == 0) & (x % SCALES[part][1] == 0)
            own_y, own_x = y // SCALES[part][0], x // SCALES[part][1]
            for first in range(0, GRIDS[part][0], LAYERS_AT_ONCE):
                for z in tl.static_range(min(GRIDS[part][0], LAYERS_AT_ONCE)):
                    key = cell_key(tl.where(lands, first + z, -1), own_y, own_x, GRIDS[part])
                    found = find_rows(occupancies[part], ranks[part], key, capacities[part])
                    present = (found >= 0) & (column < CHANNELS)
                    total += tl.load(sources[part] + found * CHANNELS + column, present, 0)
        written = (row < used) & (column < CHANNELS)
        tl.store(output + row * CHANNELS + column, total.to(output.dtype.element_ty), written)
        if flag is not None:
            raise_flag(flag, written & overflows_half(total))
