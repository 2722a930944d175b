"""The kernel of `radial_features`."""

import triton
import triton.language as tl

from pointdet.device_functions import await_inputs, rows_in_use, tile


@triton.jit
def radial_features(
    means: tl.tensor,  # [capacity, WIDTH + 1] x, y, then the other features
    count: tl.tensor,  # [] voxels in use
    capacity: tl.tensor,
    output: tl.tensor,  # [capacity, WIDTH] out
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,  # WIDTH, rounded up to a power of two
    OVERLAP: tl.constexpr,
) -> None:
    """Replaces each voxel's x and y with its distance from the z axis, and copies the rest."""
    await_inputs(OVERLAP)
    row, column = tile(ROWS, COLUMNS)
    voxel, live = means + row * (WIDTH + 1), row < rows_in_use(count, capacity)
    x, values = tl.load(voxel, live, 0), tl.load(voxel + 1 + column, live & (column < WIDTH), 0)
    values = tl.where(column == 0, tl.sqrt_rn(x * x + values * values), values)
    tl.store(output + row * WIDTH + column, values, live & (column < WIDTH))
