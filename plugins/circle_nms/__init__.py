"""Greedy suppression by the distance between centres, as in CenterPoint."""

from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from pointdet.graph import Arrays, Buffers, Gpu, Weights, power_of_two
from pointdet.graph.kinds import SCORE
from pointdet.plugins.rotated_nms import Suppression


class CircleNms(Suppression):
    """Drops a box within `radius` metres, in x and y, of a better, kept box of any class."""

    type: ClassVar[str] = "circle_nms"

    radius: Annotated[float, Field(ge=0, le=1e6)]

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        boxes = inputs[0][: int(inputs[1])]
        alive, kept = np.flatnonzero(boxes[:, SCORE] >= 0), list[int]()
        while len(alive) and len(kept) < self.max_boxes:
            kept.append(alive[0])
            gaps = boxes[alive[1:], :2] - boxes[alive[0], :2]
            alive = alive[1:][(gaps * gaps).sum(1) > np.float32(self.radius**2)]
        return [boxes[kept], np.array(len(kept), np.int32)]

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        from pointdet.plugins.circle_nms import kernels

        capacity, columns = inputs[0].sizes
        block = power_of_two(capacity)
        gpu.launch(
            kernels.keep_apart,
            1,
            boxes=inputs[0],
            count=inputs[1],
            capacity=capacity,
            output=outputs[0],
            output_count=outputs[1],
            limit=self.max_boxes,
            squared_radius=self.radius**2,
            COLUMNS=columns,
            BLOCK=block,
            warps=min(max(block // 512, 1), 32),  # One warp finds the best box with no barrier.
        )


LAYERS = (CircleNms,)
