"""A map as a list of rows, for queries to attend to."""

from collections.abc import Sequence
from typing import ClassVar

from pointdet.graph import Arrays, Index, Spec, Weights
from pointdet.graph.layer import dense_shape, expect_inputs
from pointdet.layers.primitives.active_cells import MapToRows


class MapCells(MapToRows):
    """Gives a row for each cell of a map, x fastest, and also those `cells`."""

    type: ClassVar[str] = "map_cells"

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        expect_inputs(inputs, "a map")
        _, *size = dense_shape(inputs[0])
        rows, _, count = super().infer(inputs).values()
        cells = Spec(rows.shape[:1], "int32", Index(tuple(size)))
        return {"rows": rows, "cells": cells, "count": count}

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        rows, cells, count = super().cpu(inputs, weights)
        return [rows, cells.ravel(), count]

    gpu = MapToRows.gpu  # in memory, the cells are the same flat or not
