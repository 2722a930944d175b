"""Builds and reads the site index: an occupancy bit for each cell, and a rank for each word."""

import triton
import triton.language as tl

from pointdet.device_functions import await_inputs, within


@triton.jit
def popcount(words: tl.tensor) -> tl.tensor:
    bits = words.to(tl.uint32)
    bits = bits - ((bits >> 1) & 0x55555555)
    bits = (bits & 0x33333333) + ((bits >> 2) & 0x33333333)
    return ((((bits + (bits >> 4)) & 0x0F0F0F0F) * 0x01010101) >> 24).to(tl.int32)


@triton.jit
def cell_key(z: tl.tensor, y: tl.tensor, x: tl.tensor, GRID: tl.constexpr) -> tl.tensor:
    """Returns a cell's place in a row-major GRID (z, y, x), or -1 outside it."""
    inside = (z >= 0) & (z < GRID[0]) & within(y, x, GRID[1], GRID[2])
    if GRID[0] * GRID[1] * GRID[2] >= 2**31:  # as in `key_type`
        z = z.to(tl.int64)
    return tl.where(inside, (z * GRID[1] + y) * GRID[2] + x, -1)


@triton.jit
def word_and_bit(key: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Returns the word and the bit of a key's occupancy, as int32 whatever the key's type."""
    return (key >> 5).to(tl.int32), (key & 31).to(tl.int32)


@triton.jit
def occupy(occupancy: tl.tensor, key: tl.tensor) -> None:
    """Sets the bit of each key that is not -1."""
    word, bit = word_and_bit(key)
    tl.atomic_or(occupancy + word, 1 << bit, key >= 0, sem="relaxed")


@triton.jit
def find_rows(
    occupancy: tl.tensor, ranks: tl.tensor, key: tl.tensor, capacity: tl.tensor
) -> tl.tensor:
    """Returns each key's row: the number of occupied cells before it.

    It is -1 for a key of -1, an empty cell, or a row past `capacity`.
    """
    word, bit = word_and_bit(key)
    shifted = tl.load(occupancy + word, key >= 0, 0) << (31 - bit)
    row = tl.load(ranks + word, shifted < 0, 0) + popcount(shifted) - 1
    return tl.where((shifted < 0) & (row >= 0) & (row < capacity), row, -1)


@triton.jit
def load_site(
    coords: tl.tensor, row: tl.tensor, live: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Loads z, y and x from `coords` [rows, 4]."""
    site = coords + row * 4
    return tl.load(site + 1, live, 0), tl.load(site + 2, live, 0), tl.load(site + 3, live, 0)


@triton.jit
def store_site(
    coords: tl.tensor,
    row: tl.tensor,
    z: tl.tensor,
    y: tl.tensor,
    x: tl.tensor,
    SAMPLE: tl.constexpr,
) -> None:
    """Writes SAMPLE, z, y, x to `coords` [rows, 4] in one 16-byte store, unless `row` is -1."""
    site = tl.join(tl.join(tl.full(row.shape, SAMPLE, tl.int32), y), tl.join(z, x))
    place = row[:, None] * 4 + tl.arange(0, 4)[None, :]
    tl.store(coords + place, site.reshape(place.shape), (row >= 0)[:, None])


@triton.jit
def _load_words(occupancy: tl.tensor, WORDS: tl.constexpr, BLOCK: tl.constexpr) -> tl.tensor:
    word = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    return tl.load(occupancy + word, word < WORDS, 0)


@triton.jit
def count_bits(
    occupancy: tl.tensor,  # [WORDS]
    totals: tl.tensor,  # [programs] out
    WORDS: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """First pass of the prefix sum: the set bits in each BLOCK words."""
    await_inputs(OVERLAP)
    tl.store(totals + tl.program_id(0), tl.sum(popcount(_load_words(occupancy, WORDS, BLOCK))))


@triton.jit
def rank_words(
    occupancy: tl.tensor,  # [WORDS]
    totals: tl.tensor,  # [programs] from `count_bits`
    ranks: tl.tensor,  # [WORDS] out, written only for words with a bit set
    count: tl.tensor,  # [] out, or None: all the set bits
    WORDS: tl.constexpr,
    BLOCK: tl.constexpr,
    BLOCKS: tl.constexpr,  # the programs, rounded up to a power of two
    OVERLAP: tl.constexpr,
) -> None:
    """Second pass: a word's rank is the number of set bits in all the words before it."""
    await_inputs(OVERLAP)
    block = tl.program_id(0)
    own = tl.load(totals + block)
    last = block == tl.num_programs(0) - 1
    if (own > 0) | last:
        bits = popcount(_load_words(occupancy, WORDS, BLOCK))
        earlier = tl.arange(0, BLOCKS)
        base = tl.sum(tl.load(totals + earlier, earlier < block, 0))
        word = block * BLOCK + tl.arange(0, BLOCK)
        tl.store(ranks + word, base + tl.cumsum(bits, 0) - bits, bits > 0)
        if count is not None:
            tl.store(count, base + own, last)


@triton.jit
def site_rows(
    occupancy: tl.tensor,  # [words] the site index's bits
    ranks: tl.tensor,  # [words] and its prefix sums
    capacity: tl.tensor,  # of the sparse rows
    cell_rows: tl.tensor,  # [cells] out: each cell's row, or -1
    first_key: tl.tensor,
    cells: tl.tensor,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Looks up the row of each of the `cells` consecutive keys from `first_key` on."""
    await_inputs(OVERLAP)
    cell = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    key = tl.where(cell < cells, first_key + cell, -1)
    tl.store(cell_rows + cell, find_rows(occupancy, ranks, key, capacity), cell < cells)
