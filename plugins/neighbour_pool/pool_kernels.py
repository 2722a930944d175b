"""Gathers each centre's neighbours, applies two layers and takes the maximum, in one kernel."""

import triton
import triton.language as tl

from pointdet.device_functions import await_inputs, overflows_half, rows_in_use
from pointdet.plugins.point_sampling.kernels import load_xyz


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
