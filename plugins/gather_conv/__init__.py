"""The one convolution kernel: gather rows through a table, and multiply on tensor cores.

Sparse, dense and transposed convolutions differ only in their tables.
"""

from collections.abc import Callable, Sequence
from typing import Annotated, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveInt

from pointdet.errors import ConfigError, PrecisionError
from pointdet.graph import Arrays, Buffer, Gpu, Rows, Spec, Weights, ceil_div
from pointdet.graph.layer import expect_count, expect_inputs, expect_spec
from pointdet.graph.network import Network
from pointdet.graph.tensors import DType
from pointdet.layers.convolution import Linear
from pointdet.plugins.gather_conv.tiles import Tiles, choose_tiles


class GatherConv(Linear):
    """`out[r] = bias + sum of source[table[tap, r]] @ weight[tap]`, skipping entries of -1.

    Inputs: the sources, the count of output rows, the table, and a residual to add before the
    ReLU. Each source is read as rows of its `widths` entry and has an equal share of the taps.
    """

    type: ClassVar[str] = "gather_conv"

    channels: PositiveInt
    widths: Annotated[tuple[PositiveInt, ...], Field(min_length=1, max_length=16)]
    table: bool = True  # without one, output row r reads row r
    residual: bool = False
    wide: bool = False  # the output is FP32 in any engine

    def scale_outputs(self, weight: NDArray, scale: NDArray) -> NDArray:
        return weight * scale

    def taps(self, inputs: Sequence[Spec | Buffer]) -> int:
        return inputs[len(self.widths) + 1].sizes[0] // len(self.widths) if self.table else 1

    def weight_shapes(self, inputs: Sequence[Spec]) -> dict[str, tuple[int, ...]]:
        weight = (self.taps(inputs) * sum(self.widths), self.channels)
        return {"weight": weight} | ({"bias": (self.channels,)} if self.bias else {})

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        sources = len(self.widths)
        optional = ["table"] * self.table + ["residual"] * self.residual
        expect_inputs(inputs, *["source"] * sources, "count", *optional)
        for spec, width in zip(inputs, self.widths, strict=False):
            if len(spec.shape) != 2 or spec.sizes[1] % width or spec.dtype == "int32":
                raise ConfigError(f"a source has the shape {spec}; expected (rows, {width}).")
        indexed = inputs[sources + 1] if self.table else inputs[0]
        if len(indexed.shape) != 2 or (indexed.dtype == "int32") != self.table:
            raise ConfigError(
                f"the table is {indexed.dtype} {indexed}; expected int32 (taps, rows)."
            )
        rows = indexed.shape[1 if self.table else 0]
        expect_count(inputs[sources])
        if self.table and indexed.sizes[0] % sources:
            raise ConfigError(f"the table is {indexed}; {sources} sources cannot share its taps.")
        if self.residual:
            dtype: DType = "float32" if inputs[-1].dtype == "float32" else "float"
            expect_spec(inputs[-1], Spec((rows, self.channels), dtype), "the residual")
        return {"rows": Spec((rows, self.channels), "float32" if self.wide else "float")}

    def check_wiring(self, network: Network, inputs: list[str]) -> None:
        sources = len(self.widths)
        read = written = inputs[0]
        if self.table:
            written = inputs[sources + 1]
            maker = network.graph.producers().get(written)
            if maker is None or maker.layer.type != "sparse_neighbours":
                raise ConfigError(f"its table {written!r} is not from sparse_neighbours.")
            read = maker.inputs[-1]
        network.check_count(written, inputs[sources])
        rows = network.graph.specs[read].shape[0]
        for spec, width in zip(network.specs(inputs), self.widths, strict=False):
            expect_spec(spec, Spec((rows, width), spec.dtype), "a source")
        if not (self.table or isinstance(rows, Rows)):
            raise ConfigError(f"its input has {rows} fixed rows; expected sparse features.")

    def prepare_cpu(self, inputs: Sequence[Spec], weights: Weights) -> Callable[[Arrays], Arrays]:
        from pointdet.plugins.gather_conv.cpu import CpuGatherConv

        return CpuGatherConv(self, weights)

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        return self.prepare_cpu([], weights)(inputs)

    def gpu(
        self, gpu: Gpu, inputs: Sequence[Buffer], outputs: Sequence[Buffer], weights: Weights
    ) -> None:
        from pointdet.plugins.gather_conv import kernels

        sources, output = tuple(inputs[: len(self.widths)]), outputs[0]
        # FP32 sources, such as voxel means, keep their precision in an FP16 engine.
        dtype = "float32" if any(source.dtype == "float32" for source in sources) else "float16"
        taps = self.taps(inputs)
        tiles = choose_tiles(gpu.target, output.sizes[0], taps, self.widths, self.channels, dtype)
        packed = self._packed(weights["weight"], taps, tiles, dtype)
        bias = np.zeros(len(packed), np.float32)
        bias[: self.channels] = weights["bias"] if self.bias else 0
        gpu.launch(
            kernels.gather_conv,
            (ceil_div(output.shape[0], tiles.rows), len(packed) // tiles.columns),
            sources,
            tuple(source.size for source in sources),
            inputs[len(sources)],
            output.shape[0],
            inputs[len(sources) + 1] if self.table else None,
            gpu.constant(packed),
            gpu.constant(bias),
            inputs[-1] if self.residual else None,
            output,
            gpu.overflow_flag() if output.dtype == "float16" else None,
            WIDTHS=self.widths,
            PADDED=tuple(tiles.padded(width) for width in self.widths),
            STARTS=tiles.starts(taps, self.widths),
            TAPS=taps,
            CHANNELS=self.channels,
            RELU=self.relu,
            ROWS=tiles.rows,
            COLUMNS=tiles.columns,
            DEPTH=tiles.depth,
            TRANSPOSED=tiles.transposed,
            warps=tiles.warps,
            stages=tiles.stages,
        )

    def _packed(self, weight: NDArray, taps: int, tiles: Tiles, dtype: str) -> NDArray:
        """(channels, depth), padded with zeros to whole tiles so that no load needs a mask."""
        if (largest := np.abs(weight).max()) > np.finfo(dtype).max:
            raise PrecisionError(
                f"a weight is {largest:.3g} after folding its batch norm, past FP16's 65504. "
                "Build with --precision fp32."
            )
        starts = tiles.starts(taps, self.widths)
        packed = np.zeros((-(-self.channels // tiles.columns) * tiles.columns, starts[-1]), dtype)
        parts = np.split(weight, np.cumsum(self.widths[:-1], dtype=int) * taps)
        for part, width, start in zip(parts, self.widths, starts, strict=False):
            places = np.arange(taps)[:, None] * tiles.padded(width) + np.arange(width)
            packed[: self.channels, start + places.ravel()] = part.T
        return packed
