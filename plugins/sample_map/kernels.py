"""The kernel of `interpolate_map`."""

import triton
import triton.language as tl

from pointdet.device_functions import (
    await_inputs,
    overflows_half,
    raise_flag,
    rows_in_use,
    tile,
    within,
)
from pointdet.plugins.point_sampling.kernels import load_xyz


@triton.jit
def interpolate_map(
    points: tl.tensor,  # [capacity, POINT_COLUMNS]
    count: tl.tensor,  # [] points in use
    capacity: tl.tensor,
    features: tl.tensor,  # SHAPE: channels, height, width
    output: tl.tensor,  # [capacity, channels] out
    flag: tl.tensor,  # [] out: set on FP16 overflow; None if there can be none
    ORIGIN: tl.constexpr,  # x, y of the first cell's value, in metres
    CELL: tl.constexpr,  # x, y size
    SHAPE: tl.constexpr,
    FADE: tl.constexpr,  # cells off the map count as zero; otherwise they make the result zero
    POINT_COLUMNS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Writes the weighted sum of the four cells around each point."""
    await_inputs(OVERLAP)
    row, channel = tile(ROWS, COLUMNS)
    live = row < rows_in_use(count, capacity)
    x, y, _ = load_xyz(points, row, live, POINT_COLUMNS)
    x, y = tl.div_rn(x - ORIGIN[0], CELL[0]), tl.div_rn(y - ORIGIN[1], CELL[1])
    wanted = live & (channel < SHAPE[0])
    if not FADE:
        wanted &= within(y, x, SHAPE[1] - 1, SHAPE[2] - 1)
    total = tl.zeros([ROWS, COLUMNS], tl.float32)
    for corner in tl.static_range(4):
        cell_x, cell_y = tl.floor(x) + corner % 2, tl.floor(y) + corner // 2
        present = within(cell_y, cell_x, SHAPE[1], SHAPE[2])
        share = tl.where(present, (1 - tl.abs(x - cell_x)) * (1 - tl.abs(y - cell_y)), 0.0)
        place = (channel * SHAPE[1] + cell_y.to(tl.int32)) * SHAPE[2] + cell_x.to(tl.int32)
        total += share * tl.load(features + place, wanted & present, 0).to(tl.float32)
    tl.store(output + row * SHAPE[0] + channel, total, live & (channel < SHAPE[0]))
    if flag is not None:
        raise_flag(flag, overflows_half(total))
