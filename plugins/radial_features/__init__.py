"""SECOND-lite's voxel features."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from pointdet.errors import ConfigError
from pointdet.graph import Arrays, Buffers, Gpu, Layer, Spec, Weights, ceil_div, power_of_two
from pointdet.graph.layer import expect_inputs
from pointdet.graph.wiring import expect_count

BLOCK = 128


def _are_means(spec: Spec) -> bool:
    return len(spec.shape) == 2 and spec.dtype == "float32" and spec.sizes[1] >= 3


class RadialFeatures(Layer):
    """Replaces x and y in each voxel's mean with `hypot(x, y)`."""

    type: ClassVar[str] = "radial_features"
    takes_counts = True

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        if inputs and not _are_means(inputs[0]):
            raise ConfigError(
                f"its input has the shape {inputs[0]}; expected a voxel_generator's means."
            )
        expect_inputs(inputs, "voxel_feature", "voxel_num")
        expect_count(inputs[1], of=inputs[0])
        return {"features": Spec((inputs[0].shape[0], inputs[0].sizes[1] - 1), "float32")}

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        means = inputs[0]
        return [np.column_stack([np.hypot(means[:, 0], means[:, 1]), means[:, 2:]])]

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        from pointdet.plugins.radial_features import kernels

        means, count = inputs
        capacity, width = outputs[0].shape[0], outputs[0].sizes[1]
        gpu.launch(
            kernels.radial_features,
            ceil_div(capacity, BLOCK),
            means=means,
            count=count,
            capacity=capacity,
            output=outputs[0],
            WIDTH=width,
            ROWS=BLOCK,
            COLUMNS=power_of_two(width),
        )


LAYERS = (RadialFeatures,)
