"""The kernel of `circle_nms`."""

import triton
import triton.language as tl

from pointdet.device_functions import await_inputs, rows_in_use


@triton.jit
def keep_apart(
    boxes: tl.tensor,  # [capacity, COLUMNS] best first; a negative score means no box
    count: tl.tensor,  # [] boxes in use
    capacity: tl.tensor,
    output: tl.tensor,  # [limit, COLUMNS] out
    output_count: tl.tensor,  # [] out
    limit: tl.tensor,
    squared_radius: tl.tensor,
    COLUMNS: tl.constexpr,
    BLOCK: tl.constexpr,  # the capacity, rounded up to a power of two
    OVERLAP: tl.constexpr,
) -> None:
    """Keeps the best box alive, clears those near it, and repeats, all in one program."""
    await_inputs(OVERLAP)
    row, column = tl.arange(0, BLOCK), tl.arange(0, 16)
    live = row < rows_in_use(count, capacity)
    x, y = tl.load(boxes + row * COLUMNS, live, 0), tl.load(boxes + row * COLUMNS + 1, live, 0)
    alive = tl.where(tl.load(boxes + row * COLUMNS + 7, live, -1) >= 0, row, BLOCK)
    best = tl.min(alive)
    kept = 0
    while (best < BLOCK) & (kept < limit):
        box = boxes + best * COLUMNS
        values = tl.load(box + column, column < COLUMNS)
        tl.store(output + kept * COLUMNS + column, values, column < COLUMNS)
        dx, dy = x - tl.load(box), y - tl.load(box + 1)
        alive = tl.where((row > best) & (dx * dx + dy * dy > squared_radius), alive, BLOCK)
        best = tl.min(alive)
        kept += 1
    tl.store(output_count, kept)
