"""Recomputes each layer with its plain `cpu` method, from the engine's own inputs to it.

Errors then do not add up from layer to layer, so the bounds are tight and the layer that breaks
one is the layer at fault. Nor does it matter in which order the engine stores rows.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pointdet.backends import Outputs
from pointdet.boxes.agreement import LAYER_ERROR, TENSOR_ERROR, Agreement
from pointdet.errors import PrecisionError
from pointdet.graph.graph import Graph, Node
from pointdet.graph.tensors import Precision, Rows
from pointdet.layers.primitives.active_cells import ActiveWindow
from pointdet.layers.primitives.candidates import SelectCandidates

# A channel that a ReLU leaves near zero still carries the rounding of its whole sum.
CHANNEL_FLOOR = 0.1
ROW_ABSOLUTE, ROW_RELATIVE = 1e-3, 1e-4


@dataclass
class LayerResult:
    """How one layer compares over all frames. One that gives a list has `rows`, not an `error`."""

    name: str
    type: str
    alone: bool  # False where the engine hides its inputs, so that earlier layers count too
    error: float | None = None  # None where all outputs are integers, which must be equal
    bound: float = 0
    rows: Agreement | None = None
    fault: str = ""  # a difference that no bound allows

    @property
    def agrees(self) -> bool:
        return not self.fault and (self.error or 0) <= self.bound and (self.rows or _NONE).agrees


_NONE = Agreement(0, 0)


class LayerComparison:
    """Compares the traces of an engine with each layer's `cpu` method, frame after frame."""

    def __init__(self, graph: Graph, precision: Precision) -> None:
        self._graph, self._precision = graph, precision
        self._results: dict[Node, LayerResult] = {}
        self._chosen = {"score_threshold"}  # and the tensors that depend on a choice by score
        for node in self._graph.nodes:
            if isinstance(node.layer, SelectCandidates) or self._chosen.intersection(node.inputs):
                self._chosen.update(node.outputs)

    @property
    def results(self) -> list[LayerResult]:
        return [self._results[node] for node in self._graph.nodes if node in self._results]

    def add_frame(self, inputs: Outputs, trace: Outputs) -> None:
        """Compares `trace`, which the engine made of `inputs`. The CPU fills in what it lacks."""
        tensors, shown = dict(inputs), {*inputs, *trace}
        for node in self._graph.nodes:
            found = {name: _widened(trace[name]) for name in node.outputs if name in trace}
            result = LayerResult(node.name, node.layer.type, shown.issuperset(node.inputs))
            with np.errstate(all="ignore"):
                try:
                    outputs = node.layer.cpu([tensors[name] for name in node.inputs], node.weights)
                except (PrecisionError, IndexError) as error:  # The engine gave unusable inputs.
                    self._results.setdefault(node, result).fault = f"on the CPU, {error}"
                    return
                expected = dict(zip(node.outputs, outputs, strict=True))
                if found:
                    result = self._results.setdefault(node, result)
                    self._compare(node, found, expected, result)
            if result.fault:
                return  # What follows would index with wrong tables, or read infinities.
            lists = any(self._graph.specs[name].rows for name in found)
            tensors |= expected if lists and len(found) < len(expected) else expected | found

    def _compare(self, node: Node, found: Outputs, expected: Outputs, result: LayerResult) -> None:
        if lists := self._lists(node, found):
            rows = matching_rows(*([s[n] for n in lists] for s in (found, expected)))
            before = result.rows or _NONE
            result.rows = Agreement(before.counted + rows.counted, before.missed + rows.missed)
            if not all(np.isfinite(found[name]).all() for name in lists):
                result.fault = "its values are not finite"
            return
        for name, array in _canonical(node, found, expected).items():
            wanted = expected[name]
            if array.shape != wanted.shape:
                result.fault = f"{name} has the shape {array.shape}, not {wanted.shape}"
            elif wanted.dtype.kind != "f":
                if count := np.count_nonzero(array != wanted):
                    result.fault = f"{name} differs in {count:,} of {wanted.size:,} integers"
            elif not np.isfinite(array).all():
                result.fault = f"{name} has overflowed or is not a number"
            else:
                self._measure(node, name, array, wanted, result)
            if result.fault:
                return

    def _measure(
        self, node: Node, name: str, found: NDArray, expected: NDArray, result: LayerResult
    ) -> None:
        specs = self._graph.specs
        if result.alone:
            error = largest_error(found, expected, specs[name].channel_axis)
            types = {specs[tensor].dtype for tensor in (*node.inputs, *node.outputs)}
            rounds = node.weights or "float" in types  # Voxel means, say, are FP32 in any engine.
            result.bound = LAYER_ERROR[self._precision if rounds else "fp32"]
        else:
            error = norm_error(found, expected)
            result.bound = TENSOR_ERROR[self._precision]
        result.error = float(np.maximum(result.error or 0, error))

    def _lists(self, node: Node, found: Outputs) -> list[str]:
        """Returns the outputs if they are candidates or boxes, which rounding may swap or drop."""
        shapes = {name: shape for name in found if (shape := self._graph.specs[name].shape)}
        listed = all(isinstance(shape[0], Rows) and len(shape) <= 2 for shape in shapes.values())
        alike = len({shape[0] for shape in shapes.values()}) == 1
        features = any(self._graph.specs[name].dtype == "float" for name in shapes)
        chosen = node.outputs[0] in self._chosen and not node.weights and not features
        return list(shapes) if chosen and listed and alike else []


