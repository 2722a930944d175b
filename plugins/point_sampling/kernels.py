"""Reading points, and cropping them without changing their order."""

import triton
import triton.language as tl

from pointdet.device_functions import await_inputs, is_finite, rows_in_use


@triton.jit
def load_xyz(points: tl.tensor, row: tl.tensor, live: tl.tensor, COLUMNS: tl.constexpr) -> tl.tuple:
    """Loads x, y and z from `points` [rows, COLUMNS]."""
    point = points + row * COLUMNS
    return tl.load(point, live, 0), tl.load(point + 1, live, 0), tl.load(point + 2, live, 0)


@triton.jit
def squared_length(x: tl.tensor, y: tl.tensor, z: tl.tensor) -> tl.tensor:
    """Returns x^2 + y^2 + z^2, with the rounding fixed so that the compiler cannot choose it."""
    return tl.fma(z, z, tl.fma(x, x, y * y))


@triton.jit
def _inside(
    points: tl.tensor, row: tl.tensor, total: tl.tensor, BOUNDS: tl.constexpr, COLUMNS: tl.constexpr
) -> tl.tensor:
    """Returns which rows are in use, finite and within BOUNDS, edges included."""
    x, y, _ = load_xyz(points, row, row < total, COLUMNS)
    inside = (row < total) & (x >= BOUNDS[0]) & (y >= BOUNDS[1])
    inside &= (x <= BOUNDS[2]) & (y <= BOUNDS[3])
    for column in tl.static_range(2, COLUMNS):
        inside &= is_finite(tl.load(points + row * COLUMNS + column, row < total, 0))
    return inside


@triton.jit
def count_inside(
    points: tl.tensor,  # [capacity, COLUMNS]
    count: tl.tensor,  # [] points in use
    capacity: tl.tensor,
    totals: tl.tensor,  # [programs] out
    BOUNDS: tl.constexpr,  # min x, y and max x, y
    COLUMNS: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """First pass of a prefix sum: how many of each BLOCK points are finite and within BOUNDS."""
    await_inputs(OVERLAP)
    row = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = _inside(points, row, rows_in_use(count, capacity), BOUNDS, COLUMNS)
    tl.store(totals + tl.program_id(0), tl.sum(inside.to(tl.int32)))


@triton.jit
def copy_inside(
    points: tl.tensor,  # [capacity, COLUMNS]
    count: tl.tensor,  # [] points in use
    capacity: tl.tensor,
    totals: tl.tensor,  # [programs] from `count_inside`
    output: tl.tensor,  # [room, COLUMNS] out
    output_count: tl.tensor,  # [] out
    room: tl.tensor,
    BOUNDS: tl.constexpr,
    COLUMNS: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Second pass: copies each of those points to its place after the ones before it."""
    await_inputs(OVERLAP)
    block, total, offset = tl.program_id(0), rows_in_use(count, capacity), tl.arange(0, BLOCK)
    last = tl.maximum(total - 1, 0) // BLOCK
    if block <= last:
        before = 0
        for start in range(0, block, BLOCK):
            before += tl.sum(tl.load(totals + start + offset, start + offset < block, 0))
        row = block * BLOCK + offset
        inside = _inside(points, row, total, BOUNDS, COLUMNS)
        place = before + tl.cumsum(inside.to(tl.int32), 0) - 1
        inside &= place < room
        for column in tl.static_range(COLUMNS):
            values = tl.load(points + row * COLUMNS + column, inside)
            tl.store(output + place * COLUMNS + column, values, inside)
        tl.store(output_count, before + tl.load(totals + block), block == last)
