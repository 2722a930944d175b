"""The kernels of a second stage: points inside boxes, a linear layer on them, and corrections."""

import triton
import triton.language as tl

from pointdet.device_functions import (
    await_inputs,
    is_finite,
    overflows_half,
    raise_flag,
    rows_in_use,
)
from pointdet.plugins.box_decoding.kernels import wrap_yaw
from pointdet.plugins.point_sampling.kernels import load_xyz


@triton.jit
def _turned(x: tl.tensor, y: tl.tensor, yaw: tl.tensor) -> tl.tuple:
    """Rotates anticlockwise by `yaw` radians."""
    cos, sin = tl.cos(yaw), tl.sin(yaw)
    return x * cos - y * sin, x * sin + y * cos


@triton.jit
def box_grid(
    boxes: tl.tensor,  # [capacity, COLUMNS]
    count: tl.tensor,  # [] boxes in use
    capacity: tl.tensor,
    offsets: tl.tensor,  # [POINTS, 3] in a box whose sides are 1
    output: tl.tensor,  # [capacity * POINTS, 3] out
    output_count: tl.tensor,  # [] out
    POINTS: tl.constexpr,
    TURN_FIRST: tl.constexpr,  # the offsets are turned before they are stretched
    COLUMNS: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Stretches, turns and moves the offsets into each box."""
    await_inputs(OVERLAP)
    total = rows_in_use(count, capacity) * POINTS
    tl.store(output_count, total, tl.program_id(0) == 0)
    point = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    box, live = point // POINTS, point < total
    x, y, z = load_xyz(offsets, point % POINTS, live, 3)
    length, width, height = load_xyz(boxes + 3, box, live, COLUMNS)
    yaw = tl.load(boxes + box * COLUMNS + 6, live, 0)
    if TURN_FIRST:
        x, y = _turned(x, y, yaw)
        x, y = x * length, y * width
    else:
        x, y = _turned(x * length, y * width, yaw)
    center, offset = load_xyz(boxes, box, live, COLUMNS), (x, y, z * height)
    for axis in tl.static_range(3):
        tl.store(output + point * 3 + axis, center[axis] + offset[axis], live)


@triton.jit
def _code(codes: tl.tensor, row: tl.tensor, live: tl.tensor, column: tl.constexpr) -> tl.tensor:
    """Loads one column of `codes` in FP32, or zeros if there are no codes."""
    if codes is None:
        code = tl.zeros(row.shape, tl.float32)
    else:
        code = tl.load(codes + row * 7 + column, live, 0).to(tl.float32)
    return code


@triton.jit
def refine_boxes(
    boxes: tl.tensor,  # [capacity, COLUMNS]
    count: tl.tensor,  # [] boxes in use
    capacity: tl.tensor,
    logits: tl.tensor,  # [capacity]
    codes: tl.tensor,  # [capacity, 7] or None
    output: tl.tensor,  # [capacity, COLUMNS] out
    flag: tl.tensor,  # [] out: set if a box is not finite
    COLUMNS: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Decodes each box's codes against the box itself, and replaces its score."""
    await_inputs(OVERLAP)
    row = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live = row < rows_in_use(count, capacity)
    x, y, z = load_xyz(boxes, row, live, COLUMNS)
    length, width, height = load_xyz(boxes + 3, row, live, COLUMNS)
    yaw, score, _ = load_xyz(boxes + 6, row, live, COLUMNS)
    logit = tl.load(logits + row, live, 0).to(tl.float32)
    diagonal = tl.sqrt(length * length + width * width)
    dx, dy = _turned(_code(codes, row, live, 0), _code(codes, row, live, 1), yaw)
    refined = (
        x + dx * diagonal,
        y + dy * diagonal,
        z + _code(codes, row, live, 2) * height,
        length * tl.exp(_code(codes, row, live, 3)),
        width * tl.exp(_code(codes, row, live, 4)),
        height * tl.exp(_code(codes, row, live, 5)),
        wrap_yaw(yaw + _code(codes, row, live, 6)),
        tl.where(score < 0, -1.0, tl.sigmoid(logit)),
    )
    finite = is_finite(logit) & is_finite(_code(codes, row, live, 6))
    for column in tl.static_range(8):
        finite &= is_finite(refined[column])
        tl.store(output + row * COLUMNS + column, refined[column], live)
    for column in tl.static_range(8, COLUMNS):
        kept = tl.load(boxes + row * COLUMNS + column, live)
        tl.store(output + row * COLUMNS + column, kept, live)
    raise_flag(flag, live & ~finite)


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
    """Sums a tile over every SPLITS-th step. The grid is (column tiles, SPLITS, row tiles).

    The product has few rows and a very long sum, so it is split here, and added up in `add_shares`.
    """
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
