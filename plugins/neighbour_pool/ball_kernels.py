"""A ball query that keeps the points' order, and so can stop at the last neighbour wanted.

Runs of consecutive points lie close together, in a lidar's order and in that of sorted sites. A
centre reads only the runs whose bounding box its ball touches.
"""

import triton
import triton.language as tl

from pointdet.device_functions import await_inputs, is_finite, rows_in_use
from pointdet.plugins.point_sampling.kernels import load_xyz, squared_length

NOWHERE = tl.constexpr(float("inf"))
BOXES = tl.constexpr(128)  # tested in one step


@triton.jit
def bound_runs(
    points: tl.tensor,  # [max_points, COLUMNS]
    point_count: tl.tensor,  # [] points in use
    max_points: tl.tensor,
    order: tl.tensor,  # [max_listed] rows of `points` or -1; None lists them as they are
    listed_count: tl.tensor,  # [] entries in use
    max_listed: tl.tensor,
    places: tl.tensor,  # [3, runs, RUN] out: x, y and z in that order, infinite for no point
    bounds: tl.tensor,  # [6, runs] out: each run's lowest x, y, z, then its highest
    runs: tl.tensor,
    COLUMNS: tl.constexpr,
    RUN: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Lays the points out by axis, and finds the bounding box of each run."""
    await_inputs(OVERLAP)
    total, rows = rows_in_use(listed_count, max_listed), rows_in_use(point_count, max_points)
    for run in range(tl.program_id(0), tl.cdiv(total, RUN), tl.num_programs(0)):
        entry = run * RUN + tl.arange(0, RUN)
        row = entry if order is None else tl.load(order + entry, entry < total, -1)
        live = (row >= 0) & (row < rows)
        at = load_xyz(points, row, live, COLUMNS)
        live &= is_finite(at[0]) & is_finite(at[1]) & is_finite(at[2])
        for axis in tl.static_range(3):
            place = tl.where(live, at[axis], NOWHERE)
            tl.store(places + axis * runs * RUN + entry, place)
            tl.store(bounds + axis * runs + run, tl.min(place))
            tl.store(bounds + (3 + axis) * runs + run, tl.max(tl.where(live, place, -NOWHERE)))


@triton.jit
def _gap(low: tl.tensor, high: tl.tensor, live: tl.tensor, at: tl.tensor) -> tl.tensor:
    """Returns the distance from `at` to intervals on one axis."""
    below, above = tl.load(low, live, NOWHERE) - at, at - tl.load(high, live, 0)
    return tl.maximum(tl.maximum(below, above), 0.0)


@triton.jit
def ball_query(
    centers: tl.tensor,  # [capacity, COLUMNS]
    count: tl.tensor,  # [] centres in use
    capacity: tl.tensor,
    order: tl.tensor,  # [max_listed] or None, as for `bound_runs`
    listed_count: tl.tensor,  # [] entries in use
    max_listed: tl.tensor,
    places: tl.tensor,  # [3, runs, RUN] from `bound_runs`
    bounds: tl.tensor,  # [6, runs] likewise
    runs: tl.tensor,
    table: tl.tensor,  # [NEIGHBOURS, capacity] out: rows of points, then -1
    SQUARED_RADIUS: tl.constexpr,
    NEIGHBOURS: tl.constexpr,
    COLUMNS: tl.constexpr,
    RUN: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Lists the first points in each centre's ball. One warp takes a centre."""
    await_inputs(OVERLAP)
    used = tl.cdiv(rows_in_use(listed_count, max_listed), RUN)
    for center in range(tl.program_id(0), rows_in_use(count, capacity), tl.num_programs(0)):
        x, y, z = load_xyz(centers, center, center >= 0, COLUMNS)
        taken, first = 0, 0
        while (first < used) & (taken < NEIGHBOURS):
            box = first + tl.arange(0, BOXES)
            low, high, live = bounds + box, bounds + 3 * runs + box, box < used
            gap = squared_length(
                _gap(low, high, live, x),
                _gap(low + runs, high + runs, live, y),
                _gap(low + 2 * runs, high + 2 * runs, live, z),
            )
            touched = tl.where(live & (gap < SQUARED_RADIUS), box, used)
            run = tl.min(touched)
            while (run < used) & (taken < NEIGHBOURS):
                entry = run * RUN + tl.arange(0, RUN)
                dx = tl.load(places + entry) - x
                dy = tl.load(places + runs * RUN + entry) - y
                dz = tl.load(places + 2 * runs * RUN + entry) - z
                inside = squared_length(dx, dy, dz) < SQUARED_RADIUS
                found = tl.sum(inside.to(tl.int32))
                if found > 0:
                    slot = taken + tl.cumsum(inside.to(tl.int32), 0) - 1
                    row = entry if order is None else tl.load(order + entry, inside)
                    tl.store(table + slot * capacity + center, row, inside & (slot < NEIGHBOURS))
                taken += found
                run = tl.min(tl.where(touched > run, touched, used))
            first += BOXES
        rest = tl.arange(0, triton.next_power_of_2(NEIGHBOURS))
        tl.store(table + rest * capacity + center, -1, (rest >= taken) & (rest < NEIGHBOURS))
