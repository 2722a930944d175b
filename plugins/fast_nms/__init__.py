"""Suppression in one pass, as in YOLACT and Autoware: a dropped box still drops others."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field, NonNegativeInt

from pointdet.boxes.overlap import FOOTPRINT, bev_iou
from pointdet.graph import Arrays, Buffers, Gpu, Layer, Spec, Weights, ceil_div
from pointdet.graph.kinds import CLASS, SCORE
from pointdet.graph.wiring import box_spec, counted_boxes

ROWS = 4


class FastNms(Layer):
    """Marks a box whose bird's-eye IoU with any better box, kept or not, is above `threshold`.

    Only boxes within `max_distance` metres count. The classes numbered in `apart` are compared only
    with their own.
    """

    type: ClassVar[str] = "fast_nms"
    takes_counts = True

    threshold: Annotated[float, Field(ge=0, le=1)]
    # Boxes whose centres are more metres apart than this, in x and y, are not compared.
    max_distance: Annotated[float, Field(ge=0, le=1e6)] = 1e6
    # The numbers of the classes whose boxes are compared only with their own class.
    apart: Annotated[tuple[NonNegativeInt, ...], Field(max_length=64)] = ()

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        kind = counted_boxes(inputs)
        return {"boxes": box_spec(inputs[0].shape[0], replace(kind, marked=True))}

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        boxes = inputs[0]
        groups = np.where(np.isin(boxes[:, CLASS], self.apart), boxes[:, CLASS], -1)
        reach = np.hypot(boxes[:, 3], boxes[:, 4]) / 2
        marked = boxes.copy()
        for row in np.flatnonzero(boxes[:, SCORE] >= 0):
            gaps = np.hypot(*(boxes[:row, :2] - boxes[row, :2]).T)
            near = gaps <= np.minimum(reach[:row] + reach[row], self.max_distance)
            rivals = boxes[:row][near & (groups[:row] == groups[row]) & (boxes[:row, SCORE] >= 0)]
            own = boxes[row, FOOTPRINT]
            if len(rivals) and (bev_iou(own, rivals[:, FOOTPRINT]) > self.threshold).any():
                marked[row, SCORE] = -1
        return [marked]

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        from pointdet.plugins.fast_nms import kernels

        capacity, columns = inputs[0].sizes
        gpu.launch(
            kernels.mark_overlapped,
            ceil_div(capacity, ROWS),
            boxes=inputs[0],
            count=inputs[1],
            capacity=capacity,
            output=outputs[0],
            threshold=self.threshold,
            squared_distance=self.max_distance**2,
            APART=self.apart,
            COLUMNS=columns,
            ROWS=ROWS,
            BLOCK=64,
        )


LAYERS = (FastNms,)
