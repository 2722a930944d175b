"""How the sm_90 kernel takes on a layer. The rules come from timing every layer on an H100."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pointdet.graph import power_of_two
from pointdet.graph.launches import FEWEST_MULTIPROCESSORS, Target

TEAM_ROWS = 64
FEEDER_REGISTERS = 24
RESIDENT_BYTES = 112 << 10  # Larger weights are streamed, since shared memory takes from the cache.
STREAMED_BYTES = 64 << 10
# For each tile's columns: teams, their registers, and the input values multiplied in one step.
_TEAMS = {16: (6, 72, 64), 32: (7, 64, 64), 64: (4, 112, 128), 128: (3, 160, 128)}


@dataclass(frozen=True)
class Schedule:
    taps: int  # of all sources
    width: int
    channels: int
    columns: int  # of one tile
    across: int  # tiles side by side
    depth: int
    steps: int
    stages: int  # steps whose weights are in shared memory at once
    teams: int
    registers: int
    early: bool = True

    @property
    def launch_registers(self) -> int:
        """What each thread starts with, before the feeder hands its spare ones to the teams."""
        return -(-(self.teams * self.registers + FEEDER_REGISTERS) // (8 * (self.teams + 1))) * 8

    def packed(self, weight: NDArray) -> NDArray:
        """From (taps * width, channels) to (across, steps, columns, depth)."""
        padded = np.zeros((self.steps * self.depth, self.across * self.columns), weight.dtype)
        padded[: len(weight), : self.channels] = weight
        tiles = padded.reshape(self.steps, self.depth, self.across, self.columns)
        return tiles[:, interleaved(self.depth)][..., interleaved(self.columns)].transpose(
            2, 0, 3, 1
        )


def interleaved(length: int) -> NDArray:
    """For each place in the tensor cores' order, the place in memory.

    They give a thread pairs of values eight apart. Reordering the weights instead lets it load
    and store 16 bytes at once.
    """
    return np.arange(length).reshape(-1, 4, min(length, 32) // 8, 2).swapaxes(1, 2).ravel()


def choose_schedule(
    target: Target, capacity: int, taps: int, widths: Sequence[int], channels: int, dtype: str
) -> Schedule | None:
    """None for the shapes that only the portable kernel takes."""
    if (target.arch, dtype) != (90, "float16"):
        return None
    if channels <= 64 and capacity <= 32 * target.multiprocessors:  # a list of candidates
        return None
    width, columns = widths[0], min(max(power_of_two(channels), 16), 128)
    teams, registers, depth = _TEAMS[columns]
    across, each = -(-channels // columns), taps * width  # `each` source's values for one row
    if each <= 64 or (width % depth if width > depth else len(widths) > 1 and each % depth):
        depth = 64
    whole_taps = width in (16, 32, 64) and (len(widths) == 1 or each % depth == 0)
    if (
        len(set(widths)) > 1
        or across > FEWEST_MULTIPROCESSORS
        or (width % depth and not whole_taps)
    ):
        return None
    steps, step_bytes = -(-each * len(widths) // depth), 2 * columns * depth
    stages = steps if steps * step_bytes <= RESIDENT_BYTES else STREAMED_BYTES // step_bytes
    shape = taps * len(widths), width, channels
    return Schedule(*shape, columns, across, depth, steps, stages, teams, registers)
