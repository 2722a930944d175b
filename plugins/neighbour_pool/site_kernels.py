"""Kernels that place sparse sites in metres. ORIGIN and CELL are x, y, z; GRID is z, y, x."""

import triton
import triton.language as tl

from pointdet.device_functions import await_inputs, rows_in_use
from pointdet.layers.primitives.site_index.kernels import cell_key, find_rows, load_site, popcount
from pointdet.plugins.point_sampling.kernels import load_xyz

OUTSIDE = tl.constexpr(float(1 << 20))  # cells: beyond any grid, and safe to make an integer


@triton.jit
def _in_cells(metres: tl.tensor, ORIGIN: tl.constexpr, CELL: tl.constexpr) -> tl.tuple:
    """Returns a place on one axis, counted in cells, and the cell that holds it."""
    place = tl.div_rn(metres - ORIGIN, CELL)
    place = tl.where(tl.abs(place) < OUTSIDE, place, OUTSIDE)
    return place, tl.floor(place).to(tl.int32)


@triton.jit
def site_centers(
    coords: tl.tensor,  # [capacity, 4] sample, z, y, x
    count: tl.tensor,  # [] sites in use
    capacity: tl.tensor,
    output: tl.tensor,  # [capacity, 3] out: x, y, z
    ORIGIN: tl.constexpr,
    CELL: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Writes the middle of each site's cell, in metres."""
    await_inputs(OVERLAP)
    total = rows_in_use(count, capacity)
    for start in range(tl.program_id(0) * BLOCK, total, tl.num_programs(0) * BLOCK):
        row = start + tl.arange(0, BLOCK)
        site = load_site(coords, row, row < total)
        for axis in tl.static_range(3):
            center = (site[2 - axis] + 0.5) * CELL[axis] + ORIGIN[axis]
            tl.store(output + row * 3 + axis, center, row < total)


@triton.jit
def claim_sites(
    points: tl.tensor,  # [capacity, COLUMNS]
    count: tl.tensor,  # [] points in use
    capacity: tl.tensor,
    occupancy: tl.tensor,  # [words] the site index's bits
    ranks: tl.tensor,  # [words] and its prefix sums
    max_sites: tl.tensor,
    firsts: tl.tensor,  # [max_sites] out, zeroed: `capacity` less the site's first point
    rows: tl.tensor,  # [capacity] out: each point's site, or -1
    ORIGIN: tl.constexpr,
    CELL: tl.constexpr,
    GRID: tl.constexpr,
    COLUMNS: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Finds each point's site, and each site's first point."""
    await_inputs(OVERLAP)
    total = rows_in_use(count, capacity)
    for start in range(tl.program_id(0) * BLOCK, total, tl.num_programs(0) * BLOCK):
        point = start + tl.arange(0, BLOCK)
        x, y, z = load_xyz(points, point, point < total, COLUMNS)
        key = cell_key(
            _in_cells(z, ORIGIN[2], CELL[2])[1],
            _in_cells(y, ORIGIN[1], CELL[1])[1],
            _in_cells(x, ORIGIN[0], CELL[0])[1],
            GRID,
        )
        row = find_rows(occupancy, ranks, tl.where(point < total, key, -1), max_sites)
        tl.store(rows + point, row, point < total)
        tl.atomic_max(firsts + row, capacity - point, row >= 0, sem="relaxed")


@triton.jit
def keep_firsts(
    count: tl.tensor,  # [] points in use
    capacity: tl.tensor,
    firsts: tl.tensor,  # [sites] from `claim_sites`
    rows: tl.tensor,  # [capacity] in and out
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Sets a point's row to -1 unless it is the first point of its site."""
    await_inputs(OVERLAP)
    total = rows_in_use(count, capacity)
    for start in range(tl.program_id(0) * BLOCK, total, tl.num_programs(0) * BLOCK):
        point = start + tl.arange(0, BLOCK)
        row = tl.load(rows + point, point < total, -1)
        later = tl.load(firsts + row, row >= 0, 0) != capacity - point
        tl.store(rows + point, -1, (row >= 0) & later)


@triton.jit
def _sites_between(
    occupancy: tl.tensor, ranks: tl.tensor, key: tl.tensor, cells: tl.tensor
) -> tl.tuple:
    """Returns the first row, and the number of rows, in up to 31 cells from `key` on."""
    word, bit = key >> 5, key & 31
    low = tl.load(occupancy + word, cells > 0, 0)
    high = tl.load(occupancy + word + 1, bit + cells > 32, 0)
    both = high.to(tl.int64) << 32 | low.to(tl.uint32, bitcast=True).to(tl.int64)
    found = popcount((both >> bit).to(tl.int32) & ~(-1 << cells))
    # An empty word has no rank.
    first = tl.load(ranks + word + (low == 0).to(tl.int32), found > 0, 0)
    return first + popcount(low & ~(-1 << bit)), found


@triton.jit
def voxel_query(
    centers: tl.tensor,  # [capacity, COLUMNS]
    count: tl.tensor,  # [] centres in use
    capacity: tl.tensor,
    occupancy: tl.tensor,  # [words] the site index's bits
    ranks: tl.tensor,  # [words] and its prefix sums
    table: tl.tensor,  # [NEIGHBOURS, capacity] out: rows of sites, then -1
    ORIGIN: tl.constexpr,
    CELL: tl.constexpr,
    GRID: tl.constexpr,
    REACH: tl.constexpr,  # z, y, x cells on each side of a centre's own
    SQUARED_RADIUS: tl.constexpr,
    NEIGHBOURS: tl.constexpr,
    COLUMNS: tl.constexpr,
    BLOCK: tl.constexpr,
    LINES: tl.constexpr,  # taken in one step
    OVERLAP: tl.constexpr,
) -> None:
    """Lists the first sites in each centre's window and ball.

    A line of cells along x cuts both in one run, whose sites have consecutive rows. So a thread
    takes a line, and needs no more than two words of the index for it.
    """
    await_inputs(OVERLAP)
    total = rows_in_use(count, capacity)
    ACROSS: tl.constexpr = 2 * REACH[1] + 1
    ALL: tl.constexpr = (2 * REACH[0] + 1) * ACROSS
    for start in range(tl.program_id(0) * BLOCK, total, tl.num_programs(0) * BLOCK):
        center = (start + tl.arange(0, BLOCK))[:, None]
        at = load_xyz(centers, center, center < total, COLUMNS)
        at_x, own_x = _in_cells(at[0], ORIGIN[0], CELL[0])
        at_y, own_y = _in_cells(at[1], ORIGIN[1], CELL[1])
        at_z, own_z = _in_cells(at[2], ORIGIN[2], CELL[2])
        taken = tl.zeros([BLOCK, 1], tl.int32)
        for first_line in range(0, ALL, LINES):
            line = first_line + tl.arange(0, LINES)[None, :]
            z, y = own_z + line // ACROSS - REACH[0], own_y + line % ACROSS - REACH[1]
            dz, dy = (z + 0.5 - at_z) * CELL[2], (y + 0.5 - at_y) * CELL[1]
            left = tl.fma(-dy, dy, tl.fma(-dz, dz, SQUARED_RADIUS))
            half = tl.div_rn(tl.sqrt_rn(tl.maximum(left, 0.0)), CELL[0])
            low = tl.maximum(tl.ceil(at_x - 0.5 - half).to(tl.int32), own_x - REACH[2])
            high = tl.minimum(tl.floor(at_x - 0.5 + half).to(tl.int32), own_x + REACH[2])
            low, high = tl.maximum(low, 0), tl.minimum(high, GRID[2] - 1)
            key = cell_key(z, y, low, GRID)
            wanted = (center < total) & (taken < NEIGHBOURS) & (line < ALL)
            cells = tl.where(wanted & (left >= 0) & (key >= 0) & (low <= high), high - low + 1, 0)
            row, found = _sites_between(occupancy, ranks, key, cells)
            slot = taken + tl.cumsum(found, 1) - found
            taken += tl.sum(found, 1, keep_dims=True)
            found = tl.minimum(found, NEIGHBOURS - slot)
            for step in range(tl.max(found)):
                tl.store(table + (slot + step) * capacity + center, row + step, step < found)
        for first_slot in range(0, NEIGHBOURS, LINES):
            rest = first_slot + tl.arange(0, LINES)[None, :]
            empty = (center < total) & (rest >= taken) & (rest < NEIGHBOURS)
            tl.store(table + rest * capacity + center, -1, empty)
