"""The look-up that every embedding becomes."""

from collections.abc import Sequence
from math import prod
from typing import ClassVar

import numpy as np
from pydantic import PositiveInt

from pointdet.errors import ConfigError, PrecisionError
from pointdet.graph import Arrays, Buffer, Gpu, Layer, Spec, Weights
from pointdet.graph.layer import Width, expect_inputs, expect_spec
from pointdet.graph.wiring import index_of, rows_of
from pointdet.layers.strided import row_tiles


class LookUp(Layer):
    """Reads the rows `weight[index]`, and adds any features to them.

    Inputs: optionally features, then the index.
    """

    type: ClassVar[str] = "look_up"

    entries: PositiveInt
    channels: Width

    def weight_shapes(self, inputs: Sequence[Spec]) -> dict[str, tuple[int, ...]]:
        return {"weight": (self.entries, self.channels)}

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        optional = ["features"] if len(inputs) > 1 else []
        expect_inputs(inputs, *optional, "an index")
        index = inputs[-1]
        if prod(indexed_axes(index, "a list of cells or classes")) != self.entries:
            raise ConfigError(f"its input {index.name!r} does not index {self.entries} entries.")
        result = Spec((index.shape[0], self.channels))
        for features in inputs[:-1]:
            rows_of(features)
            expect_spec(features, Spec(result.shape, features.dtype), "the features")
        return {"rows": result}

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        return [sum(inputs[:-1], weights["weight"][inputs[-1]])]

    def gpu(
        self, gpu: Gpu, inputs: Sequence[Buffer], outputs: Sequence[Buffer], weights: Weights
    ) -> None:
        from pointdet.plugins.embedding import kernels

        table, dtype = weights["weight"], outputs[0].dtype
        if (largest := np.abs(table).max()) > np.finfo(dtype).max:
            raise PrecisionError(
                f"an embedding is {largest:.3g}, past FP16's 65504. Build with --precision fp32."
            )
        grid, tiles = row_tiles(gpu, outputs[0])
        gpu.launch(
            kernels.embed,
            grid,
            index=inputs[-1],
            features=inputs[0] if len(inputs) > 1 else None,
            table=gpu.constant(table.astype(dtype)),
            entries=self.entries,
            **tiles,
        )


def indexed_axes(index: Spec, what: str) -> tuple[int, ...]:
    """Returns the lengths of the fixed axes that a list of positions points into."""
    into = index_of(index, what).into
    lengths = tuple(axis for axis in into if isinstance(axis, int))
    if not into or lengths != into or index.shape != (index.rows,):
        raise ConfigError(f"its input {index.name!r} is not {what}.")
    return lengths
