"""Reads features at the candidates alone."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from pointdet.errors import ConfigError
from pointdet.graph import Arrays, Buffer, Gpu, Layer, Spec, Weights, ceil_div, power_of_two
from pointdet.graph.layer import dense_shape, expect_inputs, expect_spec, map_or_features
from pointdet.graph.tensors import Size
from pointdet.graph.wiring import expect_count, expect_index

BLOCK = 128


def layout_of(values: Buffer) -> tuple[Size, int, tuple[int, int]]:
    """Returns the places and channels of a map or of sparse features, and the stride of each."""
    if len(values.shape) == 2:
        return values.shape[0], values.sizes[1], (values.sizes[1], 1)
    channels, height, width = values.sizes
    return height * width, channels, (1, height * width)


class GatherCells(Layer):
    """Reads a map's values at listed cells, as rows.

    Inputs: the map, the cells and their count.
    """

    type: ClassVar[str] = "gather_cells"

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        expect_inputs(inputs, "a map", "cells", "count")
        expect_index(inputs[1], inputs[0], "the `cells` of select_candidates", slice(1, 3))
        expect_count(inputs[2], of=inputs[1])
        if len(inputs[1].shape) != 1 or inputs[1].dtype != "int32":
            raise ConfigError(f"the cells have the shape {inputs[1]}; expected an int32 list.")
        return {"rows": Spec((inputs[1].shape[0], dense_shape(inputs[0])[0]), "float32")}

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        return [inputs[0].reshape(len(inputs[0]), -1)[:, inputs[1][: int(inputs[2])]].T]

    def gpu(
        self, gpu: Gpu, inputs: Sequence[Buffer], outputs: Sequence[Buffer], weights: Weights
    ) -> None:
        from pointdet.layers.primitives.candidates import kernels

        places, channels, steps = layout_of(inputs[0])
        capacity, columns = outputs[0].shape[0], min(power_of_two(channels), 64)
        gpu.launch(
            kernels.gather_cells,
            (ceil_div(capacity, 16), ceil_div(channels, columns)),
            source=inputs[0],
            cells=inputs[1],
            count=inputs[2],
            capacity=capacity,
            output=outputs[0],
            places=places,
            STEPS=steps,
            CHANNELS=channels,
            ROWS=16,
            COLUMNS=columns,
        )


class GatherSites(GatherCells):
    """Reads listed rows of sparse features.

    Inputs: the features, the row numbers (1, listed) and their count.
    """

    type: ClassVar[str] = "gather_sites"

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        expect_inputs(inputs, "sparse features", "rows", "count")
        expect_index(inputs[1], inputs[0], "the `rows` of select_sites")
        expect_spec(inputs[1], Spec((1, *inputs[1].shape[-1:]), "int32"), "the rows")
        expect_count(inputs[2], of=inputs[1])
        if not map_or_features(inputs[:1]).rows:
            raise ConfigError(f"its first input has the shape {inputs[0]}; expected sparse rows.")
        return {"rows": Spec((inputs[1].shape[1], inputs[0].channels), "float32")}

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        return [inputs[0][inputs[1][0, : int(inputs[2])]]]

    gpu = GatherCells.gpu  # its kernel reads rows too


class PickColumns(Layer):
    """Cuts a neighbour table down to some of its sites. Only a graph pass makes this layer.

    Inputs: the table (taps, sites), the rows of the wanted sites (1, listed), and their count.
    """

    type: ClassVar[str] = "pick_columns"

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        return {"table": Spec((inputs[0].shape[0], inputs[1].shape[1]), "int32", inputs[0].kind)}

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        return [np.ascontiguousarray(inputs[0][:, inputs[1][0, : int(inputs[2])]])]

    def gpu(
        self, gpu: Gpu, inputs: Sequence[Buffer], outputs: Sequence[Buffer], weights: Weights
    ) -> None:
        from pointdet.layers.primitives.candidates import kernels

        taps, capacity = outputs[0].shape
        gpu.launch(
            kernels.pick_columns,
            (ceil_div(capacity, BLOCK), taps),
            table=inputs[0],
            rows=inputs[1],
            count=inputs[2],
            capacity=capacity,
            sites=inputs[0].shape[1],
            output=outputs[0],
            BLOCK=BLOCK,
        )
