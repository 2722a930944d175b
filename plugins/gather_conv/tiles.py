"""Tile sizes, from the layer's shape and the GPU's resources."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from pointdet.graph import power_of_two
from pointdet.graph.launches import Target


@dataclass(frozen=True)
class Tiles:
    rows: int
    columns: int
    depth: int  # input values multiplied in one step
    warps: int
    stages: int
    mode: int = 0

    def padded(self, width: int) -> int:
        """The depth that one tap takes: a share of one step, or whole steps."""
        return power_of_two(width) if width < self.depth else self._whole_steps(width)

    def starts(self, taps: int, widths: Sequence[int]) -> tuple[int, ...]:
        """Where each source's weights begin, and where the last one's end."""
        depths = (self._whole_steps(taps * self.padded(width)) for width in widths)
        return tuple(accumulate(depths, initial=0))

    def _whole_steps(self, depth: int) -> int:
        return -(-depth // self.depth) * self.depth


def choose_tiles(
    target: Target, capacity: int, taps: int, widths: Sequence[int], channels: int, dtype: str
) -> Tiles:
    columns = min(max(power_of_two(channels), 16), 128)
    if dtype == "float32":
        return Tiles(64, min(columns, 64), 32, 4, 1 if min(widths) < 16 else 3)
    depth = min(max(power_of_two(min(widths)), 16), 64)
    return Tiles(128, columns, depth, 4, 5)
