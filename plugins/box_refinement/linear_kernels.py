"""A matrix product with few rows and a very long sum, which is split and then added in order."""

import triton
import triton.language as tl

from pointdet.device_functions import await_inputs, overflows_half, raise_flag, rows_in_use


@triton.jit
def multiply_shares(
    sources: tl.tuple,  # each [capacity, its depth]
    count: tl.tensor,  # [] rows in use
    capacity: tl.tensor,
    weight: tl.tensor,  # [STARTS[-1], CHANNELS padded to COLUMNS]
    shares: tl.tensor,  # [SPLITS, capacity, CHANNELS] out
    STARTS: tl.constexpr,  # where each source's weights begin, and where the last one's end
    SPLITS: tl.constexpr,
    CHANNELS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,  # input values multiplied in one step
    OVERLAP: tl.constexpr,
) -> None:
    """Sums a tile over every SPLITS-th step. The grid is (column tiles, SPLITS, row tiles)."""
    await_inputs(OVERLAP)
    used, split = rows_in_use(count, capacity), tl.program_id(1)
    PADDED: tl.constexpr = (CHANNELS + COLUMNS - 1) // COLUMNS * COLUMNS
    if tl.program_id(2) * ROWS < used:
        row = (tl.program_id(2) * ROWS + tl.arange(0, ROWS))[:, None]
        column = (tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS))[None, :]
        total = tl.zeros([ROWS, COLUMNS], tl.float32)
        for part in tl.static_range(len(sources)):
            depth = STARTS[part + 1] - STARTS[part]
            for start in range(split * DEPTH, depth, SPLITS * DEPTH):
                step = tl.multiple_of(start, DEPTH) + tl.arange(0, DEPTH)
                present = (row < used) & (step[None, :] < depth)
                values = tl.load(sources[part] + row * depth + step[None, :], present, 0)
                place = (STARTS[part] + step[:, None]) * PADDED + column
                block = tl.load(weight + place, step[:, None] < depth, 0)
                total = tl.dot(values, block, total, input_precision="tf32x3")
        live = (row < used) & (column < CHANNELS)
        tl.store(shares + (split * capacity + row) * CHANNELS + column, total, live)


@triton.jit
def add_shares(
    shares: tl.tensor,  # [SPLITS, capacity, CHANNELS] from `multiply_shares`
    count: tl.tensor,  # [] rows in use
    capacity: tl.tensor,
    bias: tl.tensor,  # [CHANNELS] or None
    output: tl.tensor,  # [capacity, CHANNELS] out
    flag: tl.tensor,  # [] out: set on FP16 overflow; None in FP32
    SPLITS: tl.constexpr,
    CHANNELS: tl.constexpr,
    RELU: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Adds the shares, always in the same order, then the bias, and applies the ReLU."""
    await_inputs(OVERLAP)
    place = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live = place < rows_in_use(count, capacity) * CHANNELS
    total = tl.zeros([BLOCK], tl.float32)
    for split in tl.static_range(SPLITS):
        total += tl.load(shares + split * capacity * CHANNELS + place, live, 0)
    if bias is not None:
        total += tl.load(bias + place % CHANNELS)
    if RELU:
        total = tl.maximum(total, 0.0, propagate_nan=tl.PropagateNan.ALL)
    tl.store(output + place, total, live)
    if flag is not None:
        raise_flag(flag, live & overflows_half(total))
