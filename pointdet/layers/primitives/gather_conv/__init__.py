"""The one convolution: gather rows through a table, and multiply on tensor cores.

Sparse, dense and transposed convolutions differ only in their tables. There is a portable kernel,
and a faster one for FP16 on sm_90.
"""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveInt

from pointdet.errors import ConfigError, PrecisionError
from pointdet.graph import Arrays, Buffer, Buffers, Gpu, Rows, Spec, Weights, ceil_div
from pointdet.graph.layer import expect_inputs, expect_spec
from pointdet.graph.tensors import DType
from pointdet.graph.wiring import expect_count, expect_index, index_of
from pointdet.layers.convolution import Linear
from pointdet.layers.primitives.gather_conv.cpu import Product
from pointdet.layers.primitives.gather_conv.halves import MOST_FEATURES, split_features
from pointdet.layers.primitives.gather_conv.hopper import choose_schedule
from pointdet.layers.primitives.gather_conv.tiles import candidate_tiles


def check_weight(weight: NDArray, dtype: str) -> None:
    if (largest := np.abs(weight).max()) > np.finfo(dtype).max:
        raise PrecisionError(
            f"a weight is {largest:.3g} after folding its batch norm, past FP16's 65504. "
            "Build with --precision fp32."
        )


class GatherConv(Linear):
    """`out[r] = bias + sum of source[table[tap, r]] @ weight[tap]`, skipping entries of -1.

    Inputs: the sources, the count of output rows, the table, and a residual to add before the
    ReLU. Each source is read as rows of its `widths` entry and has an equal share of the taps.
    A graph pass may give a table that goes on past the taps that have weights. It may also give
    the first output rows, as the weight `background`, which a kernel can copy to save work.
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
        optional = [name for name in ("table", "residual") if getattr(self, name)]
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
        expect_count(inputs[sources], of=indexed)
        self._check_rows(inputs[:sources], indexed)
        if self.table and indexed.sizes[0] % sources:
            raise ConfigError(f"the table is {indexed}; {sources} sources cannot share its taps.")
        if self.residual:
            dtype: DType = "float32" if inputs[-1].dtype == "float32" else "float"
            expect_spec(inputs[-1], Spec((rows, self.channels), dtype), "the residual")
        return {"rows": Spec((rows, self.channels), "float32" if self.wide else "float")}

    def _check_rows(self, sources: Sequence[Spec], indexed: Spec) -> None:
        """Checks that the sources' rows fit `indexed`: the table, or else the first source."""
        if not self.table and not indexed.rows and indexed.kind is not None:
            raise ConfigError(f"its input has the fixed shape {indexed}; expected sparse features.")
        what = "a neighbour table, as from sparse_neighbours"
        if self.table and not index_of(indexed, what).into:
            return
        for spec, width in zip(sources, self.widths, strict=True):
            expect_spec(spec, Spec((sources[0].shape[0], width), spec.dtype), "a source")
            if self.table:
                expect_index(indexed, spec, what)

    def operands(
        self, inputs: Arrays
    ) -> tuple[tuple[NDArray, ...], int, NDArray | None, NDArray | None]:
        """Splits the inputs into the sources as (rows, width), count, table and residual."""
        parts = len(self.widths)
        sources = tuple(inputs[part].reshape(-1, width) for part, width in enumerate(self.widths))
        table = inputs[parts + 1] if self.table else None
        return sources, int(inputs[parts]), table, inputs[-1] if self.residual else None

    def prepare_cpu(self, inputs: Sequence[Spec], weights: Weights) -> Callable[[Arrays], Arrays]:
        product = self.product(weights)
        return lambda inputs: [product(*self.operands(inputs))]

    def product(self, weights: Weights) -> Product:
        return Product(weights["weight"], weights.get("bias"), self.relu)

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        """Computes the plain convolution, against which the faster kernels are checked."""
        sources, count, table, residual = self.operands(inputs)
        taps = len(weights["weight"]) // sum(self.widths)
        blocks = np.split(weights["weight"], np.cumsum(np.repeat(self.widths, taps))[:-1])
        total = np.zeros((count, self.channels), np.float32) + weights.get("bias", 0)
        for tap, block in enumerate(blocks):
            rows = np.arange(count) if table is None else table[tap, :count]
            total[rows >= 0] += sources[tap // taps][rows[rows >= 0]] @ block
        if residual is not None:
            total += residual[:count]
        return [np.maximum(total, 0) if self.relu else total]

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        from pointdet.layers.primitives.gather_conv import kernels

        sources, widths, weight = tuple(inputs[: len(self.widths)]), self.widths, weights["weight"]
        output, taps = outputs[0], len(weight) // sum(widths)
        if self._splits(sources, output):
            split, weight = split_features(gpu, sources[0], weight)
            sources, widths = (split,), split.sizes[1:]
        # FP32 sources keep their precision in an FP16 engine.
        dtype = "float32" if any(source.dtype == "float32" for source in sources) else "float16"
        check_weight(weight, dtype)

        def arguments(packed: NDArray, padded_channels: int) -> dict[str, Any]:
            bias = np.zeros(padded_channels, np.float32)
            bias[: self.channels] = weights["bias"] if self.bias else 0
            known = weights.get("background")
            return {
                "sources": sources,
                "sizes": tuple(source.size for source in sources),
                "count": inputs[len(sources)],
                "capacity": output.shape[0],
                "table": inputs[len(sources) + 1] if self.table else None,
                "weight": gpu.constant(packed.astype(dtype)),
                "bias": gpu.constant(bias),
                "residual": inputs[-1] if self.residual else None,
                "output": output,
                "flag": gpu.overflow_flag() if output.dtype == "float16" else None,
                "background": None if known is None else gpu.constant(known.astype(output.dtype)),
                "known": 0 if known is None else len(known),
                "RELU": self.relu,
            }

        layer = gpu.target, output.sizes[0], taps, widths, self.channels, dtype
        grows = isinstance(rows := output.shape[0], Rows) and rows.limit > 0
        if schedule := choose_schedule(*layer, dense=not grows):
            from pointdet.layers.primitives.gather_conv.hopper_kernels import gather_conv_hopper

            gpu.launch(
                gather_conv_hopper,
                gpu.target.one_program_each,
                **arguments(schedule.packed(weight), schedule.across * schedule.columns),
                S=schedule,
                registers=schedule.launch_registers,
            )
            return
        tiles = gpu.choose(candidate_tiles(*layer))
        packed = tiles.packed(weight, taps, widths)
        gpu.launch(
            kernels.gather_conv,
            (ceil_div(output.shape[0], tiles.rows), len(packed) // tiles.columns),
            **arguments(packed, len(packed)),
            WIDTHS=widths,
            PADDED=tuple(tiles.padded(width) for width in widths),
            STARTS=tiles.starts(taps, widths),
            TAPS=taps,
            CHANNELS=self.channels,
            ROWS=tiles.rows,
            COLUMNS=tiles.columns,
            DEPTH=tiles.depth,
            warps=tiles.warps,
            stages=tiles.stages,
        )

    def _splits(self, sources: Buffers, output: Buffer) -> bool:
        """Returns whether the source is a few FP32 features that `halves` should split."""
        first = sources[0]
        narrows = (first.dtype, output.dtype) == ("float32", "float16") and first.count is not None
        return narrows and self.widths == first.sizes[1:] and self.widths[0] <= MOST_FEATURES


LAYERS = (GatherConv,)
