"""The gather-and-multiply kernel."""

import triton
import triton.language as tl

from pointdet.device_functions import await_inputs, overflows_half, raise_flag, rows_in_use


@triton.jit
def _source_rows(
    table: tl.tensor,
    row: tl.tensor,
    live: tl.tensor,
    capacity: tl.tensor,
    start: tl.tensor,
    TAPS: tl.constexpr,
    PADDED: tl.constexpr,
    DEPTH: tl.constexpr,
) -> tl.tensor:
    if PADDED >= DEPTH:
        tap = start // PADDED
        if table is None:
            found = tl.where(live, row, -1)[:, None]
        else:
            found = tl.load(table + tap * capacity + row, live & (tap < TAPS), -1)[:, None]
    else:
        tap = (start // PADDED + tl.arange(0, DEPTH) // PADDED)[None, :]
        present = live[:, None] & (tap < TAPS)
        if table is None:
            found = tl.where(present, row[:, None], -1)
        else:
            found = tl.load(table + tap * capacity + row[:, None], present, -1)
    return found


@triton.jit
def _accumulate(
    total: tl.tensor,
    source: tl.tensor,
    table: tl.tensor,
    weights: tl.tensor,
    row: tl.tensor,
    live: tl.tensor,
    capacity: tl.tensor,
    TAPS: tl.constexpr,
    WIDTH: tl.constexpr,
    PADDED: tl.constexpr,
    DEPTH: tl.constexpr,
    MODE: tl.constexpr,
) -> tl.tensor:
    step = tl.arange(0, DEPTH)
    if MODE == 1:
        ahead = _source_rows(table, row, live, capacity, 0, TAPS, PADDED, DEPTH)
    UNROLL: tl.constexpr = 3 if MODE == 2 else 1
    for start in tl.range(0, TAPS * PADDED, DEPTH, loop_unroll_factor=UNROLL):
        if MODE == 1:
            found = ahead
            ahead = _source_rows(table, row, live, capacity, start + DEPTH, TAPS, PADDED, DEPTH)
        else:
            found = _source_rows(table, row, live, capacity, start, TAPS, PADDED, DEPTH)
        if PADDED > DEPTH:
            channel = (tl.multiple_of(start % PADDED, DEPTH) + step)[None, :]
        else:
            channel = (step % PADDED)[None, :]
        present = found >= 0
        if WIDTH != PADDED:
            present &= channel < WIDTH
        values = tl.load(source + (found * WIDTH + channel), present, 0)
        weight = tl.load(weights + start)
        # Three TF32 products give FP32's accuracy on tensor cores. One alone does not.
        total = tl.dot(values.to(weight.dtype), weight, total, input_precision="tf32x3")
    return total


@triton.jit
def gather_conv(
    sources: tl.tuple,
    count: tl.tensor,
    capacity: tl.tensor,
    table: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    residual: tl.tensor,
    output: tl.tensor,
    flag: tl.tensor,
    WIDTHS: tl.constexpr,
    PADDED: tl.constexpr,
    STARTS: tl.constexpr,
    TAPS: tl.constexpr,
    CHANNELS: tl.constexpr,
    RELU: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    MODE: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    await_inputs(OVERLAP)
    used = rows_in_use(count, capacity)
    # Programs start in this order, so the tiles with rows come first and share their inputs.
    tile = tl.program_id(1) * tl.num_programs(0) + tl.program_id(0)
    ACROSS: tl.constexpr = (CHANNELS + COLUMNS - 1) // COLUMNS
    if tile // ACROSS * ROWS < used:
        row = tile // ACROSS * ROWS + tl.arange(0, ROWS)
        column = tile % ACROSS * COLUMNS + tl.arange(0, COLUMNS)
        live = row < used
        weights = weight + column[None, :] * STARTS[len(WIDTHS)] + tl.arange(0, DEPTH)[:, None]
        shift = tl.load(bias + column)
        total = tl.zeros([ROWS, COLUMNS], tl.float32)
        for part in tl.static_range(len(WIDTHS)):
            total = _accumulate(
                total,
                sources[part],
                None if table is None else table + part * TAPS * capacity,
                weights + STARTS[part],
                row,
                live,
                capacity,
                TAPS,
                WIDTHS[part],
                PADDED[part],
                DEPTH,
                MODE,
            )
        total += shift[None, :]
        place = row[:, None] * CHANNELS + column[None, :]
        present = live[:, None]
        if CHANNELS % COLUMNS != 0:
            present &= (column < CHANNELS)[None, :]
        if residual is not None:
            total += tl.load(residual + place, present, 0)
        if RELU:
            total = tl.maximum(total, 0.0, propagate_nan=tl.PropagateNan.ALL)
        tl.store(output + place, total.to(output.dtype.element_ty), present)
        if flag is not None:
            raise_flag(flag, live & (tl.max(overflows_half(total).to(tl.int32), 1) > 0))
