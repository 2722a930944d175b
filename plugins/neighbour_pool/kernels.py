"""The kernels that find each centre's neighbours, among sites or points, and pool them.

ORIGIN and CELL are x, y, z, and GRID is z, y, x.
"""

import triton
import triton.language as tl

from pointdet.device_functions import await_inputs, is_finite, overflows_half, rows_in_use
from pointdet.layers.primitives.site_index.kernels import cell_key, find_rows, load_site, popcount
from pointdet.plugins.point_sampling.kernels import load_xyz, squared_length

OUTSIDE = tl.constexpr(float(1 << 20))  # cells: beyond any grid, and safe to make an integer
NOWHERE = tl.constexpr(float("inf"))
BOXES = tl.constexpr(128)  # tested in one step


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


@triton.jit
def bound_runs(
    points: tl.tensor,  # [max_points, COLUMNS]
    point_count: tl.tensor,  # [] points in use
    max_points: tl.tensor,
    order: tl.tensor,  # [max_listed] rows of `points` or -1; None lists them as they are
    listed_count: tl.tensor,  # [] entries in use
    max_listed: tl.tensor,
    places: tl.tensor,  # [3, runs, RUN] out: x, y and z in that order, infinite for no point
    bounds: tl.tensor,  # [6, runs] out: each run's lowest x, y, z, then its highest
    runs: tl.tensor,
    COLUMNS: tl.constexpr,
    RUN: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Lays the points out by axis, and finds the bounding box of each run."""
    await_inputs(OVERLAP)
    total, rows = rows_in_use(listed_count, max_listed), rows_in_use(point_count, max_points)
    for run in range(tl.program_id(0), tl.cdiv(total, RUN), tl.num_programs(0)):
        entry = run * RUN + tl.arange(0, RUN)
        row = entry if order is None else tl.load(order + entry, entry < total, -1)
        live = (row >= 0) & (row < rows)
        at = load_xyz(points, row, live, COLUMNS)
        live &= is_finite(at[0]) & is_finite(at[1]) & is_finite(at[2])
        for axis in tl.static_range(3):
            place = tl.where(live, at[axis], NOWHERE)
            tl.store(places + axis * runs * RUN + entry, place)
            tl.store(bounds + axis * runs + run, tl.min(place))
            tl.store(bounds + (3 + axis) * runs + run, tl.max(tl.where(live, place, -NOWHERE)))


@triton.jit
def _gap(low: tl.tensor, high: tl.tensor, live: tl.tensor, at: tl.tensor) -> tl.tensor:
    """Returns the distance from `at` to intervals on one axis."""
    below, above = tl.load(low, live, NOWHERE) - at, at - tl.load(high, live, 0)
    return tl.maximum(tl.maximum(below, above), 0.0)


@triton.jit
def ball_query(
    centers: tl.tensor,  # [capacity, COLUMNS]
    count: tl.tensor,  # [] centres in use
    capacity: tl.tensor,
    order: tl.tensor,  # [max_listed] or None, as for `bound_runs`
    listed_count: tl.tensor,  # [] entries in use
    max_listed: tl.tensor,
    places: tl.tensor,  # [3, runs, RUN] from `bound_runs`
    bounds: tl.tensor,  # [6, runs] likewise
    runs: tl.tensor,
    table: tl.tensor,  # [NEIGHBOURS, capacity] out: rows of points, then -1
    SQUARED_RADIUS: tl.constexpr,
    NEIGHBOURS: tl.constexpr,
    COLUMNS: tl.constexpr,
    RUN: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Lists the first points in each centre's ball, in their order. One warp takes a centre."""
    await_inputs(OVERLAP)
    used = tl.cdiv(rows_in_use(listed_count, max_listed), RUN)
    for center in range(tl.program_id(0), rows_in_use(count, capacity), tl.num_programs(0)):
        x, y, z = load_xyz(centers, center, center >= 0, COLUMNS)
        taken, first = 0, 0
        while (first < used) & (taken < NEIGHBOURS):
            box = first + tl.arange(0, BOXES)
            low, high, live = bounds + box, bounds + 3 * runs + box, box < used
            gap = squared_length(
                _gap(low, high, live, x),
                _gap(low + runs, high + runs, live, y),
                _gap(low + 2 * runs, high + 2 * runs, live, z),
            )
            touched = tl.where(live & (gap < SQUARED_RADIUS), box, used)
            run = tl.min(touched)
            while (run < used) & (taken < NEIGHBOURS):
                entry = run * RUN + tl.arange(0, RUN)
                dx = tl.load(places + entry) - x
                dy = tl.load(places + runs * RUN + entry) - y
                dz = tl.load(places + 2 * runs * RUN + entry) - z
                inside = squared_length(dx, dy, dz) < SQUARED_RADIUS
                found = tl.sum(inside.to(tl.int32))
                if found > 0:
                    slot = taken + tl.cumsum(inside.to(tl.int32), 0) - 1
                    row = entry if order is None else tl.load(order + entry, inside)
                    tl.store(table + slot * capacity + center, row, inside & (slot < NEIGHBOURS))
                taken += found
                run = tl.min(tl.where(touched > run, touched, used))
            first += BOXES
        rest = tl.arange(0, triton.next_power_of_2(NEIGHBOURS))
        tl.store(table + rest * capacity + center, -1, (rest >= taken) & (rest < NEIGHBOURS))


@triton.jit
def _times(values: tl.tensor, weight: tl.tensor) -> tl.tensor:
    return tl.dot(values.to(weight.dtype), weight, input_precision="tf32x3")


@triton.jit
def pool_neighbours(
    table: tl.tensor,  # [NEIGHBOURS, capacity] rows of `points`, then -1
    centers: tl.tensor,  # [capacity, CENTER_COLUMNS]
    count: tl.tensor,  # [] centres in use
    capacity: tl.tensor,
    points: tl.tensor,  # [max_points, COLUMNS]
    point_count: tl.tensor,  # [] points in use
    max_points: tl.tensor,
    features: tl.tensor,  # [max_points, CHANNELS[0]] added to the first layer's output, or None
    first_weight: tl.tensor,  # [COLUMNS, HIDDEN]
    first_bias: tl.tensor,  # [HIDDEN]
    second_weight: tl.tensor,  # [HIDDEN, LAST]
    second_bias: tl.tensor,  # [LAST]
    output: tl.tensor,  # [capacity, CHANNELS[1]] out
    flag: tl.tensor,  # [] out: set on FP16 overflow; None in FP32
    CENTER_COLUMNS: tl.constexpr,
    COLUMNS: tl.constexpr,
    NEIGHBOURS: tl.constexpr,
    CHANNELS: tl.constexpr,  # of the two layers
    POOL_FIRST: tl.constexpr,  # the maximum comes between them
    HIDDEN: tl.constexpr,  # this and LAST are CHANNELS, padded
    LAST: tl.constexpr,
    BLOCK: tl.constexpr,  # centres
    OVERLAP: tl.constexpr,
) -> None:
    """Computes `PoolNeighbours`. A tile has a row for each centre, and takes neighbours in turn."""
    await_inputs(OVERLAP)
    total, sources = rows_in_use(count, capacity), rows_in_use(point_count, max_points)
    hidden, last = tl.arange(0, HIDDEN)[None, :], tl.arange(0, LAST)[None, :]
    slots = tl.arange(0, triton.next_power_of_2(NEIGHBOURS))[None, :]
    weight = tl.load(second_weight + tl.arange(0, HIDDEN)[:, None] * LAST + last)
    for start in range(tl.program_id(0) * BLOCK, total, tl.num_programs(0) * BLOCK):
        center = (start + tl.arange(0, BLOCK))[:, None]
        live = center < total
        at = load_xyz(centers, center, live, CENTER_COLUMNS)
        filled = tl.load(table + slots * capacity + center, live & (slots < NEIGHBOURS), -1) >= 0
        first_row = tl.load(table + center, live, -1)
        peak = tl.zeros([BLOCK, HIDDEN], tl.float32)  # after the first layer's ReLU
        result = tl.full([BLOCK, LAST], float("-inf"), tl.float32)
        following = first_row
        for slot in range(1, tl.max(tl.where(filled, slots, 0)) + 2):
            # An empty slot repeats the first neighbour, which leaves the maximum as it is.
            row = tl.where(following < 0, first_row, following)
            following = tl.load(table + slot * capacity + center, live & (slot < NEIGHBOURS), -1)
            present = (row >= 0) & (row < sources)
            values = tl.broadcast_to(tl.load(first_bias + hidden), BLOCK, HIDDEN)
            if features is not None:
                wanted = present & (hidden < CHANNELS[0])
                values += tl.load(features + row * CHANNELS[0] + hidden, wanted, 0)
            for column in tl.static_range(COLUMNS):
                own = tl.load(points + row * COLUMNS + column, present, 0)
                if column < 3:
                    own = tl.where(present, own - at[column], 0.0)
                values += own * tl.load(first_weight + column * HIDDEN + hidden)
            peak = tl.maximum(peak, values)
            if not POOL_FIRST:
                result = tl.maximum(result, _times(tl.maximum(values, 0.0), weight))
        if POOL_FIRST:
            result = _times(peak, weight)
        result = tl.maximum(result + tl.load(second_bias + last), 0.0)
        tl.store(output + center * CHANNELS[1] + last, result, live & (last < CHANNELS[1]))
        if flag is not None:
            tl.store(flag, 1, overflows_half(tl.maximum(tl.max(peak), tl.max(result))))
