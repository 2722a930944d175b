"""Chooses the sm_90 kernel's tiles and warps for a layer, by rules from timings on an H100."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np
from numpy.typing import NDArray

from pointdet.graph.launches import FEWEST_MULTIPROCESSORS, Target
from pointdet.layers.primitives.gather_conv.tiles import is_short_list, tile_columns

TILE_ROWS = 64  # fixed by the wgmma instruction
PRODUCER_REGISTERS = 24
RESIDENT_BYTES = 112 << 10  # Larger weights are streamed, since shared memory takes from the cache.
STREAMED_BYTES = 64 << 10


@dataclass(frozen=True)
class Schedule:
    """A layer as a (rows, taps * width) by (taps * width, channels) product, cut into tiles."""

    taps: int  # of all sources
    width: int  # input channels
    channels: int  # output channels
    columns: int  # of one tile
    across: int  # tiles side by side
    depth: int  # input values multiplied in one step: a GEMM's BLOCK_K
    steps: int  # for one tile
    stages: int  # steps whose weights are in shared memory at once
    consumers: int  # warpgroups that multiply
    registers: int  # for each of their threads
    prefetch: bool  # the table is too large to stay in the cache

    @property
    def streams(self) -> bool:
        """Whether the weights pass through shared memory again for each round of tiles."""
        return self.stages < self.steps

    @property
    def launch_registers(self) -> int:
        """The registers that each thread starts with, before the producer gives some away."""
        mean = (self.consumers * self.registers + PRODUCER_REGISTERS) / (self.consumers + 1)
        return 8 * ceil(mean / 8)

    def packed(self, weight: NDArray) -> NDArray:
        """Rearranges weights from (taps * width, channels) to (across, steps, columns, depth)."""
        padded = np.zeros((self.steps * self.depth, self.across * self.columns), weight.dtype)
        padded[: len(weight), : self.channels] = weight
        tiles = padded.reshape(self.steps, self.depth, self.across, self.columns)
        tiles = tiles[:, interleaved(self.depth)][..., interleaved(self.columns)]
        return tiles.transpose(2, 0, 3, 1)


def interleaved(length: int) -> NDArray:
    """Returns the position in memory of each of `length` values in the tensor cores' order.

    The cores give a thread pairs of values eight apart. Reordering the weights lets it load
    and store 16 bytes at once.
    """
    return np.arange(length).reshape(-1, 4, min(length, 32) // 8, 2).swapaxes(1, 2).ravel()


def choose_schedule(
    target: Target,
    capacity: int,
    taps: int,
    widths: Sequence[int],
    channels: int,
    dtype: str,
    dense: bool = False,
) -> Schedule | None:
    """Returns a layer's schedule, or None to use the portable kernel. `dense` rows are a map's."""
    load = capacity / target.multiprocessors  # rows for each, in a full buffer
    if (target.arch, dtype) != (90, "float16") or is_short_list(load, channels):
        return None
    width, columns = widths[0], tile_columns(channels)
    # A wide tile gathers each row half as often, but pays only where there are many rows.
    if dense and load > 200 and channels % 256 == 0 and taps * sum(widths) > 1024:
        columns = 256
    consumers, registers, deepest = _consumers(load, width, columns)
    depths = [depth for depth in {64, deepest} if _divides(depth, taps, widths)]
    across = ceil(channels / columns)
    if not depths or across > FEWEST_MULTIPROCESSORS:
        return None
    depth = min(depths) if taps * sum(widths) <= 64 else max(depths)
    steps, step_bytes = ceil(taps * sum(widths) / depth), 2 * columns * depth
    streamed = max(STREAMED_BYTES // step_bytes, 2)
    return Schedule(
        taps=taps * len(widths),
        width=width,
        channels=channels,
        columns=columns,
        across=across,
        depth=depth,
        steps=steps,
        stages=steps if steps * step_bytes <= RESIDENT_BYTES else streamed,
        consumers=consumers,
        registers=registers,
        prefetch=taps > 9 and load > 700,
    )


def _consumers(load: float, width: int, columns: int) -> tuple[int, int, int]:
    """Returns the number of consumer warpgroups, their registers and the depth of a step.

    With few rows, it pays to leave registers for the kernels that build the later tables.
    """
    if columns == 256:
        return 2, 232, 128
    if columns == 128:
        return 3, 160, 128
    if columns == 64 or width >= 128:
        return (4, 112, 128) if load > 500 or width >= 128 else (3, 120, 128)
    return (7, 64, 64) if load > 700 else (5, 72, 64)


def _divides(depth: int, taps: int, widths: Sequence[int]) -> bool:
    """Returns whether each step would read part of one tap or whole taps, from one source."""
    width = widths[0]
    if set(widths) != {width} or (len(widths) > 1 and taps * width % depth):
        return False
    return width % depth == 0 or (width >= 16 and depth % width == 0)
