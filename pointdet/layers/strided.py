"""Launches the one kernel that serves every element-wise layer, through strided views."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

from pointdet.graph import Buffer, Gpu, power_of_two
from pointdet.graph.tensors import Size, product

BLOCK = 1024


@dataclass(frozen=True)
class View:
    buffer: Buffer
    strides: Sequence[int]
    offset: int = 0


def strides_of(sizes: Sequence[int]) -> list[int]:
    return [prod(sizes[axis + 1 :]) for axis in range(len(sizes))]


def whole(buffer: Buffer, rank: int | None = None) -> View:
    """Returns a view of all of `buffer`, broadcast to `rank` axes as NumPy would."""
    strides = [
        0 if size == 1 else stride
        for size, stride in zip(buffer.shape, strides_of(buffer.sizes), strict=True)
    ]
    return View(buffer, [0] * ((rank or len(strides)) - len(strides)) + strides)


def map_elements(
    gpu: Gpu,
    shape: Sequence[Size],
    output: View,
    sources: Sequence[View],
    operation: str = "copy",
    slope: float = 0.0,
) -> None:
    from pointdet.layers import kernels

    views = [*sources, output]
    bounded = operation in ("copy", "gelu") and sources[0].buffer.dtype == output.buffer.dtype
    checked = output.buffer.dtype == "float16" and not bounded
    gpu.launch(
        kernels.map_elements,
        gpu.target.programs(product(shape), BLOCK, each=16),
        views=tuple(view.buffer for view in views),
        count=output.buffer.count,
        length=shape[0],
        flag=gpu.overflow_flag() if checked else None,
        slope=slope,
        INNER=tuple(shape[1:]),
        STRIDES=tuple(tuple(view.strides) for view in views),
        OFFSETS=tuple(view.offset for view in views),
        OPERATION=operation,
        BLOCK=BLOCK,
    )


def row_tiles(gpu: Gpu, output: Buffer) -> tuple[int, dict[str, Any]]:
    """Returns the grid and arguments for a kernel that loops over whole rows of `output`."""
    capacity, columns = output.shape[0], power_of_two(output.sizes[1])
    rows = max(2 * BLOCK // columns, 1)
    return gpu.target.programs(capacity, rows, each=12), {
        "count": output.count,
        "capacity": capacity,
        "output": output,
        "flag": gpu.overflow_flag() if output.dtype == "float16" else None,
        "CHANNELS": output.sizes[1],
        "COLUMNS": columns,
        "ROWS": rows,
    }
