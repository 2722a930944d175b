"""A regular grid of points in each box."""

from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from pointdet.graph import Arrays, Buffer, Gpu, Index, Layer, Network, Rows, Spec, Weights, ceil_div
from pointdet.graph.layer import expect_inputs
from pointdet.graph.wiring import axes_of, boxes_of, expect_count

BLOCK = 128


def turned(offsets: NDArray, yaws: NDArray) -> NDArray:
    """(..., 3) offsets in a box's frame, along the sensor's axes."""
    x, y, z = np.moveaxis(offsets, -1, 0)
    cos, sin = np.cos(yaws), np.sin(yaws)
    return np.stack(np.broadcast_arrays(x * cos - y * sin, x * sin + y * cos, z), -1)


class BoxGrid(Layer):
    """Gives a grid of points in each box, box after box.

    With `shape: volume`, they are the middles of `size` cubed cells, by length, then width, then
    height. With `footprint`, they are `size` squared points from edge to edge, by width, then
    length; as in SECOND-IoU, the square is turned first and then stretched along x and y.
    """

    type: ClassVar[str] = "box_grid"

    size: Annotated[int, Field(ge=1, le=16)]
    shape: Literal["volume", "footprint"] = "volume"

    @property
    def offsets(self) -> NDArray[np.float32]:
        """(points, 3) in a box whose sides are 1."""
        if self.shape == "volume":
            cells = np.indices([self.size] * 3).reshape(3, -1).T
            return ((cells + 0.5) / self.size - 0.5).astype(np.float32)
        y, x = (np.indices([self.size] * 2) - (self.size - 1) / 2) / max(self.size - 1, 1)
        return np.stack([x, y, 0 * x], -1, dtype=np.float32).reshape(-1, 3)

    def add_to(self, network: Network, name: str, inputs: list[str], prefix: str) -> list[str]:
        return super().add_to(network, name, network.with_counts(inputs), prefix)

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        expect_inputs(inputs, "boxes", "count")
        boxes_of(inputs[0])
        expect_count(inputs[1], of=inputs[0])
        rows = Rows("count", inputs[0].sizes[0] * len(self.offsets))
        # The count's kind tells later layers whose points these are.
        count = Spec((), "int32", Index(axes_of(inputs[0])))
        return {"points": Spec((rows, 3), "float32"), "count": count}

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        boxes = inputs[0][: int(inputs[1]), None]
        if self.shape == "volume":
            offsets = turned(self.offsets * boxes[..., 3:6], boxes[..., 6])
        else:
            offsets = turned(self.offsets, boxes[..., 6]) * boxes[..., 3:6]
        points = (boxes[..., :3] + offsets).reshape(-1, 3)
        return [points, np.array(len(points), np.int32)]

    def gpu(
        self, gpu: Gpu, inputs: Sequence[Buffer], outputs: Sequence[Buffer], weights: Weights
    ) -> None:
        from pointdet.plugins.box_refinement import kernels

        boxes, count = inputs
        gpu.launch(
            kernels.box_grid,
            ceil_div(outputs[0].shape[0], BLOCK),
            boxes=boxes,
            count=count,
            capacity=boxes.shape[0],
            offsets=gpu.constant(self.offsets),
            output=outputs[0],
            output_count=outputs[1],
            POINTS=len(self.offsets),
            TURN_FIRST=self.shape == "footprint",
            COLUMNS=boxes.sizes[1],
            BLOCK=BLOCK,
        )
