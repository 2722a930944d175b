"""A dense map as rows, so that convolutions skip the cells that no point can reach.

Most of a bird's-eye map is empty, but a bias makes its cells non-zero, so they cannot be dropped.
They can be shared: far from any point, a cell's value depends only on how it lies to the map's
edge. Take a 5x5 map with one occupied cell, and two 3x3 convolutions with zero padding:

    input        after one    after two
    # . . . .    # # a a a    # # # c d       #    active: it has a row of its own
    . . . . .    # # a a a    # # # f g       .    zero
    . . . . .    a a a a a    # # # f g       a-j  background: cells of one letter, or *kind*,
    . . . . .    a a a a a    e f f f g            are equal and share a row
    . . . . .    a a a a a    h i i i j

The first convolution sees only zeros around a background cell, so there is one kind. The second
sees `a` inside the map and zero outside, so there are nine: four corners (`b` is covered here),
four edges and the middle. Kinds do not depend on the frame, so they are found here, once. In each
frame `ActiveWindow` adds the active rows, and one `gather_conv` gives all rows alike.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np
from numpy.typing import NDArray

from pointdet.graph.graph import Graph
from pointdet.graph.tensors import Precision, numpy_type
from pointdet.layers.primitives.active_cells import ActiveWindow
from pointdet.layers.primitives.gather_conv import GatherConv
from pointdet.layers.window import Pair, Window

# Every multiprocessor reads the commonest background row, and one L2 slice would have to serve
# them all. Storing it many times made SECOND's first dense layers twice as fast on an H100.
CELLS_PER_ROW = 128


@dataclass(frozen=True, eq=False)
class RowLayout:
    """Which row holds each cell of a map. Strings name tensors of the graph."""

    cell_rows: str
    count: str | None  # None for scattered sites, whose empty cells have no row
    background: NDArray[np.int32]  # `cell_rows` in an empty frame
    kinds: NDArray[np.int32]  # cells of one kind have the same value in an empty frame
    first_active: int = 0  # The rows before it are the background.

    @classmethod
    def plain(cls, cell_rows: str, count: str | None, size: Sequence[int]) -> "RowLayout":
        """Returns a layout with no background rows."""
        nothing = np.full(size, -1, np.int32)
        return cls(cell_rows, count, nothing, nothing)


@dataclass(frozen=True)
class Part:
    """Some channels of a map. A concatenation keeps its inputs as parts, and copies nothing."""

    rows: str
    layout: RowLayout
    channels: range  # of the whole map
    scale: Pair = (1, 1)  # cells in one row, after a transposed convolution

    @property
    def is_direct(self) -> bool:
        """Whether every cell has one row, so that a layer on the rows covers the whole map."""
        return self.layout.count is not None and self.scale == (1, 1)


def add_window(
    graph: Graph, name: str, parts: Sequence[Part], size: Pair, window: Window
) -> tuple[RowLayout, str]:
    """Adds the node that finds the active output cells. Returns their layout and table."""
    layer = ActiveWindow(
        window=window,
        size=size,
        scales=tuple(part.scale for part in parts),
        first_active=tuple(part.layout.first_active * prod(part.scale) for part in parts),
        background=0,
    )
    ys, xs = np.indices(window.size, np.int32).reshape(2, -1)
    # Output cells are of one kind if, tap by tap, they see the same kinds of input cell.
    kinds = _number_alike(layer.table([part.layout.kinds for part in parts], ys, xs).T)
    rows, examples = _share_rows(kinds)
    # A background row is computed from the neighbours that one of its cells has in an empty frame.
    table = layer.table([part.layout.background for part in parts], ys[examples], xs[examples])
    table = np.maximum(table, -1)  # A scaled map's -1 has been scaled too.
    background, kinds = (array.astype(np.int32).reshape(window.size) for array in (rows, kinds))
    cell_rows, neighbours, count = graph.add(
        name,
        layer.model_copy(update={"background": len(examples)}),
        [part.layout.cell_rows for part in parts],
        {"cell_rows": background, "table": table},
    )
    return RowLayout(cell_rows, count, background, kinds, len(examples)), neighbours


def _number_alike(seen: NDArray) -> NDArray:
    """Numbers the cells of (cells, taps) from 0 up. Cells with equal taps share a number."""
    # Sorting each cell's taps as one string of bytes is far quicker than `np.unique(axis=0)`.
    records = np.ascontiguousarray(seen).view(f"V{seen[0].nbytes}").ravel()
    return np.unique(records, return_inverse=True)[1]


def _share_rows(kinds: NDArray) -> tuple[NDArray, NDArray]:
    """Returns each cell's background row, and one cell of each row. Common kinds get several."""
    cells = len(kinds)
    copies = -(-np.bincount(kinds) // CELLS_PER_ROW)  # of each kind's row
    copy = np.arange(cells) % copies[kinds]  # Cells side by side read different copies.
    _, examples, rows = np.unique(kinds * cells + copy, return_index=True, return_inverse=True)
    return rows, examples


def add_backgrounds(graph: Graph, precision: Precision) -> Graph:
    """Gives a lowered graph's convolutions their background rows, as the weight `background`.

    Those rows are the same in every frame, and after many convolutions they are a tenth of all.
    """
    known: dict[str, NDArray] = {}  # tensors as they are in an empty frame
    nodes = []
    for node in graph.nodes:
        layer, spec = node.layer, graph.specs[node.outputs[0]]
        if isinstance(layer, ActiveWindow):
            _, table, count = node.outputs
            known |= {table: node.weights["table"], count: np.array(layer.background)}
        elif spec.rows and spec.rows.count in known:
            # The background reads no row of a tensor that has none of its own, such as the sites.
            inputs = [
                known.get(one.name, np.zeros((0, *one.sizes[1:]), np.float32))
                for one in graph.input_specs(node)
            ]
            with np.errstate(over="ignore", invalid="ignore"):
                (rows,) = layer.cpu(inputs, node.weights)
                rows = rows.astype(numpy_type(spec.dtype, precision))
            known[spec.name] = rows.astype(np.float32)
            # Rows that overflow are left to the kernel, which has the frame refused.
            if isinstance(layer, GatherConv) and layer.table and np.isfinite(rows).all():
                node = replace(node, weights={**node.weights, "background": rows})
        nodes.append(node)
    return graph.rebuilt(nodes)
