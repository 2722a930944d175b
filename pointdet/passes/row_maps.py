"""The lowering pass's view of a dense map: parts, each a tensor of rows and a way to find them."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
from numpy.typing import NDArray

from pointdet.graph.graph import Graph
from pointdet.layers.window import Pair, Window
from pointdet.plugins.active_cells import ActiveWindow


@dataclass(frozen=True, eq=False)
class Layout:
    cell_rows: str
    count: str | None  # None for scattered sites, whose empty cells have no row
    background: NDArray[np.int32]  # `cell_rows` in an empty frame
    first_active: int = 0

    @classmethod
    def plain(cls, cell_rows: str, count: str | None, size: Sequence[int]) -> "Layout":
        """A layout with no background rows."""
        return cls(cell_rows, count, np.full(size, -1, np.int32))


@dataclass(frozen=True)
class Part:
    rows: str
    layout: Layout
    channels: range  # of the whole map
    scale: Pair = (1, 1)

    @property
    def is_direct(self) -> bool:
        """Whether working through its rows one by one covers every cell once."""
        return self.layout.count is not None and self.scale == (1, 1)


def add_window(
    graph: Graph, name: str, parts: Sequence[Part], size: Pair, window: Window
) -> tuple[Layout, str]:
    """Adds the node that finds the active output cells. Returns their layout and table."""
    layer = ActiveWindow(
        window=window,
        size=size,
        scales=tuple(part.scale for part in parts),
        first_active=tuple(part.layout.first_active * prod(part.scale) for part in parts),
        background=0,
    )
    # Cells that read the same rows in an empty frame have the same value, so they share a row.
    maps = [part.layout.background for part in parts]
    table = layer.table(maps, *np.indices(window.size, np.int32, sparse=True))
    columns = np.ascontiguousarray(table.reshape(len(table), -1).T)
    records = columns.view(f"V{columns[0].nbytes}").ravel()
    _, firsts, kinds = np.unique(records, return_index=True, return_inverse=True)
    background = kinds.astype(np.int32).reshape(window.size)
    cell_rows, neighbours, count = graph.add(
        name,
        layer.model_copy(update={"background": len(firsts)}),
        [part.layout.cell_rows for part in parts],
        {"cell_rows": background, "table": np.ascontiguousarray(columns[firsts].T)},
    )
    return Layout(cell_rows, count, background, len(firsts)), neighbours
