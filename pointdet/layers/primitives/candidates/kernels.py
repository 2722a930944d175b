"""Top-k selection of a score map's candidates: threshold, shorten a long list, sort.

A key is an int64 with the score's bits above the inverted index, so keys are distinct, and of equal
scores the earlier one is larger.
"""

import triton
import triton.language as tl

from pointdet.device_functions import await_inputs, is_finite, raise_flag, rows_in_use, tile
from pointdet.layers.primitives.site_index.kernels import load_site

LAST_INDEX = tl.constexpr(2**31 - 1)


@triton.jit
def append_keys(
    keys: tl.tensor, found: tl.tensor, score: tl.tensor, index: tl.tensor, passes: tl.tensor
) -> None:
    """Adds a key for each score that `passes`, after the `found` keys so far."""
    passing = tl.sum(passes.to(tl.int32))
    if passing > 0:
        bits = score.to(tl.int32, bitcast=True) & LAST_INDEX
        key = (bits.to(tl.int64) << 32) | (LAST_INDEX - index)
        first = tl.atomic_add(found, passing, sem="relaxed")
        tl.store(keys + first + tl.cumsum(passes.to(tl.int32), 0) - 1, key, passes)


@triton.jit
def collect_keys(
    logits: tl.tensor,  # [CHANNELS, places] or [places, CHANNELS]
    thresholds: tl.tensor,  # [the model's classes]
    ious: tl.tensor,  # [groups, places] predicted IoUs in [-1, 1] that rescale scores, or None
    count: tl.tensor,  # [] sparse rows in use, or None for a map
    places: tl.tensor,  # a map's cells, or the capacity for sparse rows
    keys: tl.tensor,  # [LISTS, places * groups / LISTS] out
    found: tl.tensor,  # [LISTS] out, zeroed: keys in use
    flag: tl.tensor,  # [] out: set if a logit is not finite
    class_ids: tl.tensor,  # [CLASSES] the model's class for each channel, repeating
    STEPS: tl.constexpr,  # in `logits`, to the next place and to the next channel
    CHANNELS: tl.constexpr,
    CLASSES: tl.constexpr,
    GROUP: tl.constexpr,  # consecutive channels, of which only the best is a candidate
    LISTS: tl.constexpr,  # 1, or CLASSES to keep the classes apart
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Appends a key, in any order, for each cell and group whose best score passes its threshold.

    The grid is (blocks of cells, groups).
    """
    await_inputs(OVERLAP)
    cell, slot = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.program_id(1)
    live = cell < (places if count is None else rows_in_use(count, places))
    best = tl.full([BLOCK], float("-inf"), tl.float32)
    channel = tl.zeros([BLOCK], tl.int32)
    threshold = tl.zeros([BLOCK], tl.float32)
    finite = live
    for member in tl.static_range(GROUP):
        this = slot * GROUP + member
        logit = tl.load(logits + cell * STEPS[0] + this * STEPS[1], live, 0).to(tl.float32)
        finite &= is_finite(logit)
        channel = tl.where(logit > best, this, channel)
        lowest = tl.load(thresholds + tl.load(class_ids + this % CLASSES))
        threshold = tl.where(logit > best, lowest, threshold)
        best = tl.maximum(best, logit)
    raise_flag(flag, live & ~finite)
    score = tl.sigmoid(best)
    passes = finite & (score >= threshold)
    if ious is not None:
        quality = (tl.load(ious + slot * places + cell, passes, 0).to(tl.float32) + 1) * 0.5
        score *= quality * quality * quality * quality
    own = keys + slot % LISTS * places * (CHANNELS // GROUP // LISTS)
    append_keys(own, found + slot % LISTS, score, cell * CHANNELS + channel, passes)


@triton.jit
def _estimate(
    keys: tl.tensor, total: tl.tensor, wanted: tl.tensor, BLOCK: tl.constexpr
) -> tl.tensor:
    """Estimates, from a sample, the key that has `wanted` larger ones."""
    sample = tl.load(keys + tl.arange(0, BLOCK).to(tl.int64) * total // BLOCK)
    key, bit = tl.full([], 0, tl.int64), tl.full([], 1 << 62, tl.int64)
    for _ in range(63):
        above = tl.sum((sample >= key + bit).to(tl.int32))
        key += tl.where(above > wanted * BLOCK // total, bit, 0)
        bit >>= 1
    return key


@triton.jit
def shorten_keys(
    keys: tl.tensor,  # [lists, room] in and out
    found: tl.tensor,  # [lists] in and out: keys in use
    room: tl.tensor,
    kept: tl.tensor,  # [lists, most] scratch
    taken: tl.tensor,  # [lists] scratch, zeroed
    limit: tl.tensor,
    most: tl.tensor,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Shortens a list of more than `most` keys to its largest: at least `limit`, at most `most`.

    Each list has one program, which bisects for the cut-off. Its first try is an estimate, and is
    nearly always the last.
    """
    await_inputs(OVERLAP)
    which = tl.program_id(0)
    keys, found, kept, taken = (
        keys + which * room,
        found + which,
        kept + which * most,
        taken + which,
    )
    total = tl.load(found)
    if total > most:
        offset = tl.arange(0, BLOCK)
        low = tl.full([], 0, tl.int64)
        high = tl.full([], 2**63 - 1, tl.int64)
        above = total
        middle = _estimate(keys, total, (limit + most) // 2, BLOCK)
        while above > most:
            counts = tl.zeros([BLOCK], tl.int32)
            for start in range(0, total, BLOCK):
                key = tl.load(keys + start + offset, start + offset < total, -1)
                counts += (key >= middle).to(tl.int32)
            count = tl.sum(counts)
            above = tl.where(count >= limit, count, above)
            low = tl.where(count >= limit, middle, low)
            high = tl.where(count >= limit, high, middle)
            middle = low + (high - low) // 2
        for start in range(0, total, BLOCK):
            key = tl.load(keys + start + offset, start + offset < total, -1)
            place = tl.atomic_add(taken + 0 * offset, 1, key >= low, sem="relaxed")
            tl.store(kept + place, key, (key >= low) & (place < most))
        tl.debug_barrier()
        for start in range(0, above, BLOCK):
            place = start + offset
            tl.store(keys + place, tl.load(kept + place, place < above), place < above)
        tl.store(found, above)


@triton.jit
def _ranked(keys: tl.tensor, total: tl.tensor, limit: tl.tensor, BLOCK: tl.constexpr) -> tl.tuple:
    """This program's keys, their ranks, and which of them are among the `limit` largest.

    A key's rank is the number of larger ones. Counting them suits a few hundred keys.
    """
    own = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    key = tl.load(keys + own, own < total, -1)
    larger = tl.zeros([BLOCK, 256], tl.int32)
    for start in range(0, total, 256):
        other = start + tl.arange(0, 256)
        larger += (tl.load(keys + other, other < total, -1)[None, :] > key[:, None]).to(tl.int32)
    rank = tl.sum(larger, 1)
    return key, rank, (own < total) & (rank < limit)


@triton.jit
def join_lists(
    keys: tl.tensor,  # [lists, room]
    found: tl.tensor,  # [lists] keys in use
    room: tl.tensor,
    limit: tl.tensor,
    joined: tl.tensor,  # [lists * limit] out
    joined_count: tl.tensor,  # [] out: keys in use
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Puts the `limit` largest keys of each list end to end. The grid is (blocks, lists)."""
    await_inputs(OVERLAP)
    which = tl.program_id(1)
    total, start = tl.load(found + which), 0
    for earlier in range(which):
        start += tl.minimum(tl.load(found + earlier), limit)
    writes_count = (tl.program_id(0) == 0) & (which == tl.num_programs(1) - 1)
    tl.store(joined_count, start + tl.minimum(total, limit), writes_count)
    if tl.program_id(0) * BLOCK < total:
        key, rank, kept = _ranked(keys + which * room, total, limit, BLOCK)
        tl.store(joined + start + rank, key, kept)


@triton.jit
def rank_keys(
    keys: tl.tensor,  # [found]
    found: tl.tensor,  # []
    limit: tl.tensor,
    width: tl.tensor,  # channels of the scores
    coords: tl.tensor,  # [sites, 4] of sparse scores, or None for a map
    cells: tl.tensor,  # [limit] out: y * the map's width + x
    channels: tl.tensor,  # [limit] out
    scores: tl.tensor,  # [limit] out
    count: tl.tensor,  # [] out: candidates in use
    rows: tl.tensor,  # [limit] out: their rows in sparse scores, or None
    MAP_WIDTH: tl.constexpr,  # with `coords`
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Unpacks the `limit` largest keys, best first."""
    await_inputs(OVERLAP)
    total = tl.load(found)
    tl.store(count, tl.minimum(total, limit), tl.program_id(0) == 0)
    if tl.program_id(0) * BLOCK < total:
        key, rank, kept = _ranked(keys, total, limit, BLOCK)
        index = LAST_INDEX - (key & LAST_INDEX).to(tl.int32)
        place = index // width
        if coords is not None:
            _, y, x = load_site(coords, place, kept)
            tl.store(rows + rank, place, kept)
            place = y * MAP_WIDTH + x
        tl.store(cells + rank, place, kept)
        tl.store(channels + rank, index % width, kept)
        tl.store(scores + rank, (key >> 32).to(tl.int32).to(tl.float32, bitcast=True), kept)


@triton.jit
def pick_columns(
    table: tl.tensor,  # [taps, sites] a neighbour table
    rows: tl.tensor,  # [capacity] the wanted sites
    count: tl.tensor,  # [] of them in use
    capacity: tl.tensor,
    sites: tl.tensor,
    output: tl.tensor,  # [taps, capacity] out
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Copies the listed sites' entries. The grid is (blocks of the list, taps)."""
    await_inputs(OVERLAP)
    item, tap = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.program_id(1)
    live = item < rows_in_use(count, capacity)
    row = tl.load(rows + item, live, -1)
    entry = tl.load(table + tap * sites + row, (row >= 0) & (row < sites), -1)
    tl.store(output + tap * capacity + item, entry, live)


@triton.jit
def gather_cells(
    source: tl.tensor,  # [CHANNELS, places] or [places, CHANNELS]
    cells: tl.tensor,  # [capacity] y * width + x, or sparse rows
    count: tl.tensor,  # [] cells in use
    capacity: tl.tensor,
    output: tl.tensor,  # [capacity, CHANNELS] out
    places: tl.tensor,  # a map's cells, or the capacity for sparse rows
    STEPS: tl.constexpr,  # in `source`, to the next place and to the next channel
    CHANNELS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Reads all channels at each listed place. A place outside the source gives zeros."""
    await_inputs(OVERLAP)
    row, column = tile(ROWS, COLUMNS)
    live = row < rows_in_use(count, capacity)
    cell = tl.load(cells + row, live, -1)
    present = (cell >= 0) & (cell < places) & (column < CHANNELS)
    values = tl.load(source + cell * STEPS[0] + column * STEPS[1], present, 0)
    tl.store(output + row * CHANNELS + column, values, live & (column < CHANNELS))
