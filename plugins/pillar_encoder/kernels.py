"""The pillar encoder's kernel. A program walks a block of pillars, GROUP slots at a time."""

import triton
import triton.language as tl

from pointdet.device_functions import await_inputs, overflows_half, raise_flag, rows_in_use


@triton.jit
def _matrix(values: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> tl.tensor:
    return tl.load(values + tl.arange(0, ROWS)[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :])


@triton.jit
def _spread(values: tl.tensor, GROUP: tl.constexpr) -> tl.tensor:
    """Repeats each pillar's row for each slot of a group."""
    copies = tl.broadcast_to(values[None, :, :], [GROUP, values.shape[0], values.shape[1]])
    return copies.reshape(GROUP * values.shape[0], values.shape[1])


@triton.jit
def _largest(values: tl.tensor, GROUP: tl.constexpr) -> tl.tensor:
    """Takes the maximum over a group's slots, from [GROUP * pillars, C] to [pillars, C]."""
    return tl.max(values.reshape(GROUP, values.shape[0] // GROUP, values.shape[1]), 0)


@triton.jit
def _first_layer(
    first: tl.tensor,
    slot: tl.tensor,
    filled: tl.tensor,
    origins: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    FEATURES: tl.constexpr,
    DISTANCE: tl.constexpr,
    DEPTH: tl.constexpr,
) -> tl.tensor:
    """Decorates the point in `slot` of each pillar, then applies the linear layer and its ReLU.

    The DEPTH columns are the point's features, its offsets from the pillar's mean and from its
    centre, and perhaps its range. An unused slot is all zeros, as in training.
    """
    column = tl.arange(0, DEPTH)[None, :]
    source = tl.where(column < FEATURES, column, (column - FEATURES) % 3)
    present = (slot < filled) & (column < FEATURES + 6)
    values = tl.where(present, tl.load(first + slot * FEATURES + source, present, 0) - origins, 0.0)
    if DISTANCE:
        length = tl.sqrt(tl.sum(tl.where(column < 3, values * values, 0.0), 1))
        values = tl.where(column == FEATURES + 6, length[:, None], values)
    return tl.maximum(tl.dot(values, weight, input_precision="tf32x3") + bias, 0.0)


@triton.jit
def encode_pillars(
    points: tl.tensor,  # [capacity, SLOTS, FEATURES] zeros in unused slots
    coords: tl.tensor,  # [capacity, 4] sample, z, y, x
    count: tl.tensor,  # [] pillars in use
    point_num: tl.tensor,  # [capacity] slots in use
    capacity: tl.tensor,
    layers: tl.tuple,
    output: tl.tensor,  # [capacity, CHANNELS] out
    flag: tl.tensor,  # [] out: set on FP16 overflow; None in FP32
    ORIGIN: tl.constexpr,  # x, y, z of the grid's corner, in metres
    VOXEL: tl.constexpr,  # x, y, z size of a pillar, in metres
    DISTANCE: tl.constexpr,  # a point's range is a feature too
    SLOTS: tl.constexpr,
    FEATURES: tl.constexpr,
    CHANNELS: tl.constexpr,
    DEPTH: tl.constexpr,
    HIDDEN: tl.constexpr,
    LAST: tl.constexpr,
    BLOCK: tl.constexpr,
    GROUP: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """PointPillars' feature net: one or two linear layers on each point, then a pillar's maximum.

    `layers` starts with a weight [DEPTH, HIDDEN] and a bias [HIDDEN]. A second layer adds weights
    [HIDDEN, LAST] for a point's own values and for the pillar's maximum, and a bias [LAST]. DEPTH,
    HIDDEN and LAST are padded with zeros to powers of two.
    """
    await_inputs(OVERLAP)
    total = rows_in_use(count, capacity)
    for start in range(tl.program_id(0) * BLOCK, total, tl.num_programs(0) * BLOCK):
        pillar = (start + tl.arange(0, BLOCK))[:, None]
        live = pillar < total
        filled = tl.load(point_num + pillar, live, 0)
        first = points + pillar * SLOTS * FEATURES
        # What each input column is measured from: zero, the pillar's mean or its centre.
        column = tl.arange(0, DEPTH)[None, :]
        every_slot = tl.arange(0, triton.next_power_of_2(SLOTS))[None, :]
        origins = tl.zeros([BLOCK, DEPTH], tl.float32)
        for axis in tl.static_range(3):
            along = tl.load(first + every_slot * FEATURES + axis, live & (every_slot < SLOTS), 0)
            mean = tl.sum(along, 1)[:, None] / tl.maximum(filled, 1)
            center = (tl.load(coords + pillar * 4 + 3 - axis, live, 0) + 0.5) * VOXEL[axis]
            origins = tl.where(column == FEATURES + axis, mean, origins)
            origins = tl.where(column == FEATURES + 3 + axis, center + ORIGIN[axis], origins)

        # One unused slot stands for all of them.
        slots = tl.minimum(tl.max(filled) + 1, SLOTS)
        first_weight, first_bias = layers[:2]
        weight, bias = _matrix(first_weight, DEPTH, HIDDEN), _matrix(first_bias, 1, HIDDEN)
        first, filled, origins = (
            _spread(first, GROUP),
            _spread(filled, GROUP),
            _spread(origins, GROUP),
        )
        member = tl.arange(0, GROUP * BLOCK)[:, None] // BLOCK
        largest = tl.zeros([GROUP * BLOCK, HIDDEN], tl.float32)
        for lowest in range(0, slots, GROUP):
            slot = tl.minimum(lowest + member, SLOTS - 1)
            values = _first_layer(
                first, slot, filled, origins, weight, bias, FEATURES, DISTANCE, DEPTH
            )
            largest = tl.maximum(largest, values)
        largest = _largest(largest, GROUP)

        if len(layers) > 2:
            point_weight, pillar_weight, last_bias = layers[2:]
            own = _matrix(point_weight, HIDDEN, LAST)
            shared = tl.dot(largest, _matrix(pillar_weight, HIDDEN, LAST), input_precision="tf32x3")
            largest = tl.full([GROUP * BLOCK, LAST], float("-inf"), tl.float32)
            for lowest in range(0, slots, GROUP):
                slot = tl.minimum(lowest + member, SLOTS - 1)
                values = _first_layer(
                    first, slot, filled, origins, weight, bias, FEATURES, DISTANCE, DEPTH
                )
                largest = tl.maximum(largest, tl.dot(values, own, input_precision="tf32x3"))
            largest = tl.maximum(
                _largest(largest, GROUP) + shared + _matrix(last_bias, 1, LAST), 0.0
            )

        channel = tl.arange(0, LAST)[None, :]
        tl.store(output + pillar * CHANNELS + channel, largest, live & (channel < CHANNELS))
        if flag is not None:
            raise_flag(flag, live & overflows_half(tl.max(largest, 1))[:, None])
