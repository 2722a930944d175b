"""The portable gather-and-multiply kernel, and the one that splits FP32 features into halves."""

import triton
import triton.language as tl

from pointdet.device_functions import (
    await_inputs,
    overflows_half,
    raise_flag,
    rows_in_use,
)


@triton.jit
def _source_rows(
    table: tl.tensor,
    row: tl.tensor,
    tap: tl.tensor,
    present: tl.tensor,
    capacity: tl.tensor,
    last: tl.tensor,
) -> tl.tensor:
    """The neighbour table's entries, kept within the source's `last` row. -1 means none."""
    if table is None:
        found = tl.where(present, row, -1)
    else:
        found = tl.minimum(tl.load(table + tap * capacity + row, present, -1), last)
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
    last: tl.tensor,
    TAPS: tl.constexpr,
    WIDTH: tl.constexpr,
    PADDED: tl.constexpr,
    DEPTH: tl.constexpr,
) -> tl.tensor:
    """Adds one source's products to `total` [rows, columns], DEPTH input values at a time.

    Each tap's WIDTH channels are padded to PADDED, so a step is a share of one tap, or whole taps.
    """
    ROWS: tl.constexpr = row.shape[0]
    for start in range(0, TAPS * PADDED, DEPTH):
        if PADDED >= DEPTH:
            found = _source_rows(table, row, start // PADDED, live, capacity, last)[:, None]
            channel = (tl.multiple_of(start % PADDED, DEPTH) + tl.arange(0, DEPTH))[None, :]
        else:
            tap = (start // PADDED + tl.arange(0, DEPTH // PADDED))[None, :]
            wanted = live[:, None] & (tap < TAPS)
            found = _source_rows(table, row[:, None], tap, wanted, capacity, last)
            found, channel = found[:, :, None], tl.arange(0, PADDED)[None, None, :]
        place, present = found * WIDTH + channel, found >= 0
        if WIDTH != PADDED:
            present &= channel < WIDTH
        if PADDED < DEPTH:
            # A reshape makes the compiler forget that a row's values lie together.
            RUN: tl.constexpr = min(WIDTH & -WIDTH, PADDED)
            present = tl.broadcast_to(present, place.shape).reshape(ROWS, DEPTH)
            present = tl.max_constancy(present, [1, RUN])
            place = tl.multiple_of(place.reshape(ROWS, DEPTH), [1, RUN])
            place = tl.max_contiguous(place, [1, RUN])
        weight = tl.load(weights + start)
        values = tl.load(source + place, present, 0).to(weight.dtype)
        # Three TF32 products give FP32's accuracy on tensor cores. One alone does not.
        total = tl.dot(values, weight, total, input_precision="tf32x3")
    return total


@triton.jit
def gather_conv(
    sources: tl.tuple,  # each [its rows, its width]
    sizes: tl.tuple,  # values in each source
    count: tl.tensor,  # [] output rows in use
    capacity: tl.tensor,
    table: tl.tensor,  # [all sources' taps, capacity] source rows or -1; None reads row r
    weight: tl.tensor,  # [channels padded to COLUMNS, STARTS[-1]] from `Tiles.packed`
    bias: tl.tensor,  # [channels padded to COLUMNS]
    residual: tl.tensor,  # [capacity, channels], or None
    output: tl.tensor,  # [capacity, channels] out
    flag: tl.tensor,  # [] out: set on FP16 overflow; None if there can be none
    background: tl.tensor,  # [known, channels] the first output rows, or None
    known: tl.tensor,  # at most `count`
    WIDTHS: tl.constexpr,  # each source's channels
    PADDED: tl.constexpr,  # the depth that one tap of each source takes
    STARTS: tl.constexpr,  # where each source's weights begin, and where the last one's end
    TAPS: tl.constexpr,  # of one source
    CHANNELS: tl.constexpr,
    RELU: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,  # input values multiplied in one step
    OVERLAP: tl.constexpr,
) -> None:
    """Convolution as an implicit GEMM, with its bias, residual and ReLU.

    `output[r] = bias + sum over sources and taps of source[table[tap, r]] @ weight[tap]`. A program
    computes a tile of ROWS by COLUMNS, in FP32.
    """
    await_inputs(OVERLAP, RELEASE=False)
    used = rows_in_use(count, capacity)
    ACROSS: tl.constexpr = (CHANNELS + COLUMNS - 1) // COLUMNS
    # One tile to a program: a loop over tiles costs registers, and so occupancy.
    # Programs start in this order, so the tiles with rows come first.
    tile = tl.program_id(1) * tl.num_programs(0) + tl.program_id(0)
    first = tile // ACROSS * ROWS
    column = tile % ACROSS * COLUMNS + tl.arange(0, COLUMNS)
    if background is not None:
        # The last programs copy the background, since they seldom have rows to compute.
        from_end = (tl.num_programs(0) - 1) * ROWS - first
        if from_end < known:
            copied = (from_end + tl.arange(0, ROWS))[:, None]
            at, wanted = copied * CHANNELS + column[None, :], copied < known
            if CHANNELS % COLUMNS != 0:
                wanted &= (column < CHANNELS)[None, :]
            tl.store(output + at, tl.load(background + at, wanted), wanted)
        first += known
    if first < used:
        row = first + tl.arange(0, ROWS)
        live = row < used
        weights = weight + column[None, :] * STARTS[len(WIDTHS)] + tl.arange(0, DEPTH)[:, None]
        # Added last, the bias would be moved here for some tiles only, and their bits would differ.
        total = tl.broadcast_to(tl.load(bias + column)[None, :], [ROWS, COLUMNS])
        for part in tl.static_range(len(WIDTHS)):
            total = _accumulate(
                total,
                sources[part],
                None if table is None else table + part * TAPS * capacity,
                weights + STARTS[part],
                row,
                live,
                capacity,
                sizes[part] // WIDTHS[part] - 1,
                TAPS,
                WIDTHS[part],
                PADDED[part],
                DEPTH,
            )
        # Released any sooner, the next kernel's tiles would crowd onto the idle multiprocessors.
        if OVERLAP:
            tl.extra.cuda.gdc_launch_dependents()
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


@triton.jit
def split_halves(
    source: tl.tensor,  # [capacity, FEATURES] FP32
    count: tl.tensor,  # [] rows in use
    capacity: tl.tensor,
    scales: tl.tensor,  # [FEATURES] powers of two
    output: tl.tensor,  # [capacity, WIDTH] out, FP16
    FEATURES: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Writes scaled FP32 rows as FP16 (halves, remainders, halves, zeros). See `halves.py`."""
    await_inputs(OVERLAP)
    total = rows_in_use(count, capacity)
    column = tl.arange(0, WIDTH)[None, :]
    scale = tl.load(scales + column % FEATURES, column < 3 * FEATURES, 0)
    for start in range(tl.program_id(0) * BLOCK, total, tl.num_programs(0) * BLOCK):
        row = (start + tl.arange(0, BLOCK))[:, None]
        values = tl.load(source + row * FEATURES + column % FEATURES, row < total, 0) * scale
        halves = values.to(tl.float16)
        parts = tl.where(column // FEATURES == 1, (values - halves).to(tl.float16), halves)
        tl.store(output + row * WIDTH + column, parts, row < total)
