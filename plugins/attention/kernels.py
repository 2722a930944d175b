"""Fused attention: scores, softmax and weighted sum stay in registers, as in FlashAttention.

`tensors` are the queries, keys and values. Each is rows of `WIDTHS[i]` columns, in which the heads
begin at column `STARTS[i]`, so one projection's output can serve as several of them.
"""

import triton
import triton.language as tl

from pointdet.device_functions import await_inputs, rows_in_use

LOG2_E = tl.constexpr(1.4426950408889634)
LOWEST = tl.constexpr(-1e30)  # Unlike -inf, it can be subtracted from itself.


@triton.jit
def _load_head(
    tensors: tl.tuple, WHICH: tl.constexpr, row: tl.tensor, head: tl.tensor, SHAPE: tl.constexpr
) -> tl.tensor:
    """Loads one head of some rows as (rows, SHAPE.padded), with zeros for a row of -1."""
    column = tl.arange(0, SHAPE.padded)[None, :]
    present = (row >= 0)[:, None]
    if SHAPE.padded != SHAPE.depth:
        present &= column < SHAPE.depth
    first = tensors[WHICH] + SHAPE.starts[WHICH] + head * SHAPE.depth
    return tl.load(first + row[:, None] * SHAPE.widths[WHICH] + column, present, 0)


@triton.jit
def _store_head(
    output: tl.tensor, row: tl.tensor, head: tl.tensor, sums: tl.tuple, SHAPE: tl.constexpr
) -> None:
    """Stores one head, divided by the softmax's denominator, which is 0 only with no keys."""
    weighted, _, total = sums
    column = tl.arange(0, SHAPE.padded)[None, :]
    place = (row[:, None] * SHAPE.heads + head) * SHAPE.depth + column
    result = weighted * (1 / tl.maximum(total, 1e-9))[:, None]
    tl.store(output + place, result, (row >= 0)[:, None] & (column < SHAPE.depth))


@triton.jit
def _no_sums(QUERIES: tl.constexpr, SHAPE: tl.constexpr) -> tl.tuple:
    """Returns each query's starting weighted values, largest score and sum of weights."""
    PADDED: tl.constexpr = SHAPE.padded
    weighted = tl.zeros([QUERIES, PADDED], tl.float32)
    return weighted, tl.full([QUERIES], LOWEST, tl.float32), tl.zeros([QUERIES], tl.float32)


@triton.jit
def _add_keys(
    sums: tl.tuple,
    query: tl.tensor,
    tensors: tl.tuple,
    row: tl.tensor,
    head: tl.tensor,
    SHAPE: tl.constexpr,
    MASKED: tl.constexpr,
) -> tl.tuple:
    """Does one step of the online softmax, on the keys in `row`. Scores are powers of two."""
    weighted, largest, total = sums
    SCALE: tl.constexpr = LOG2_E * SHAPE.depth**-0.5
    key, value = _load_head(tensors, 1, row, head, SHAPE), _load_head(tensors, 2, row, head, SHAPE)
    scores = tl.dot(query, key.T, input_precision="tf32x3")
    if MASKED:
        scores = tl.where((row >= 0)[None, :], scores, float("-inf"))
    raised = tl.maximum(largest, tl.max(scores, 1) * SCALE)
    weights, decay = tl.exp2(scores * SCALE - raised[:, None]), tl.exp2(largest - raised)
    weighted *= decay[:, None]
    weighted = tl.dot(weights.to(value.dtype), value, weighted, input_precision="tf32x3")
    return weighted, raised, total * decay + tl.sum(weights, 1)