def _widened(array: NDArray) -> NDArray:
    return array.astype(np.float32, copy=False) if array.dtype.kind == "f" else array


def _canonical(node: Node, found: Outputs, expected: Outputs) -> Mapping[str, NDArray]:
    """Returns `found`, with the CPU's choice wherever a backend is free to choose."""
    canonical = dict(found)
    if isinstance(node.layer, ActiveWindow):
        cell_rows, table = node.outputs[:2]
        canonical[cell_rows], canonical[table] = in_cell_order(
            found[cell_rows], found[table], node.layer.background
        )
    for name, ranks in found.items():
        occupancy = expected.get(name.removesuffix("ranks") + "occupancy")
        if occupancy is not None and occupancy.shape == ranks.shape:
            canonical[name] = np.where(occupancy != 0, ranks, expected[name])
    return canonical


def largest_error(found: NDArray, expected: NDArray, channel_axis: int) -> float:
    """Returns the worst difference, as a share of its channel's largest value."""
    others = tuple(axis for axis in range(expected.ndim) if axis != channel_axis)
    sizes = np.abs(expected).max(others, initial=0)
    errors = np.abs(found - expected).max(others, initial=0)
    floor = CHANNEL_FLOOR * np.max(sizes, initial=0) or 1
    return float(np.max(errors / np.maximum(sizes, floor), initial=0))


def norm_error(found: NDArray, expected: NDArray) -> float:
    wanted = expected.astype(np.float64)
    return float(np.linalg.norm(found - wanted) / (np.linalg.norm(wanted) or 1))


def matching_rows(found: Sequence[NDArray], expected: Sequence[NDArray]) -> Agreement:
    """Matches the rows of two lists in any order. Each list is some arrays of equal length."""
    ours, theirs = (np.column_stack(side).astype(np.float64) for side in (found, expected))
    # Taken in rising order, a row uses up no match that a lower one still needs.
    ours, theirs = (side[np.argsort(side[:, 0])] for side in (ours, theirs))
    floats = np.concatenate([np.full(a.shape[1:] or 1, a.dtype.kind == "f") for a in expected])
    slack = floats * (ROW_ABSOLUTE + ROW_RELATIVE * np.abs(ours))
    starts = np.searchsorted(theirs[:, 0], ours[:, 0] - slack[:, 0], "left")
    stops = np.searchsorted(theirs[:, 0], ours[:, 0] + slack[:, 0], "right")
    free = np.ones(len(theirs), bool)
    for row, allowed, start, stop in zip(ours, slack, starts, stops, strict=True):
        matches = free[start:stop] & (np.abs(theirs[start:stop] - row) <= allowed).all(1)
        if matches.any():
            free[start + matches.argmax()] = False
    longest = max(len(ours), len(theirs))
    return Agreement(longest, longest - int((~free).sum()))


def in_cell_order(cell_rows: NDArray, table: NDArray, background: int) -> list[NDArray]:
    """Renumbers an `ActiveWindow`'s map and table in the CPU's order, unless they are corrupt."""
    active = cell_rows >= background
    order = np.concatenate([np.arange(background), cell_rows[active]])
    if not np.array_equal(np.sort(order), np.arange(table.shape[1])):
        return [cell_rows, table]
    renumbered = cell_rows.copy()
    renumbered[active] = np.arange(background, len(order))
    return [renumbered, table[:, order]]
