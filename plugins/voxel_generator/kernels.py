"""Voxelisation that gives the same result as a loop over the points in order.

`locate_points` marks the occupied cells, ranking the site index numbers them, `claim_slots` picks
each voxel's first points, and `gather_points` copies or averages those.
"""

import triton
import triton.language as tl

from pointdet.device_functions import await_inputs, is_finite, rows_in_use
from pointdet.layers.primitives.site_index.kernels import cell_key, find_rows, occupy, store_site

# A slot holds this less the point's index, so that earlier points are larger and empty is zero.
FIRST_CLAIM = tl.constexpr(2**31 - 1)


@triton.jit
def _cell(
    values: tl.tensor, ORIGIN: tl.constexpr, VOXEL: tl.constexpr, CELLS: tl.constexpr
) -> tl.tensor:
    """Returns a point's cell along one axis, or -1 outside the grid."""
    # Triton's `/` is approximate, which would move points on a boundary to the next cell.
    place = tl.div_rn(values - ORIGIN, tl.full(values.shape, VOXEL, tl.float32))
    return tl.where((place >= 0) & (place < CELLS), place, -1.0).to(tl.int32)


@triton.jit
def locate_points(
    keys: tl.tensor,  # [max_points] out: the cell's key, or -1 for a point that is left out
    point_size: tl.tensor,  # [] points in use
    max_points: tl.tensor,
    points: tl.tensor,  # [max_points, FEATURES] x, y, z first
    occupancy: tl.tensor,  # [words] out, zeroed
    dropped: tl.tensor,  # [] out, zeroed: points with a value that is not finite
    ORIGIN: tl.constexpr,  # x, y, z of the grid's corner, in metres
    VOXEL: tl.constexpr,  # x, y, z size, in metres
    GRID: tl.constexpr,  # z, y, x cells
    IGNORE_Z: tl.constexpr,  # every point is in the lowest layer
    CROP: tl.constexpr,  # min x, y, z and max x, y, z, which points lie strictly within; or ()
    FEATURES: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Finds each point's cell, and sets that cell's occupancy bit."""
    await_inputs(OVERLAP)
    total = rows_in_use(point_size, max_points)
    for start in range(tl.program_id(0) * BLOCK, total, tl.num_programs(0) * BLOCK):
        point = start + tl.arange(0, BLOCK)
        live = point < total
        record = points + point * FEATURES
        finite = live
        for column in tl.static_range(FEATURES):
            finite &= is_finite(tl.load(record + column, live, 0))
        x = _cell(tl.load(record, live, 0), ORIGIN[0], VOXEL[0], GRID[2])
        y = _cell(tl.load(record + 1, live, 0), ORIGIN[1], VOXEL[1], GRID[1])
        z = _cell(tl.load(record + 2, live, 0), ORIGIN[2], VOXEL[2], GRID[0])
        if IGNORE_Z:
            z = tl.zeros_like(z)
        key = tl.where(finite, cell_key(z, y, x, GRID), -1)
        for axis in tl.static_range(len(CROP) // 2):
            along = tl.load(record + axis, live, 0)
            key = tl.where((along > CROP[axis]) & (along < CROP[axis + 3]), key, -1)
        tl.store(keys + point, key, live)
        # Atomics on one word queue up, and a lidar gives a voxel its points one after another.
        before = tl.gather(key, tl.maximum(tl.arange(0, BLOCK) - 1, 0), 0)
        occupy(occupancy, tl.where((key != before) | (point == start), key, -1))
        bad = tl.sum((live & ~finite).to(tl.int32))
        tl.atomic_add(dropped, bad, bad > 0, sem="relaxed")


@triton.jit
def store_key(
    coords: tl.tensor, row: tl.tensor, key: tl.tensor, GRID: tl.constexpr, SAMPLE: tl.constexpr
) -> None:
    """Writes the cell with this key to `coords` [rows, 4], unless `row` is -1."""
    line, x = key // GRID[2], (key % GRID[2]).to(tl.int32)
    z, y = (line // GRID[1]).to(tl.int32), (line % GRID[1]).to(tl.int32)
    store_site(coords, row, z, y, x, SAMPLE)


@triton.jit
def claim_slots(
    keys: tl.tensor,  # [max_points] from `locate_points`
    point_size: tl.tensor,  # [] points in use
    max_points: tl.tensor,
    occupancy: tl.tensor,  # [words] the site index's bits
    ranks: tl.tensor,  # [words] and its prefix sums
    slots: tl.tensor,  # [max_voxels, SLOTS] out, zeroed: FIRST_CLAIM - point, or 0
    max_voxels: tl.tensor,
    coords: tl.tensor,  # [max_voxels, 4] out, or None: SAMPLE, z, y, x
    SLOTS: tl.constexpr,
    LOOK_BACK: tl.constexpr,  # points
    SAMPLE: tl.constexpr,
    GRID: tl.constexpr,  # z, y, x cells
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Gives each voxel its first SLOTS points, by a concurrent insertion sort.

    Each slot keeps the best claim and passes the other one on. Whatever order the threads arrive
    in, slot i ends up with the voxel's i-th point. A point that finds k others of its voxel
    just before it in the cloud cannot be among the first k, so it starts at slot k. In a lidar's
    order, that saves most of the atomics on crowded voxels.
    """
    await_inputs(OVERLAP)
    total = rows_in_use(point_size, max_points)
    for start in range(tl.program_id(0) * BLOCK, total, tl.num_programs(0) * BLOCK):
        point = start + tl.arange(0, BLOCK)
        key = tl.load(keys + point, point < total, -1)
        voxel = find_rows(occupancy, ranks, key, max_voxels)
        if coords is not None:
            store_key(coords, voxel, key, GRID, SAMPLE)
        claim = tl.where(voxel >= 0, FIRST_CLAIM - point, 0)
        slot = tl.zeros([BLOCK], tl.int32)
        for back in tl.static_range(1, LOOK_BACK + 1):
            slot += (tl.load(keys + point - back, (claim > 0) & (point >= back), -1) == key).to(
                tl.int32
            )
        if start >= tl.num_programs(0) * BLOCK:  # By now, crowded voxels hold better claims.
            worst = tl.load(slots + voxel * SLOTS + SLOTS - 1, claim > 0, 0, volatile=True)
            claim = tl.where(claim > worst, claim, 0)
        for _ in range(SLOTS):
            claim = tl.where(slot < SLOTS, claim, 0)
            held = tl.atomic_max(slots + voxel * SLOTS + slot, claim, claim > 0, sem="relaxed")
            claim = tl.where(claim > 0, tl.minimum(held, claim), 0)
            slot += 1


@triton.jit
def keep_first_voxels(
    keys: tl.tensor,  # [max_points] from `locate_points`
    point_size: tl.tensor,  # [] points in use
    max_points: tl.tensor,
    occupancy: tl.tensor,  # [words] the site index of all voxels
    ranks: tl.tensor,  # [words] and its prefix sums
    firsts: tl.tensor,  # [max_voxels] each voxel's first claim, from `claim_slots`
    max_voxels: tl.tensor,
    kept: tl.tensor,  # [words] out, zeroed: the occupancy of the voxels that stay
    limit: tl.tensor,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Marks the first `limit` voxels in the order that the points open them. One program runs."""
    await_inputs(OVERLAP)
    total = rows_in_use(point_size, max_points)
    seen = 0
    for start in range(0, total, BLOCK):
        point = start + tl.arange(0, BLOCK)
        key = tl.load(keys + point, point < total, -1)
        voxel = find_rows(occupancy, ranks, key, max_voxels)
        opens = tl.load(firsts + voxel, voxel >= 0, 0) == FIRST_CLAIM - point
        occupy(kept, tl.where(opens & (seen + tl.cumsum(opens.to(tl.int32), 0) <= limit), key, -1))
        seen += tl.sum(opens.to(tl.int32))


@triton.jit
def _load_claimed(
    points: tl.tensor, claim: tl.tensor, column: tl.tensor, FEATURES: tl.constexpr
) -> tl.tensor:
    """Loads the features of the point that made `claim`, or zeros for an empty slot."""
    record = points + tl.where(claim > 0, FIRST_CLAIM - claim, 0) * FEATURES
    return tl.load(record + column, (claim > 0) & (column < FEATURES), 0)


@triton.jit
def gather_points(
    points: tl.tensor,  # [max_points, FEATURES]
    slots: tl.tensor,  # [max_voxels, SLOTS] from `claim_slots`
    voxel_num: tl.tensor,  # [] voxels in use
    max_voxels: tl.tensor,
    features: tl.tensor,  # [max_voxels, SLOTS, FEATURES] out; with MEAN, no SLOTS axis
    point_num: tl.tensor,  # [max_voxels] out: slots in use
    MEAN: tl.constexpr,
    SLOTS: tl.constexpr,
    FEATURES: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Copies each slot's point, or with MEAN averages each voxel's."""
    await_inputs(OVERLAP)
    total = rows_in_use(voxel_num, max_voxels) * (1 if MEAN else SLOTS)
    column = tl.arange(0, triton.next_power_of_2(FEATURES))[None, :]
    for start in range(tl.program_id(0) * BLOCK, total, tl.num_programs(0) * BLOCK):
        row = (start + tl.arange(0, BLOCK))[:, None]
        live = row < total
        if MEAN:
            values = tl.zeros([BLOCK, column.shape[1]], tl.float32)
            count = tl.zeros([BLOCK, 1], tl.int32)
            for slot in tl.range(SLOTS, loop_unroll_factor=min(SLOTS, 16)):
                claim = tl.load(slots + row * SLOTS + slot, live, 0)
                values += _load_claimed(points, claim, column, FEATURES)
                count += (claim > 0).to(tl.int32)
            values = tl.div_rn(values, tl.maximum(count, 1).to(tl.float32))
            tl.store(point_num + row, count, live)
        else:
            claim = tl.load(slots + row, live, 0)
            following = tl.load(slots + row + 1, live & (row % SLOTS < SLOTS - 1), 0)
            values = _load_claimed(points, claim, column, FEATURES)
            tl.store(point_num + row // SLOTS, row % SLOTS + 1, (claim > 0) & (following == 0))
        tl.store(features + row * FEATURES + column, values, live & (column < FEATURES))
