"""The hyperbolic tangent, which Waymo's models expect of a point's intensity."""

from collections.abc import Sequence
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field, NonNegativeInt

from pointdet.errors import ConfigError
from pointdet.graph import Arrays, Buffers, Gpu, Layer, Spec, Weights
from pointdet.graph.layer import expect_inputs
from pointdet.graph.wiring import rows_of
from pointdet.layers.strided import View, map_elements, whole


class Tanh(Layer):
    """Applies tanh to the listed `columns` of points or rows, counted from 0."""

    type: ClassVar[str] = "tanh"

    columns: Annotated[tuple[NonNegativeInt, ...], Field(min_length=1)]  # counted from 0

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        expect_inputs(inputs, "rows")
        if max(self.columns) >= (width := rows_of(inputs[0])[1]):
            raise ConfigError(f"columns is {self.columns}; its input has only {width}, from 0.")
        return {"result": inputs[0]}

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        result = inputs[0].copy()
        result[:, self.columns] = np.tanh(result[:, self.columns])
        return [result]

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        chosen = np.isin(range(inputs[0].sizes[1]), self.columns).astype(np.float32)
        sources = [whole(inputs[0]), View(gpu.constant(chosen), [0, 1])]
        map_elements(gpu, outputs[0].shape, whole(outputs[0]), sources, self.type)


LAYERS = (Tanh,)
