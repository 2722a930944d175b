"""Sums and maxima over each voxel's points, by integer atomics, whose order does not matter."""

import triton
import triton.language as tl

from pointdet.device_functions import await_inputs, overflows_half, raise_flag, rows_in_use
from pointdet.layers.primitives.site_index.kernels import find_rows
from pointdet.plugins.voxel_generator.kernels import store_key

LOWEST = tl.constexpr(-(2**31))  # below every float, as `_ordered` encodes them


@triton.jit
def sum_points(
    points: tl.tensor,  # [max_points, FEATURES]
    keys: tl.tensor,  # [max_points] each point's cell, or -1
    point_size: tl.tensor,  # [] points in use
    max_points: tl.tensor,
    occupancy: tl.tensor,  # [words] the site index's bits
    ranks: tl.tensor,  # [words] and its prefix sums
    max_voxels: tl.tensor,
    sums: tl.tensor,  # [max_voxels, FEATURES + 1] out, zeroed: values times SCALE, then the count
    coords: tl.tensor,  # [max_voxels, 4] out: SAMPLE, z, y, x
    point_voxel: tl.tensor,  # [max_points] out
    flag: tl.tensor,  # [] out: set if a value reaches LARGEST
    SCALE: tl.constexpr,
    LARGEST: tl.constexpr,
    SAMPLE: tl.constexpr,
    GRID: tl.constexpr,  # z, y, x cells
    FEATURES: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Finds each point's voxel, and adds the point to it in fixed point."""
    await_inputs(OVERLAP)
    total = rows_in_use(point_size, max_points)
    column = tl.arange(0, triton.next_power_of_2(FEATURES + 1))[None, :]
    for start in range(tl.program_id(0) * BLOCK, total, tl.num_programs(0) * BLOCK):
        point = start + tl.arange(0, BLOCK)
        key = tl.load(keys + point, point < total, -1)
        voxel = find_rows(occupancy, ranks, key, max_voxels)
        tl.store(point_voxel + point, voxel, point < total)
        store_key(coords, voxel, key, GRID, SAMPLE)
        inside = (voxel >= 0)[:, None]
        values = tl.load(
            points + point[:, None] * FEATURES + column, inside & (column < FEATURES), 0
        )
        raise_flag(flag, tl.abs(values) >= LARGEST)
        terms = tl.where(column < FEATURES, (values * SCALE).to(tl.int64), 1)
        place = sums + voxel[:, None] * (FEATURES + 1) + column
        tl.atomic_add(place, terms, inside & (column <= FEATURES), sem="relaxed")


@triton.jit
def divide_sums(
    sums: tl.tensor,  # [max_voxels, FEATURES + 1] from `sum_points`
    voxel_num: tl.tensor,  # [] voxels in use
    max_voxels: tl.tensor,
    means: tl.tensor,  # [max_voxels, FEATURES] out
    SCALE: tl.constexpr,
    FEATURES: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Turns fixed-point sums into means."""
    await_inputs(OVERLAP)
    total = rows_in_use(voxel_num, max_voxels)
    column = tl.arange(0, triton.next_power_of_2(FEATURES))[None, :]
    for start in range(tl.program_id(0) * BLOCK, total, tl.num_programs(0) * BLOCK):
        voxel = (start + tl.arange(0, BLOCK))[:, None]
        live = (voxel < total) & (column < FEATURES)
        row = sums + voxel * (FEATURES + 1)
        count = tl.load(row + FEATURES, voxel < total, 1).to(tl.float32)
        values = tl.load(row + column, live, 0).to(tl.float32)
        tl.store(means + voxel * FEATURES + column, tl.div_rn(values, count * SCALE), live)


@triton.jit
def _ordered(bits: tl.tensor) -> tl.tensor:
    """Maps a float's bits to an integer that compares as the float does, and back again."""
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)


@triton.jit
def _raise_to(maxima: tl.tensor, values: tl.tensor, live: tl.tensor, GROUP: tl.constexpr) -> None:
    """Raises the maxima to those of each group in `values` (channels, GROUP * groups).

    The tensor cores leave every eighth column in one thread, so it finds a group's maximum alone.
    """
    largest = tl.max(values.reshape(values.shape[0], GROUP, values.shape[1] // GROUP), 1)
    tl.atomic_max(maxima, _ordered(largest.to(tl.int32, bitcast=True)), live, sem="relaxed")


@triton.jit
def _read(maxima: tl.tensor, live: tl.tensor) -> tl.tensor:
    return _ordered(tl.load(maxima, live, 0)).to(tl.float32, bitcast=True)


@triton.jit
def clear_maxima(
    maxima: tl.tensor,  # [max_voxels, FIRST + SECOND] out
    voxel_num: tl.tensor,  # [] voxels in use
    max_voxels: tl.tensor,
    FIRST: tl.constexpr,
    SECOND: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Starts the maxima of the voxels in use below any value."""
    await_inputs(OVERLAP)
    total = rows_in_use(voxel_num, max_voxels) * (FIRST + SECOND)
    for start in range(tl.program_id(0) * BLOCK, total, tl.num_programs(0) * BLOCK):
        place = start + tl.arange(0, BLOCK)
        tl.store(maxima + place, LOWEST, place < total)


@triton.jit
def pool_points(
    points: tl.tensor,  # [max_points, FEATURES]
    max_points: tl.tensor,
    members: tl.tensor,  # [max_points, GROUP] points of one voxel in a row; None if GROUP is 1
    group_voxel: tl.tensor,  # [max_points] that voxel, or -1
    group_num: tl.tensor,  # [] groups in use
    max_voxels: tl.tensor,
    means: tl.tensor,  # [max_voxels, FEATURES]
    coords: tl.tensor,  # [max_voxels, 4] sample, z, y, x
    weight: tl.tensor,  # [HIDDEN, DEPTH] the first layer's, padded with zeros
    bias: tl.tensor,  # [HIDDEN]
    point_weight: tl.tensor,  # [LAST, HIDDEN] the second layer's for a point's values, or None
    maxima: tl.tensor,  # [max_voxels, FIRST + SECOND] in and out, as `_ordered` integers
    ORIGIN: tl.constexpr,  # x, y, z of the grid's corner, in metres
    VOXEL: tl.constexpr,  # x, y, z size, in metres
    FEATURES: tl.constexpr,
    FIRST: tl.constexpr,  # the first layer's channels
    SECOND: tl.constexpr,  # the second's, or 0
    DEPTH: tl.constexpr,
    HIDDEN: tl.constexpr,
    LAST: tl.constexpr,
    GROUP: tl.constexpr,
    GROUPS: tl.constexpr,  # to a tile
    COLUMNS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Takes each voxel's maximum of the first layer's output h, and of `h @ point_weight`.

    The second layer also sees the voxel's maximum of h. That term and the bias are the same for
    all its points, so `finish_voxels` adds them afterwards, and the points are read only once.
    Tiles have a column for each point.
    """
    await_inputs(OVERLAP)
    total = rows_in_use(group_num, max_points)
    column, hidden = tl.arange(0, DEPTH)[:, None], tl.arange(0, HIDDEN)[:, None]
    first_weight = tl.load(weight + hidden * DEPTH + tl.arange(0, DEPTH)[None, :])
    lane = tl.arange(0, GROUP * GROUPS)[None, :]
    source = tl.where(column < FEATURES, column, (column - FEATURES) % 3)
    from_mean = (column >= FEATURES) & (column < FEATURES + 3)
    from_center = (column >= FEATURES + 3) & (column < FEATURES + 6)
    size = tl.where(source == 0, VOXEL[0], tl.where(source == 1, VOXEL[1], VOXEL[2]))
    corner = tl.where(source == 0, ORIGIN[0], tl.where(source == 1, ORIGIN[1], ORIGIN[2]))
    for start in range(tl.program_id(0) * GROUPS, total, tl.num_programs(0) * GROUPS):
        group = start + lane % GROUPS
        point = group
        if members is not None:
            point = tl.load(members + group * GROUP + lane // GROUPS, group < total, 0)
        voxel = tl.load(group_voxel + group, group < total, -1)
        live = (voxel >= 0) & (voxel < max_voxels)
        values = tl.load(points + point * FEATURES + source, live & (column < FEATURES + 6), 0)
        values -= tl.load(means + voxel * FEATURES + source, live & from_mean, 0)
        cell = tl.load(coords + voxel * 4 + 3 - source, live & from_center, 0)
        values -= tl.where(from_center, (cell + 0.5) * size + corner, 0.0)
        distance = tl.sqrt(tl.sum(tl.where(column < 3, values * values, 0.0), 0))
        values = tl.where(column == FEATURES + 6, distance[None, :], values)
        values = tl.dot(first_weight, values, input_precision="tf32x3")
        values = tl.maximum(values + tl.load(bias + hidden), 0.0)
        each = start + tl.arange(0, GROUPS)[None, :]
        owner = tl.load(group_voxel + each, each < total, -1)
        row, owned = maxima + owner * (FIRST + SECOND), (owner >= 0) & (owner < max_voxels)
        _raise_to(row + hidden, values, owned & (hidden < FIRST), GROUP)
        if point_weight is not None:
            values = values.to(point_weight.dtype.element_ty)
            for lowest in range(0, LAST, COLUMNS):
                channel = lowest + tl.arange(0, COLUMNS)[:, None]
                block = tl.load(point_weight + channel * HIDDEN + tl.arange(0, HIDDEN)[None, :])
                own = tl.dot(block, values, input_precision="tf32x3")
                _raise_to(row + FIRST + channel, own, owned & (channel < SECOND), GROUP)


@triton.jit
def _store(output: tl.tensor, flag: tl.tensor, values: tl.tensor, live: tl.tensor) -> None:
    tl.store(output, tl.maximum(values, 0.0), live)
    if flag is not None:
        raise_flag(flag, live & overflows_half(values))


@triton.jit
def finish_voxels(
    maxima: tl.tensor,  # [max_voxels, FIRST + SECOND] from `pool_points`
    voxel_num: tl.tensor,  # [] voxels in use
    max_voxels: tl.tensor,
    voxel_weight: tl.tensor,  # [HIDDEN, LAST] the second layer's for the voxel's maximum, or None
    bias: tl.tensor,  # [LAST] or None
    output: tl.tensor,  # [max_voxels, SECOND or FIRST] out
    flag: tl.tensor,  # [] out: set on FP16 overflow; None in FP32
    FIRST: tl.constexpr,
    SECOND: tl.constexpr,
    HIDDEN: tl.constexpr,
    LAST: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Gives the first layer's maxima, or completes the second layer with them."""
    await_inputs(OVERLAP)
    total = rows_in_use(voxel_num, max_voxels)
    hidden = tl.arange(0, HIDDEN)[None, :]
    for start in range(tl.program_id(0) * ROWS, total, tl.num_programs(0) * ROWS):
        voxel = (start + tl.arange(0, ROWS))[:, None]
        row = maxima + voxel * (FIRST + SECOND)
        largest = _read(row + hidden, (voxel < total) & (hidden < FIRST))
        if voxel_weight is None:
            _store(
                output + voxel * FIRST + hidden, flag, largest, (voxel < total) & (hidden < FIRST)
            )
        else:
            for lowest in range(0, LAST, COLUMNS):
                channel = lowest + tl.arange(0, COLUMNS)[None, :]
                live = (voxel < total) & (channel < SECOND)
                values = _read(row + FIRST + channel, live) + tl.load(bias + channel)
                block = tl.load(voxel_weight + tl.arange(0, HIDDEN)[:, None] * LAST + channel)
                values += tl.dot(largest.to(block.dtype), block, input_precision="tf32x3")
                _store(output + voxel * SECOND + channel, flag, values, live)


@triton.jit
def count_points(
    point_voxel: tl.tensor,  # [max_points] or -1
    point_size: tl.tensor,  # [] points in use
    max_points: tl.tensor,
    voxel_num: tl.tensor,  # [] voxels in use
    max_voxels: tl.tensor,
    sizes: tl.tensor,  # [max_voxels] out, zeroed: each voxel's points
    slots: tl.tensor,  # [max_points] out: each point's number within its voxel
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Starts a counting sort by voxel: numbers each voxel's points as they arrive."""
    await_inputs(OVERLAP)
    total, voxels = rows_in_use(point_size, max_points), rows_in_use(voxel_num, max_voxels)
    for start in range(tl.program_id(0) * BLOCK, total, tl.num_programs(0) * BLOCK):
        point = start + tl.arange(0, BLOCK)
        voxel = tl.load(point_voxel + point, point < total, -1)
        live = (voxel >= 0) & (voxel < voxels)
        tl.store(slots + point, tl.atomic_add(sizes + voxel, 1, live, sem="relaxed"), live)


@triton.jit
def reserve_groups(
    sizes: tl.tensor,  # [max_voxels]
    voxel_num: tl.tensor,  # [] voxels in use
    max_voxels: tl.tensor,
    starts: tl.tensor,  # [max_voxels] out: each voxel's first group
    group_num: tl.tensor,  # [] out, zeroed
    GROUP: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Gives each voxel a run of groups."""
    await_inputs(OVERLAP)
    total = rows_in_use(voxel_num, max_voxels)
    for start in range(tl.program_id(0) * BLOCK, total, tl.num_programs(0) * BLOCK):
        voxel = start + tl.arange(0, BLOCK)
        groups = tl.cdiv(tl.load(sizes + voxel, voxel < total, 0), GROUP)
        first = tl.atomic_add(group_num, tl.sum(groups), sem="relaxed")
        tl.store(starts + voxel, first + tl.cumsum(groups, 0) - groups, voxel < total)


@triton.jit
def fill_groups(
    point_voxel: tl.tensor,  # [max_points] or -1
    point_size: tl.tensor,  # [] points in use
    max_points: tl.tensor,
    voxel_num: tl.tensor,  # [] voxels in use
    max_voxels: tl.tensor,
    sizes: tl.tensor,  # [max_voxels]
    slots: tl.tensor,  # [max_points]
    starts: tl.tensor,  # [max_voxels]
    members: tl.tensor,  # [max_points, GROUP] out
    group_voxel: tl.tensor,  # [max_points] out
    GROUP: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Puts each point in its slot, and a voxel's last point in the rest of its group too."""
    await_inputs(OVERLAP)
    total, voxels = rows_in_use(point_size, max_points), rows_in_use(voxel_num, max_voxels)
    for start in range(tl.program_id(0) * BLOCK, total, tl.num_programs(0) * BLOCK):
        point = start + tl.arange(0, BLOCK)
        voxel = tl.load(point_voxel + point, point < total, -1)
        live = (voxel >= 0) & (voxel < voxels)
        slot = tl.load(slots + point, live, 0)
        last = live & (slot == tl.load(sizes + voxel, live, 0) - 1)
        place = tl.load(starts + voxel, live, 0) * GROUP + slot
        tl.store(group_voxel + place // GROUP, voxel, live & (slot % GROUP == 0))
        tl.store(members + place, point, live)
        for later in tl.static_range(1, GROUP):
            tl.store(members + place + later, point, last & (slot % GROUP + later < GROUP))
