"""The portable kernel's tile sizes, from the layer's shape and the GPU's resources.

The rules come from timing every layer of the shipped models on an H100. The compiler shortens
`stages` where a GPU has less shared memory.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from math import ceil

import numpy as np
from numpy.typing import NDArray

from pointdet.graph import power_of_two
from pointdet.graph.launches import Target


@dataclass(frozen=True)
class Tiles:
    rows: int
    columns: int
    depth: int  # input values multiplied in one step
    warps: int = 4
    stages: int = 5  # the table is read ahead of the rows, so 2n - 1 stages buffer n tiles

    @property
    def step_bytes(self) -> int:
        """The shared memory that one step's rows and weights take in FP16."""
        return 2 * (self.rows + self.columns) * self.depth

    def padded(self, width: int) -> int:
        """Returns the depth that one tap is padded to: a part of one step, or whole steps."""
        return power_of_two(width) if width < self.depth else self._whole_steps(width)

    def starts(self, taps: int, widths: Sequence[int]) -> tuple[int, ...]:
        """Returns where each source's weights begin, and where the last one's end."""
        depths = (self._whole_steps(taps * self.padded(width)) for width in widths)
        return tuple(accumulate(depths, initial=0))

    def packed(self, weight: NDArray, taps: int, widths: Sequence[int]) -> NDArray:
        """Returns weights (channels, depth), padded to whole tiles so that no load needs a mask."""
        starts, channels = self.starts(taps, widths), weight.shape[1]
        packed = np.zeros((ceil(channels / self.columns) * self.columns, starts[-1]), weight.dtype)
        parts = np.split(weight, np.cumsum(widths[:-1], dtype=int) * taps)
        for part, width, start in zip(parts, widths, starts, strict=False):
            places = np.arange(taps)[:, None] * self.padded(width) + np.arange(width)
            packed[:channels, start + places.ravel()] = part.T
        return packed

    def _whole_steps(self, depth: int) -> int:
        return ceil(depth / self.depth) * self.depth


# Each of these was the quickest for some layer of the shipped models.
OTHER_TILES = (
    Tiles(64, 64, 128),
    Tiles(64, 64, 64),
    Tiles(64, 128, 64, stages=7),
    Tiles(32, 128, 128),
    Tiles(128, 64, 64),
    Tiles(128, 128, 64, warps=8),
)


def tile_columns(channels: int) -> int:
    return min(max(power_of_two(channels), 16), 128)


def is_short_list(load: float, channels: int) -> bool:
    """Returns whether a layer is narrow and has few rows, as on a list of candidate boxes.

    `load` is a full buffer's rows for each multiprocessor.
    """
    return channels <= 64 and load <= 32


def choose_tiles(
    target: Target, capacity: int, taps: int, widths: Sequence[int], channels: int, dtype: str
) -> Tiles:
    columns, width = tile_columns(channels), min(widths)
    load = capacity / target.multiprocessors  # rows for each, in a full buffer
    roomy = target.shared_memory >= 160 << 10
    if target.arch < 80 and dtype == "float32":
        # With no tensor cores a step is unrolled into single products, and must fit the registers.
        return Tiles(16 if is_short_list(load, channels) else 64, min(columns, 64), 16, stages=1)
    if dtype == "float32":
        if width <= 8:  # raw point features: too few bytes to be worth a pipeline
            return Tiles(64, min(columns, 64), 128 if width <= 4 else 32, stages=1)
        return Tiles(64, min(columns, 64), 32)
    if target.arch < 80 and taps * sum(widths) >= 512:
        return Tiles(64, min(columns, 64), 128, stages=1)  # With no pipeline, deep steps wait less.
    if width < 32:
        return Tiles(64, columns, 64)
    if width < 64:
        # With few tiles, a long pipeline's memory keeps them from crowding one multiprocessor.
        return Tiles(128, columns, 32, stages=13 if load < 1000 else 5)
    if is_short_list(load, channels):
        return Tiles(16, min(columns, 32), 64, stages=7)
    if channels <= 32:
        return Tiles(128, columns, 64)
    if channels <= 64:
        return Tiles(64, 64, 128) if roomy and load < 1000 else Tiles(64, 64, 64, stages=7)
    if channels % 256 == 0 and roomy:
        if taps * sum(widths) <= 256:
            return Tiles(128, 256, 64, warps=8, stages=7)
        if load > 48:
            return Tiles(64, 256, 64, stages=7)
    return Tiles(64, 128, 64, stages=7 if load < 128 else 5)


def candidate_tiles(
    target: Target, capacity: int, taps: int, widths: Sequence[int], channels: int, dtype: str
) -> list[Tiles]:
    """Returns the usual tiles, and then those that tuning tries. All give the same bits."""
    usual = choose_tiles(target, capacity, taps, widths, channels, dtype)
    if dtype == "float32":  # Its three products are summed in each step, so the depth must stay.
        return [usual, *(replace(usual, rows=rows) for rows in (32, 64) if rows != usual.rows)]
    others = (replace(one, columns=min(one.columns, tile_columns(channels))) for one in OTHER_TILES)
    fitting = (one for one in others if one.step_bytes <= target.shared_memory)
    return list(dict.fromkeys([usual, *fitting]))
