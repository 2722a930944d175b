"""The points that lie over the voxel grid."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from pointdet.errors import ConfigError
from pointdet.graph import Arrays, Buffer, Gpu, Layer, Network, Rows, Spec, Weights, ceil_div
from pointdet.graph.layer import expect_inputs
from pointdet.graph.wiring import expect_count
from pointdet.plugins.point_sampling.points import points_of
from pointdet.plugins.voxel_generator.grid import Metres

BLOCK = 512


class CropPoints(Layer):
    """Keeps the finite points within `bounds`, ends included, at any height and in their order.

    `bounds` is min x, y and max x, y, and by default the voxels' range.
    """

    type: ClassVar[str] = "crop_points"

    bounds: tuple[Metres, ...] = ()  # min x, y and max x, y, if not the voxel generator's range

    def add_to(self, network: Network, name: str, inputs: list[str], prefix: str) -> list[str]:
        bounds = self.bounds or tuple(network.space.point_cloud_range[i] for i in (0, 1, 3, 4))
        return network.add(name, CropPoints(bounds=bounds), network.with_counts(inputs))

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        expect_inputs(inputs, "points", "count")
        rows, bounds = points_of(inputs[0]), self.bounds
        expect_count(inputs[1], of=inputs[0])
        if len(bounds) != 4 or bounds[0] > bounds[2] or bounds[1] > bounds[3]:
            raise ConfigError(f"bounds is {list(bounds)}; expected min x, y and max x, y.")
        shape = Rows("count", rows.capacity, rows.limit), inputs[0].sizes[1]
        return {"points": Spec(shape, "float32"), "count": Spec((), "int32")}

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        points = inputs[0][: int(inputs[1])]
        low, high = np.array(self.bounds, np.float32).reshape(2, 2)
        inside = ((points[:, :2] >= low) & (points[:, :2] <= high)).all(1)
        kept = points[inside & np.isfinite(points).all(1)]
        return [kept, np.array(len(kept), np.int32)]

    def gpu(
        self, gpu: Gpu, inputs: Sequence[Buffer], outputs: Sequence[Buffer], weights: Weights
    ) -> None:
        from pointdet.plugins.point_sampling import kernels

        points, count = inputs
        blocks = ceil_div(points.shape[0], BLOCK)
        shared: dict[str, Any] = {
            "points": points,
            "count": count,
            "capacity": points.shape[0],
            "totals": gpu.scratch([blocks], "int32"),
            "BOUNDS": tuple(np.array(self.bounds, np.float32).tolist()),
            "COLUMNS": points.sizes[1],
            "BLOCK": BLOCK,
        }
        gpu.launch(kernels.count_inside, blocks, **shared)
        gpu.launch(
            kernels.copy_inside,
            blocks,
            output=outputs[0],
            output_count=outputs[1],
            room=outputs[0].shape[0],
            **shared,
        )
