"""Sorts sparse rows into windows and sets. `WINDOW`, `SHIFT` and the grids are z, y, x."""

import triton
import triton.language as tl

from pointdet.device_functions import await_inputs, rows_in_use
from pointdet.layers.primitives.site_index.kernels import cell_key, find_rows, load_site


@triton.jit
def _shifted_sites(
    coords: tl.tensor,
    count: tl.tensor,
    capacity: tl.tensor,
    SHIFT: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tl.tuple:
    """Returns this program's rows, which of them are in use, and their shifted z, y and x."""
    row = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live = row < rows_in_use(count, capacity)
    z, y, x = load_site(coords, row, live)
    return row, live, z + SHIFT[0], y + SHIFT[1], x + SHIFT[2]


@triton.jit
def window_places(
    coords: tl.tensor,  # [capacity, 4] sample, z, y, x
    count: tl.tensor,  # [] sites in use
    capacity: tl.tensor,
    places: tl.tensor,  # [capacity] out
    WINDOW: tl.constexpr,
    SHIFT: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Numbers each site's cell within its shifted window."""
    await_inputs(OVERLAP)
    row, live, z, y, x = _shifted_sites(coords, count, capacity, SHIFT, BLOCK)
    tl.store(places + row, cell_key(z % WINDOW[0], y % WINDOW[1], x % WINDOW[2], WINDOW), live)


@triton.jit
def count_members(
    coords: tl.tensor,  # [capacity, 4] sample, z, y, x
    count: tl.tensor,  # [] sites in use
    capacity: tl.tensor,
    members: tl.tensor,  # [windows] out, zeroed
    WINDOW: tl.constexpr,
    SHIFT: tl.constexpr,
    WINDOWS: tl.constexpr,  # how many there are along each axis
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Counts the sites in each shifted window."""
    await_inputs(OVERLAP)
    _, live, z, y, x = _shifted_sites(coords, count, capacity, SHIFT, BLOCK)
    window = cell_key(z // WINDOW[0], y // WINDOW[1], x // WINDOW[2], WINDOWS)
    tl.atomic_add(members + window, 1, live & (window >= 0), sem="relaxed")


@triton.jit
def list_sets(
    members: tl.tensor,  # [windows] from `count_members`
    occupancy: tl.tensor,  # [words] the site index's bits
    ranks: tl.tensor,  # [words] and its prefix sums
    order: tl.tensor,  # [capacity] out: the rows, window by window
    capacity: tl.tensor,
    sets: tl.tensor,  # [set_capacity, 2] out: the start and the stop of each in `order`
    set_capacity: tl.tensor,
    set_count: tl.tensor,  # [] out
    GRID: tl.constexpr,
    WINDOW: tl.constexpr,
    SHIFT: tl.constexpr,
    WINDOWS: tl.constexpr,
    SIZE: tl.constexpr,  # the most rows in a set
    BY_X: tl.constexpr,  # a window's rows are sorted by x first, and not by y
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Lists one window's rows and sets. It walks the cells in order, so nothing needs sorting."""
    await_inputs(OVERLAP)
    window, lane = tl.program_id(0), tl.arange(0, BLOCK)
    own, last = tl.load(members + window), window == tl.num_programs(0) - 1
    if (own > 0) | last:
        first_row, first_set, own_sets = 0, 0, tl.cdiv(own, SIZE)
        for start in range(0, window, BLOCK):
            earlier = tl.load(members + start + lane, start + lane < window, 0)
            first_row += tl.sum(earlier)
            first_set += tl.sum(tl.cdiv(earlier, SIZE))
        tl.store(set_count, first_set + own_sets, last)

        for start in range(0, own_sets, 64):
            number, end = (start + tl.arange(0, 64))[:, None], tl.arange(0, 2)[None, :]
            bound = first_row + (number + end).to(tl.int64) * own // own_sets
            fits = (number < own_sets) & (first_set + number < set_capacity)
            tl.store(sets + (first_set + number) * 2 + end, bound.to(tl.int32), fits)

        bottom = window // (WINDOWS[1] * WINDOWS[2]) * WINDOW[0] - SHIFT[0]
        top = window // WINDOWS[2] % WINDOWS[1] * WINDOW[1] - SHIFT[1]
        left = window % WINDOWS[2] * WINDOW[2] - SHIFT[2]
        CELLS: tl.constexpr = WINDOW[0] * WINDOW[1] * WINDOW[2]
        for start in range(0, CELLS, BLOCK):
            z, column = (start + lane) % WINDOW[0], (start + lane) // WINDOW[0]
            y = column % WINDOW[1] if BY_X else column // WINDOW[2]
            x = column // WINDOW[1] if BY_X else column % WINDOW[2]
            key = tl.where(start + lane < CELLS, cell_key(bottom + z, top + y, left + x, GRID), -1)
            row = find_rows(occupancy, ranks, key, capacity)
            found = (row >= 0).to(tl.int32)
            place = first_row + tl.cumsum(found, 0) - 1
            tl.store(order + place, row, (row >= 0) & (place < capacity))
            first_row += tl.sum(found)
