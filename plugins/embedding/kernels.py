"""Looks up rows of a table."""

import triton
import triton.language as tl

from pointdet.device_functions import await_inputs, overflows_half, raise_flag, rows_in_use


@triton.jit
def embed(
    index: tl.tensor,  # [capacity]
    features: tl.tensor,  # [capacity, CHANNELS] to add, or None
    count: tl.tensor,  # [] rows in use
    capacity: tl.tensor,
    table: tl.tensor,  # [entries, CHANNELS]
    entries: tl.tensor,
    output: tl.tensor,  # [capacity, CHANNELS] out
    flag: tl.tensor,  # [] out, or None: set if a value is too large for FP16
    CHANNELS: tl.constexpr,
    COLUMNS: tl.constexpr,
    ROWS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Computes `table[index] + features`. An index outside the table reads as zeros."""
    await_inputs(OVERLAP)
    total = rows_in_use(count, capacity)
    column = tl.arange(0, COLUMNS)[None, :]
    for start in range(tl.program_id(0) * ROWS, total, tl.num_programs(0) * ROWS):
        row = (start + tl.arange(0, ROWS))[:, None]
        entry = tl.load(index + row, row < total, -1)
        listed = (entry >= 0) & (entry < entries) & (column < CHANNELS)
        value = tl.load(table + entry * CHANNELS + column, listed, 0).to(tl.float32)
        place, present = row * CHANNELS + column, (row < total) & (column < CHANNELS)
        if features is not None:
            value += tl.load(features + place, present, 0)
        tl.store(output + place, value, present)
        if flag is not None:
            raise_flag(flag, tl.max(overflows_half(value).to(tl.int32), 1) > 0)
