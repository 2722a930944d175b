"""Learned embeddings of classes and positions.

There are only so many cells in a map or a window, so the network that embeds a position runs on
all of them when the model is built. A frame just looks its rows up.
"""

from collections.abc import Sequence
from math import prod
from typing import Annotated, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveInt

from pointdet.errors import ConfigError, PrecisionError
from pointdet.graph import Arrays, Buffers, Gpu, Layer, LayerType, Network, Spec, Weights
from pointdet.graph.budget import PLAIN_WEIGHTS
from pointdet.graph.layer import Extent3, Margin3, Width, expect_inputs, expect_spec
from pointdet.graph.wiring import index_of, rows_of, sites_of
from pointdet.layers.pointwise import BatchNorm
from pointdet.layers.strided import row_tiles
from pointdet.plugins.linear import take_linear
from pointdet.plugins.window_sets import WindowPlaces


class ClassEmbedding(LayerType):
    """Adds a linear layer of each row's one-hot class to the row.

    Inputs: rows and their `channels`. Weights: `weight` and `bias`.
    """

    type: ClassVar[str] = "class_embedding"

    def add_to(self, network: Network, name: str, inputs: list[str], prefix: str) -> list[str]:
        expect_inputs(inputs, "features", "classes")
        features, index = network.specs(inputs)
        classes, *more = indexed_axes(index, "the `channels` of heat_peaks")
        if more:
            raise ConfigError(f"{index.name!r} lists cells; expected the `channels` of heat_peaks.")
        weight, bias = take_linear(network, prefix, classes, rows_of(features)[1])
        return _add_table(network, name, inputs, weight.T + bias)


class LearnedPositions(LayerType):
    """The base of layers with a position network: linear, batch norm, ReLU and linear."""

    eps: Annotated[float, Field(gt=0)] = 1e-5

    def table(self, network: Network, prefix: str, positions: NDArray, channels: int) -> NDArray:
        """Returns the embeddings (entries, channels) of `positions` (entries, axes)."""
        network.budget.spend(PLAIN_WEIGHTS, len(positions) * channels)
        first, first_bias = take_linear(network, f"{prefix}.0", positions.shape[1], channels)
        norm = BatchNorm(eps=self.eps).folded(network, f"{prefix}.1", channels)
        last, last_bias = take_linear(network, f"{prefix}.3", channels, channels)
        hidden = positions.astype(np.float32) @ first.T + first_bias
        return np.asarray(
            np.maximum(hidden * norm["weight"] + norm["bias"], 0) @ last.T + last_bias
        )


class CellEmbedding(LearnedPositions):
    """Embeds the middle of each listed cell with a position network.

    Inputs: optionally rows, to which the embedding is added, and then their `cells`.
    """

    type: ClassVar[str] = "cell_embedding"

    channels: Width

    def add_to(self, network: Network, name: str, inputs: list[str], prefix: str) -> list[str]:
        optional = ["features"] if len(inputs) > 1 else []
        expect_inputs(inputs, *optional, "cells")
        what = "the `cells` of heat_peaks or map_cells"
        if len(size := indexed_axes(network.specs(inputs)[-1], what)) != 2:
            raise ConfigError(f"its input {inputs[-1]!r} is not {what}.")
        table = self.table(network, prefix, _cells(size) + 0.5, self.channels)
        return _add_table(network, name, inputs, table)


class WindowEmbedding(LearnedPositions):
    """Adds to sparse features the embedding of each row's offset from its window's middle.

    A position network reads that offset in cells, without z if the window is one cell high.
    """

    type: ClassVar[str] = "window_embedding"

    window: Extent3  # z, y, x cells
    shift: Margin3 = (0, 0, 0)  # cell c lies in the window `(c + shift) // window`

    def add_to(self, network: Network, name: str, inputs: list[str], prefix: str) -> list[str]:
        expect_inputs(inputs, "sparse features")
        (features,) = network.specs(inputs)
        layer = WindowPlaces(window=self.window, shift=self.shift)
        places = network.add_once(f"{name}.places", layer, [sites_of(features).coords])
        window = self.window[1:] if self.window[0] == 1 else self.window
        offsets = _cells(window) - np.array(window[::-1]) / 2
        table = self.table(network, prefix, offsets, rows_of(features)[1])
        return _add_table(network, name, [*inputs, *places], table)


def _cells(size: tuple[int, ...]) -> NDArray:
    """Returns every cell of a grid in row-major order, as (cells, axes) with x first."""
    return np.indices(size).reshape(-1, prod(size))[::-1].T


def _add_table(network: Network, name: str, inputs: list[str], table: NDArray) -> list[str]:
    layer = LookUp(entries=len(table), channels=table.shape[1])
    return network.add(name, layer, inputs, {"weight": table})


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

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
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


LAYERS = (CellEmbedding, ClassEmbedding, LookUp, WindowEmbedding)
