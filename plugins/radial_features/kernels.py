"""One row to a voxel, in FP32."""

import triton
import triton.language as tl

from pointdet.device_functions import await_inputs, rows_in_use, tile


@triton.jit
def radial_features(
    means: tl.tensor,
    count: tl.tensor,
    capacity: tl.tensor,
    output: tl.tensor,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    await_inputs(OVERLAP)
    row, column = tile(ROWS, COLUMNS)
    voxel, live = means + row * (WIDTH + 1), row < rows_in_use(count, capacity)
    x, values = tl.load(voxel, live, 0), tl.load(voxel + 1 + column, live & (column < WIDTH), 0)
    values = tl.where(column == 0, tl.sqrt_rn(x * x + values * values), values)
    tl.store(output + row * WIDTH + column, values, live & (column < WIDTH))
