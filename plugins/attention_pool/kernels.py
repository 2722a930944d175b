"""Pooling over the few rows that a neighbour table lists. An entry of -1 reads as zeros."""

import triton
import triton.language as tl

from pointdet.device_functions import await_inputs, overflows_half, raise_flag, rows_in_use


@triton.jit
def _read(
    source: tl.tensor,
    sources: tl.tensor,
    found: tl.tensor,
    column: tl.tensor,
    present: tl.tensor,
    WIDTH: tl.constexpr,
) -> tl.tensor:
    """Loads columns of the rows `found` in FP32, with zeros for a row that `source` lacks."""
    listed = present & (found >= 0) & (found < sources)
    return tl.load(source + found * WIDTH + column, listed, 0).to(tl.float32)


@triton.jit
def gather_max(
    source: tl.tensor,  # [sources, CHANNELS]
    sources: tl.tensor,
    table: tl.tensor,  # [TAPS, capacity]
    count: tl.tensor,  # [] rows in use
    capacity: tl.tensor,
    output: tl.tensor,  # [capacity, CHANNELS] out
    flag: tl.tensor,  # [] out, or None: set if a value is too large for FP16
    TAPS: tl.constexpr,
    CHANNELS: tl.constexpr,
    COLUMNS: tl.constexpr,
    ROWS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Takes the largest value of each channel over a row's taps."""
    await_inputs(OVERLAP)
    total, column = rows_in_use(count, capacity), tl.arange(0, COLUMNS)[None, :]
    for start in range(tl.program_id(0) * ROWS, total, tl.num_programs(0) * ROWS):
        row = (start + tl.arange(0, ROWS))[:, None]
        present = (row < total) & (column < CHANNELS)
        largest = tl.full([ROWS, COLUMNS], float("-inf"), tl.float32)
        for tap in range(TAPS):
            found = tl.load(table + tap * capacity + row, row < total, -1)
            largest = tl.maximum(largest, _read(source, sources, found, column, present, CHANNELS))
        tl.store(output + row * CHANNELS + column, largest, present)
        if flag is not None:
            raise_flag(flag, tl.max(overflows_half(largest).to(tl.int32), 1) > 0)


@triton.jit
def gather_attention(
    queries: tl.tensor,  # [capacity, HEADS * DEPTH]
    source: tl.tensor,  # [sources, 2 * HEADS * DEPTH] keys, then values
    sources: tl.tensor,
    table: tl.tensor,  # [TAPS, capacity]
    offsets: tl.tensor,  # [TAPS, HEADS * DEPTH] added to the keys
    count: tl.tensor,  # [] rows in use
    capacity: tl.tensor,
    output: tl.tensor,  # [capacity, HEADS * DEPTH] out
    TAPS: tl.constexpr,
    HEADS: tl.constexpr,
    DEPTH: tl.constexpr,
    PADDED: tl.constexpr,
    LINES: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Attends to a few neighbours, without tensor cores. A line is one head of one query."""
    await_inputs(OVERLAP)
    CHANNELS: tl.constexpr = HEADS * DEPTH
    lines, along = rows_in_use(count, capacity) * HEADS, tl.arange(0, PADDED)[None, :]
    for start in range(tl.program_id(0) * LINES, lines, tl.num_programs(0) * LINES):
        line = (start + tl.arange(0, LINES))[:, None]
        present, column = (line < lines) & (along < DEPTH), line % HEADS * DEPTH + along
        query = tl.load(queries + line * DEPTH + along, present, 0).to(tl.float32) * DEPTH**-0.5
        largest = tl.full([LINES, 1], float("-inf"), tl.float32)
        total, weighted = tl.zeros([LINES, 1], tl.float32), tl.zeros([LINES, PADDED], tl.float32)
        for tap in range(TAPS):
            found = tl.load(table + tap * capacity + line // HEADS, line < lines, -1)
            key = _read(source, sources, found, column, present, 2 * CHANNELS)
            key += tl.load(offsets + tap * CHANNELS + column, present, 0)
            value = _read(source + CHANNELS, sources, found, column, present, 2 * CHANNELS)
            score = tl.sum(query * key, 1, keep_dims=True)
            raised = tl.maximum(largest, score)
            weight, decay = tl.exp(score - raised), tl.exp(largest - raised)
            total, weighted = total * decay + weight, weighted * decay + weight * value
            largest = raised
        tl.store(output + line * DEPTH + along, weighted / total, present)
