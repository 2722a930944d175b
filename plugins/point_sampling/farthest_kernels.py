"""Farthest-point sampling in rounds, each of which chooses many samples.

First the whole GPU brings each point's distance from the samples up to date, and files the points
in bins by that distance. Then one program takes the farthest bins as a shortlist, and samples among
those points alone, in registers. Distances only fall, so its choices are exact for as long as they
are farther than the first bin that was left out.

Distances are squared, and are compared by their bits.
"""

import triton
import triton.language as tl

from pointdet.device_functions import await_inputs, is_finite, rows_in_use
from pointdet.plugins.point_sampling import points as reference
from pointdet.plugins.point_sampling.kernels import load_xyz, squared_length

FAR = tl.constexpr(reference.FAR)
LAST = tl.constexpr(2**31 - 1)
BIN_BITS = tl.constexpr(18)  # of a float's 23, so 32 bins halve the squared distance
AT_ONCE = tl.constexpr(8)  # samples that a point is measured against in one step


@triton.jit
def _fresh(pointer: tl.tensor) -> tl.tensor:
    """Loads a value past the multiprocessor's cache, which atomics do not update."""
    return tl.load(pointer, volatile=True)


@triton.jit
def _measure(
    points: tl.tensor,
    total: tl.tensor,
    distances: tl.tensor,
    state: tl.tensor,
    farthest: tl.tensor,
    sizes: tl.tensor,
    bins: tl.tensor,
    samples: tl.tensor,
    chosen: tl.tensor,
    COLUMNS: tl.constexpr,
    BINS: tl.constexpr,
    SHORTLIST: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Updates the distances, and sorts the far points into bins from just under the bound down."""
    measured, bound = _fresh(state), _fresh(state + 1)
    for start in range(tl.program_id(0) * BLOCK, total, tl.num_programs(0) * BLOCK):
        row = start + tl.arange(0, BLOCK)
        x, y, z = load_xyz(points, row, row < total, COLUMNS)
        usable = (row < total) & is_finite(x) & is_finite(y) & is_finite(z)
        nearest = tl.load(distances + row, usable & (chosen > 0), FAR)
        for first in range(measured, chosen, AT_ONCE):
            for step in tl.static_range(AT_ONCE):
                sample = samples + tl.minimum(first + step, chosen - 1) * 3
                dx, dy, dz = x - tl.load(sample), y - tl.load(sample + 1), z - tl.load(sample + 2)
                nearest = tl.minimum(nearest, squared_length(dx, dy, dz))
        tl.store(distances + row, nearest, usable)
        bits = tl.where(usable, nearest.to(tl.int32, bitcast=True), 0)
        tl.atomic_max(farthest, tl.max(bits.to(tl.int64) << 32 | (LAST - row)), sem="relaxed")
        own = (bound - bits) >> BIN_BITS
        filed = (bits > 0) & (own >= 0) & (own < BINS)
        # A bin that has overflowed is of no use, and a load costs less than an atomic.
        filed &= tl.load(sizes + own, filed, 0, cache_modifier=".cg") <= SHORTLIST
        slot = tl.atomic_add(sizes + own, 1, filed, sem="relaxed")
        tl.store(bins + own * SHORTLIST + slot, row, filed & (slot < SHORTLIST))


@triton.jit
def _shortlist(
    sizes: tl.tensor, bins: tl.tensor, BINS: tl.constexpr, SHORTLIST: tl.constexpr
) -> tl.tuple:
    """Returns the rows in as many of the first bins as fit, padded with LAST, and how many fit."""
    filed = _fresh(sizes + tl.arange(0, BINS))
    ends = tl.cumsum(filed, 0)
    slot = tl.arange(0, SHORTLIST)
    own, start = tl.zeros([SHORTLIST], tl.int32), tl.zeros([SHORTLIST], tl.int32)
    step = BINS // 2
    while step > 0:  # Bisects for each slot's bin.
        end = tl.gather(ends, own + step - 1, 0)
        own, start = tl.where(end <= slot, own + step, own), tl.where(end <= slot, end, start)
        step //= 2
    listed = slot < tl.max(tl.where(ends <= SHORTLIST, ends, 0))
    rows = tl.load(bins + own * SHORTLIST + slot - start, listed, LAST)
    return rows, tl.sum((ends <= SHORTLIST).to(tl.int32))


@triton.jit
def _choose(
    points: tl.tensor,
    distances: tl.tensor,
    state: tl.tensor,
    farthest: tl.tensor,
    sizes: tl.tensor,
    bins: tl.tensor,
    samples: tl.tensor,
    taken: tl.tensor,
    chosen: tl.tensor,
    limit: tl.tensor,
    COLUMNS: tl.constexpr,
    BINS: tl.constexpr,
    SHORTLIST: tl.constexpr,
) -> tl.tensor:
    """Chooses samples from the shortlist, to end a round. Returns the number of samples so far.

    It starts with the farthest point, which is right even if not one bin fits the shortlist.
    """
    key, bound = _fresh(farthest), _fresh(state + 1)
    rows, used = _shortlist(sizes, bins, BINS, SHORTLIST)
    x, y, z = load_xyz(points, rows, rows < LAST, COLUMNS)
    nearest = tl.load(distances + rows, rows < LAST, 0)
    largest, best = (key >> 32).to(tl.int32), LAST - key.to(tl.int32)
    # No point outside the shortlist is farther than this.
    others = tl.minimum(tl.where(chosen > 0, bound - (used << BIN_BITS), largest), largest)
    others = tl.maximum(others, 0)
    before, axis, certain = chosen, tl.arange(0, 4), largest > 0
    while certain & (chosen < limit):
        point = points + best * COLUMNS
        at_x, at_y, at_z = tl.load(point), tl.load(point + 1), tl.load(point + 2)
        sample = tl.where(axis == 0, at_x, tl.where(axis == 1, at_y, at_z))
        tl.store(samples + chosen * 3 + axis, sample, axis < 3)
        chosen += 1
        nearest = tl.minimum(nearest, squared_length(x - at_x, y - at_y, z - at_z))
        bits = nearest.to(tl.int32, bitcast=True)
        largest = tl.max(bits)
        best = tl.min(tl.where(bits == largest, rows, LAST))
        certain = largest > others
    tl.debug_barrier()
    tl.store(sizes + tl.arange(0, BINS), 0)
    tl.store(farthest, 0)
    tl.store(state, before)
    tl.store(state + 1, others)
    tl.store(taken, chosen)
    return chosen


@triton.jit
def sample_farthest(
    points: tl.tensor,  # [capacity, COLUMNS]
    count: tl.tensor,  # [] points in use
    capacity: tl.tensor,
    distances: tl.tensor,  # [capacity] from each point to its nearest sample
    state: tl.tensor,  # [2] zeroed: the samples that `distances` reflects, and a bound on them all
    farthest: tl.tensor,  # [] zeroed: the largest distance, then its point's row, inverted
    sizes: tl.tensor,  # [BINS] zeroed: the points filed in each bin
    bins: tl.tensor,  # [BINS, SHORTLIST] their rows, in any order
    samples: tl.tensor,  # [limit, 3] out
    taken: tl.tensor,  # [] out, zeroed: samples so far
    limit: tl.tensor,
    STEP: tl.constexpr,
    COLUMNS: tl.constexpr,
    BINS: tl.constexpr,
    SHORTLIST: tl.constexpr,
    BLOCK: tl.constexpr,  # points measured at once
    OVERLAP: tl.constexpr,
) -> None:
    """Runs one STEP of a round: "measure", on many programs, or "choose", on one.

    "finish" runs whole rounds in one program, for a cloud that needs more than the graph has.
    """
    await_inputs(OVERLAP)
    total, chosen, bound = rows_in_use(count, capacity), tl.load(taken), _fresh(state + 1)
    buffers = distances, state, farthest, sizes, bins, samples
    going = (chosen < limit) & ((chosen == 0) | (bound > 0))
    if STEP == "finish":
        while going:
            _measure(points, total, *buffers, chosen, COLUMNS, BINS, SHORTLIST, BLOCK)
            tl.debug_barrier()
            now = _choose(points, *buffers, taken, chosen, limit, COLUMNS, BINS, SHORTLIST)
            tl.debug_barrier()
            going, chosen = (now > chosen) & (now < limit), now
    elif going:
        if STEP == "measure":
            _measure(points, total, *buffers, chosen, COLUMNS, BINS, SHORTLIST, BLOCK)
        else:
            _choose(points, *buffers, taken, chosen, limit, COLUMNS, BINS, SHORTLIST)
