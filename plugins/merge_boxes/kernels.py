"""Sorts a few short lists together by counting the better boxes."""

import triton
import triton.language as tl

from pointdet.device_functions import await_inputs, rows_in_use
from pointdet.plugins.box_decoding.kernels import in_range


@triton.jit
def _scores(box: tl.tensor, live: tl.tensor, RANGE: tl.constexpr) -> tl.tensor:
    """Loads the boxes' scores, with -1 for those that are dropped."""
    x, y, z = tl.load(box, live, 0), tl.load(box + 1, live, 0), tl.load(box + 2, live, 0)
    return tl.where(in_range(x, y, z, RANGE), tl.load(box + 7, live, -1), -1.0)


@triton.jit
def merge_boxes(
    lists: tl.tuple,  # each [its capacity, COLUMNS]
    counts: tl.tuple,  # each [] boxes in use
    output: tl.tensor,  # [sum of the capacities, COLUMNS] out
    output_count: tl.tensor,  # [] out
    STARTS: tl.constexpr,  # the running sum of the capacities, from 0
    RANGE: tl.constexpr,
    COLUMNS: tl.constexpr,
    LONGEST: tl.constexpr,  # the largest capacity, rounded up to a power of two
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Joins lists of boxes, best first, without those of negative score or outside RANGE.

    A box's row in the output is the number of boxes that beat it. Ties go to the earlier one.
    """
    await_inputs(OVERLAP)
    place = (tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))[:, None]
    column, other = tl.arange(0, 16)[None, :], tl.arange(0, LONGEST)[None, :]
    score = tl.full([BLOCK, 1], -1, tl.float32)
    box = tl.zeros([BLOCK, 16], tl.float32)
    for part in tl.static_range(len(lists)):
        row = place - STARTS[part]
        here = (row >= 0) & (row < rows_in_use(counts[part], STARTS[part + 1] - STARTS[part]))
        score = tl.maximum(score, _scores(lists[part] + row * COLUMNS, here, RANGE))
        box += tl.load(lists[part] + row * COLUMNS + column, here & (column < COLUMNS), 0)

    better = tl.zeros([BLOCK, LONGEST], tl.int32)
    valid = tl.zeros([1, LONGEST], tl.int32)
    for part in tl.static_range(len(lists)):
        live = other < rows_in_use(counts[part], STARTS[part + 1] - STARTS[part])
        scores = _scores(lists[part] + other * COLUMNS, live, RANGE)
        earlier = STARTS[part] + other < place
        better += ((scores > score) | ((scores == score) & earlier)).to(tl.int32)
        valid += (scores >= 0).to(tl.int32)
    rank = tl.sum(better, 1, keep_dims=True)
    tl.store(output + rank * COLUMNS + column, box, (score >= 0) & (column < COLUMNS))
    tl.store(output_count, tl.sum(valid), tl.program_id(0) == 0)
