"""PReLU, written as a layer from another package would be."""

from collections.abc import Sequence
from math import prod
from typing import ClassVar

import numpy as np

from pointdet.errors import ConfigError
from pointdet.graph import Arrays, Buffer, Gpu, Layer, Rows, Spec, Weights, ceil_div

BLOCK = 1024


class Prelu(Layer):
    """Multiplies negative values by a learned slope: one for each channel, or one for all."""

    type: ClassVar[str] = "prelu"

    shared: bool = False

    def weight_shapes(self, inputs: Sequence[Spec]) -> dict[str, tuple[int, ...]]:
        return {"weight": (1 if self.shared else inputs[0].channels,)}

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        spec = inputs[0] if len(inputs) == 1 else None
        if spec is None or spec.dtype == "int32" or len(spec.shape) != (2 if spec.rows else 3):
            raise ConfigError(
                f"its inputs are {', '.join(map(str, inputs)) or 'none'}; expected one map "
                "(channels, height, width) or sparse features (rows, channels)."
            )
        return {"result": spec}

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        (values,), slopes = inputs, weights["weight"]
        slopes = slopes if values.ndim == 2 else slopes[:, None, None]
        return [np.where(values < 0, values * slopes, values)]

    def gpu(
        self, gpu: Gpu, inputs: Sequence[Buffer], outputs: Sequence[Buffer], weights: Weights
    ) -> None:
        from pointdet.plugins.prelu import kernels

        (source,), (output,) = inputs, outputs
        width = prod(source.sizes[1:])
        gpu.launch(
            kernels.prelu,
            ceil_div(source.size, BLOCK),
            source,
            source.count,
            source.shape[0],
            gpu.constant(weights["weight"]),
            output,
            gpu.overflow_flag() if output.dtype == "float16" else None,
            WIDTH=width,
            RUN=1 if isinstance(source.shape[0], Rows) else width,
            SLOPES=len(weights["weight"]),
            BLOCK=BLOCK,
        )
