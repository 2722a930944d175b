"""PReLU, written as a layer from another package would be."""

from collections.abc import Sequence
from math import prod
from typing import ClassVar

import numpy as np

from pointdet.graph import Arrays, Buffers, Gpu, Layer, Rows, Spec, Weights, ceil_div
from pointdet.graph.layer import map_or_features

BLOCK = 1024


class Prelu(Layer):
    """Multiplies negative values by a learned slope: one for each channel, or one for all."""

    type: ClassVar[str] = "prelu"

    shared: bool = False

    def weight_shapes(self, inputs: Sequence[Spec]) -> dict[str, tuple[int, ...]]:
        return {"weight": (1 if self.shared else inputs[0].channels,)}

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        return {"result": map_or_features(inputs)}

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        (values,), slopes = inputs, weights["weight"]
        slopes = slopes if values.ndim == 2 else slopes[:, None, None]
        return [np.where(values < 0, values * slopes, values)]

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        from pointdet.plugins.prelu import kernels

        (source,), (output,) = inputs, outputs
        width = prod(source.sizes[1:])
        gpu.launch(
            kernels.prelu,
            ceil_div(source.size, BLOCK),
            source=source,
            count=source.count,
            length=source.shape[0],
            slopes=gpu.constant(weights["weight"]),
            output=output,
            flag=gpu.overflow_flag() if output.dtype == "float16" else None,
            WIDTH=width,
            RUN=1 if isinstance(source.shape[0], Rows) else width,
            SLOPES=len(weights["weight"]),
            BLOCK=BLOCK,
        )


LAYERS = (Prelu,)
