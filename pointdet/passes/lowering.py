"""Rewrites dense layers to work on rows, which brings two exact savings.

Cells that no point can influence are computed once, not once each. And a map that is read only
at candidates is computed only there. A layer with no row form gets an ordinary dense map.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np

from pointdet.graph.graph import Graph, Node
from pointdet.graph.layer import computes_as
from pointdet.layers.convolution import Conv, Convolution, ConvTranspose, Taps
from pointdet.layers.pointwise import Add, Pointwise, Scale
from pointdet.layers.primitives.active_cells import GatherRows, ListWindow, MapToRows, RowsToMap
from pointdet.layers.primitives.candidates import GatherCells
from pointdet.layers.primitives.gather_conv import GatherConv
from pointdet.layers.primitives.scatter import ScatterSites, SiteRows
from pointdet.layers.shapes import Concat
from pointdet.layers.window import Pair, Window
from pointdet.passes.fusion import fuse
from pointdet.passes.row_maps import Part, RowLayout, add_window

MAX_PARTS = 4  # a kernel's code grows with the number of sources


def lower_maps(graph: Graph) -> Graph:
    lowering = _Lowering(graph)
    for node in graph.nodes:
        lowering.lower(node)
    for tensor in graph.outputs.values():
        lowering.make_dense(tensor)
    return fuse(lowering.result.rebuilt(lowering.result.nodes))


class _Lowering:
    def __init__(self, graph: Graph) -> None:
        self.source, self.result = graph, Graph(graph.inputs, outputs=graph.outputs)
        self.maps: dict[str, list[Part]] = {}
        self.windows: dict[object, tuple[RowLayout, str]] = {}
        uses = graph.uses()
        self.private = {name: node for name, node in graph.producers().items() if uses[name] == 1}
        self.convolved: set[str] = set()  # tensors that a later convolution depends on
        for node in reversed(graph.nodes):
            if isinstance(node.layer, Convolution) or self.convolved.intersection(node.outputs):
                self.convolved.update(node.inputs)

    def lower(self, node: Node) -> None:
        layer, output = node.layer, node.outputs[0]
        inputs = [self.maps[tensor] for tensor in node.inputs if tensor in self.maps]
        in_rows = len(inputs) == len(node.inputs)
        if computes_as(layer, Conv, ConvTranspose):
            self.maps[output] = [self.convolution(node)]
        elif computes_as(layer, GatherCells) and self.is_deferrable(node.inputs[0]):
            self.at_cells(node.inputs[0], node.inputs[1], node.inputs[2], output, fp32=True)
        elif in_rows and layer == Concat(axis=0) and sum(map(len, inputs)) <= MAX_PARTS:
            self.maps[output] = _concatenated(inputs)
        elif in_rows and (branch := self.residual_branch(node)):
            self.maps[output] = [self.residual_sum(node, branch)]
        elif in_rows and self.is_per_cell(node) and all(len(parts) == 1 for parts in inputs):
            self.maps[output] = [self.pointwise(node, [parts[0] for parts in inputs])]
        else:
            for tensor in node.inputs:
                self.make_dense(tensor)
            self.result.append(node)
            if computes_as(layer, ScatterSites) and layer.grid[0] <= MAX_PARTS:
                self.maps[output] = [self.z_layer(node, layer, z) for z in range(layer.grid[0])]

    def size(self, tensor: str) -> Pair:
        _, height, width = self.source.specs[tensor].sizes
        return height, width

    def make_dense(self, tensor: str) -> None:
        if tensor not in self.result.specs:
            parts = self.maps[tensor]
            layer = RowsToMap(
                size=self.size(tensor),
                scales=tuple(part.scale for part in parts),
                channels=tuple((p.channels.start, p.channels.stop, p.channels.step) for p in parts),
            )
            inputs = [part.rows for part in parts] + [part.layout.cell_rows for part in parts]
            self.result.add(tensor, layer, inputs)

    def parts(self, tensor: str) -> list[Part]:
        if tensor not in self.maps:
            rows, cell_rows, count = self.result.add(f"{tensor}@all", MapToRows(), [tensor])
            layout = RowLayout.plain(cell_rows, count, self.size(tensor))
            self.maps[tensor] = [Part(rows, layout, range(self.source.specs[tensor].channels))]
        return self.maps[tensor]

    def z_layer(self, node: Node, layer: ScatterSites, z: int) -> Part:
        (cell_rows,) = self.result.add(
            f"{node.name}@{z}", SiteRows(grid=layer.grid, z=z), node.inputs
        )
        channels = range(z, self.source.specs[node.outputs[0]].channels, layer.grid[0])
        return Part(node.inputs[0], RowLayout.plain(cell_rows, None, layer.grid[1:]), channels)

    def window(self, node: Node, parts: Sequence[Part], window: Window) -> tuple[RowLayout, str]:
        size = self.size(node.inputs[0])
        key = tuple((part.layout, part.scale) for part in parts), size, window
        if key not in self.windows:
            self.windows[key] = add_window(self.result, f"{node.name}@window", parts, size, window)
        return self.windows[key]

    def taps(self, node: Node) -> Taps:
        assert isinstance(node.layer, Convolution)
        return node.layer.taps(self.size(node.inputs[0]), node.weights)

    def convolution(self, node: Node) -> Part:
        parts, taps, output = self.parts(node.inputs[0]), self.taps(node), node.outputs[0]
        same_cells = taps.window == Window(self.size(node.inputs[0]))
        if same_cells and len(parts) == 1 and parts[0].is_direct:
            layout, table = parts[0].layout, None
        else:
            layout, table = self.window(node, parts, taps.window)
        assert layout.count is not None
        sources = [(part.rows, part.channels) for part in parts]
        rows = f"{output}@rows"
        self.multiply(node, taps, sources, layout.count, table, rows, output not in self.convolved)
        return Part(rows, layout, range(self.source.specs[output].channels), taps.scale)

    def multiply(
        self,
        node: Node,
        taps: Taps,
        sources: Sequence[tuple[str, range]],
        count: str,
        table: str | None,
        output: str,
        fp32: bool,
    ) -> None:
        layer = GatherConv(
            channels=len(taps.bias),
            widths=tuple(len(channels) for _, channels in sources),
            bias=True,
            relu=isinstance(node.layer, Convolution) and node.layer.relu,
            table=table is not None,
            wide=fp32,
        )
        blocks = [taps.weight[:, channels].reshape(-1, layer.channels) for _, channels in sources]
        inputs = [*(rows for rows, _ in sources), count, *([table] if table else [])]
        weights = {"weight": np.concatenate(blocks), "bias": taps.bias}
        self.result.add(node.name, layer, inputs, weights, [output])

    def is_deferrable(self, tensor: str) -> bool:
        return tensor in self.private and computes_as(self.private[tensor].layer, Conv)

    def at_cells(self, tensor: str, cells: str, count: str, output: str, fp32: bool) -> None:
        """Computes `tensor` at the listed cells, and its input only around them if that pays."""
        node = self.private[tensor]
        source, taps = node.inputs[0], self.taps(node)
        size, name = self.size(source), f"{node.name}@listed"
        most = self.result.specs[cells].sizes[0] * taps.window.taps
        if self.is_deferrable(source) and most <= prod(size) // 2:
            layer = ListWindow(window=taps.window, size=size, scales=())
            table, around, around_count = self.result.add(name, layer, [cells, count])
            self.at_cells(source, around, around_count, f"{source}@listed", fp32=False)
            sources = [(f"{source}@listed", range(taps.weight.shape[1]))]
        else:
            parts = self.parts(source)
            layer = ListWindow(window=taps.window, size=size, scales=tuple(p.scale for p in parts))
            maps = [part.layout.cell_rows for part in parts]
            (table,) = self.result.add(f"{name}.table", layer, [cells, count, *maps])
            sources = [(part.rows, part.channels) for part in parts]
        self.multiply(node, taps, sources, count, table, output, fp32)

    def residual_branch(self, node: Node) -> Node | None:
        """Returns the convolution that a residual sum can be fused into, if there is one."""
        specs = self.source.input_specs(node)
        if not computes_as(node.layer, Add) or specs[0].shape != specs[1].shape:
            return None
        branches = [self.private[tensor] for tensor in node.inputs if self.is_deferrable(tensor)]
        for branch in branches:
            source, window = branch.inputs[0], self.taps(branch).window
            whole = all(len(self.parts(tensor)) == 1 for tensor in (source, *node.inputs))
            if whole and window.size == self.size(source) and window.own_tap is not None:
                return branch
        return None

    def residual_sum(self, node: Node, branch: Node) -> Part:
        """Computes `branch` on rows that suit the shortcut too, so that `fuse` can add it there.

        One window covers both maps. The convolution reads the first half of its table.
        """
        (shortcut,) = set(node.inputs) - set(branch.outputs)
        source, other = (self.parts(tensor)[0] for tensor in (branch.inputs[0], shortcut))
        taps, output = self.taps(branch), node.outputs[0]
        layout, table = self.window(node, [source, other], taps.window)
        count, own, terms = str(layout.count), taps.window.own_tap, [f"{output}@branch"]
        assert own is not None
        sources = [(source.rows, source.channels)]
        self.multiply(branch, taps, sources, count, table, terms[0], output not in self.convolved)
        gather = GatherRows(width=len(other.channels), tap=taps.window.taps + own)
        terms += self.result.add(f"{node.name}@shortcut", gather, [other.rows, count, table])
        self.result.add(node.name, node.layer, terms, outputs=[f"{output}@rows"])
        return Part(f"{output}@rows", layout, other.channels)

    def is_per_cell(self, node: Node) -> bool:
        layer = node.layer
        if not (isinstance(layer, Pointwise) and layer.operation) or getattr(layer, "axis", 0) != 0:
            return False
        return len({self.size(tensor) for tensor in node.inputs}) == 1

    def pointwise(self, node: Node, parts: Sequence[Part]) -> Part:
        output, layout = node.outputs[0], parts[0].layout
        inputs = [part.rows for part in parts]
        if not all(part.is_direct and part.layout is layout for part in parts):
            layout, table = self.window(node, parts, Window(self.size(output)))
            for tap, part in enumerate(parts):
                gather = GatherRows(width=len(part.channels), tap=tap)
                arguments = [part.rows, str(layout.count), table]
                (inputs[tap],) = self.result.add(f"{node.name}@input{tap}", gather, arguments)
        layer = Scale(axis=1) if computes_as(node.layer, Scale) else node.layer
        self.result.add(node.name, layer, inputs, node.weights, [f"{output}@rows"])
        return Part(f"{output}@rows", layout, range(self.source.specs[output].channels))


def _concatenated(maps: Sequence[Sequence[Part]]) -> list[Part]:
    joined: list[Part] = []
    for parts in maps:
        offset = sum(len(part.channels) for part in joined)
        for part in parts:
            old = part.channels
            joined.append(
                replace(part, channels=range(old.start + offset, old.stop + offset, old.step))
            )
    return joined