@triton.jit
def attend_to_all(
    tensors: tl.tuple,
    query_count: tl.tensor,  # [] queries in use
    query_capacity: tl.tensor,
    key_count: tl.tensor,  # [] keys in use
    key_capacity: tl.tensor,
    output: tl.tensor,  # out; with several shares, the sums: [queries, heads, SHARES, SHAPE.padded]
    statistics: tl.tensor,  # out: their largest score and total, [queries, heads, SHARES, 2]
    SHAPE: tl.constexpr,
    QUERIES: tl.constexpr,
    KEYS: tl.constexpr,
    SHARES: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Attends to all keys. A program takes a tile of queries, one head and a share of the keys."""
    await_inputs(OVERLAP)
    queries, keys = rows_in_use(query_count, query_capacity), rows_in_use(key_count, key_capacity)
    head, share = tl.program_id(1), tl.program_id(2)
    if tl.program_id(0) * QUERIES < queries:
        row = tl.program_id(0) * QUERIES + tl.arange(0, QUERIES)
        row = tl.where(row < queries, row, -1)
        query = _load_head(tensors, 0, row, head, SHAPE)
        each = tl.cdiv(keys, SHARES * KEYS) * KEYS
        first = tl.minimum(share * each, keys)
        end = tl.minimum(first + each, keys)
        whole = end - (end - first) % KEYS
        sums = _no_sums(QUERIES, SHAPE)
        for start in range(first, whole, KEYS):
            sums = _add_keys(sums, query, tensors, start + tl.arange(0, KEYS), head, SHAPE, False)
        if whole < end:
            rest = whole + tl.arange(0, KEYS)
            sums = _add_keys(
                sums, query, tensors, tl.where(rest < end, rest, -1), head, SHAPE, True
            )
        if SHARES == 1:
            _store_head(output, row, head, sums, SHAPE)
        else:
            weighted, largest, total = sums
            part = (row * SHAPE.heads + head) * SHARES + share
            place = part[:, None] * SHAPE.padded + tl.arange(0, SHAPE.padded)[None, :]
            tl.store(output + place, weighted, (row >= 0)[:, None])
            tl.store(statistics + part * 2, largest, row >= 0)
            tl.store(statistics + part * 2 + 1, total, row >= 0)


@triton.jit
def combine_shares(
    parts: tl.tensor,  # [capacity, heads, SHARES, SHAPE.padded] from `attend_to_all`
    statistics: tl.tensor,  # [capacity, heads, SHARES, 2] likewise
    count: tl.tensor,  # [] queries in use
    capacity: tl.tensor,
    output: tl.tensor,  # [capacity, SHAPE.heads * SHAPE.depth] out
    SHAPE: tl.constexpr,
    QUERIES: tl.constexpr,
    SHARES: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Adds up the shares of `attend_to_all` in a fixed order, so the bits repeat."""
    await_inputs(OVERLAP)
    row, head = tl.program_id(0) * QUERIES + tl.arange(0, QUERIES), tl.program_id(1)
    live = row < rows_in_use(count, capacity)
    part = (row[:, None] * SHAPE.heads + head) * SHARES + tl.arange(0, SHARES)[None, :]
    place = part[:, :, None] * SHAPE.padded + tl.arange(0, SHAPE.padded)[None, None, :]
    weighted = tl.load(parts + place, live[:, None, None], 0)
    largest = tl.load(statistics + part * 2, live[:, None], 0)
    total = tl.load(statistics + part * 2 + 1, live[:, None], 0)
    decay = tl.exp2(largest - tl.max(largest, 1, keep_dims=True))
    sums = tl.sum(weighted * decay[:, :, None], 1), largest, tl.sum(total * decay, 1)
    _store_head(output, tl.where(live, row, -1), head, sums, SHAPE)


@triton.jit
def _members(
    order: tl.tensor, capacity: tl.tensor, start: tl.tensor, end: tl.tensor, ROWS: tl.constexpr
) -> tl.tensor:
    """Returns a tile of a set's rows, with -1 past its end."""
    place = start + tl.arange(0, ROWS)
    row = tl.load(order + place, place < end, -1)
    return tl.where(row < capacity, row, -1)


@triton.jit
def attend_in_sets(
    tensors: tl.tuple,
    order: tl.tensor,  # [capacity] the rows, set by set
    capacity: tl.tensor,
    sets: tl.tensor,  # [set_capacity, 2] the start and the stop of each in `order`
    set_count: tl.tensor,  # [] sets in use
    set_capacity: tl.tensor,
    output: tl.tensor,  # [capacity, SHAPE.heads * SHAPE.depth] out
    SHAPE: tl.constexpr,
    QUERIES: tl.constexpr,
    TILES: tl.constexpr,  # of queries, in the largest set
    KEYS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Attends within sets. A program takes one head of one tile of a set's queries at a time.

    Most sets are far from full, so tiles are small, and those past a set's end are skipped.
    """
    await_inputs(OVERLAP)
    EACH: tl.constexpr = TILES * SHAPE.heads
    pieces = rows_in_use(set_count, set_capacity) * EACH
    for piece in range(tl.program_id(0), pieces, tl.num_programs(0)):
        entry, head = sets + piece // EACH * 2, piece % SHAPE.heads
        first = tl.minimum(tl.maximum(tl.load(entry), 0), capacity)
        end = tl.minimum(tl.load(entry + 1), tl.minimum(first + TILES * QUERIES, capacity))
        own = first + piece % EACH // SHAPE.heads * QUERIES
        if own < end:
            row = _members(order, capacity, own, end, QUERIES)
            query, sums = _load_head(tensors, 0, row, head, SHAPE), _no_sums(QUERIES, SHAPE)
            for start in range(first, end, KEYS):
                keys = _members(order, capacity, start, end, KEYS)
                sums = _add_keys(sums, query, tensors, keys, head, SHAPE, True)
            _store_head(output, row, head, sums, SHAPE)
