"""A second stage: points inside each proposal, a layer over all of them, and the refined box."""

from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from pointdet.boxes import wrap_yaw
from pointdet.graph import Arrays, Buffers, Gpu, Index, Layer, Rows, Spec, Weights, ceil_div
from pointdet.graph.kinds import CLASS, SCORE
from pointdet.graph.layer import expect_inputs, expect_spec
from pointdet.graph.wiring import axes_of, box_spec, boxes_of, expect_count
from pointdet.layers.pointwise import sigmoid
from pointdet.plugins.box_decoding.common import finite_rows
from pointdet.plugins.box_refinement.linear import GridLinear, SplitLinear

BLOCK = 128


def turned(offsets: NDArray, yaws: NDArray) -> NDArray:
    """Rotates (..., 3) offsets from a box's own axes to the sensor's."""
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
    takes_counts = True

    size: Annotated[int, Field(ge=1, le=16)]
    shape: Literal["volume", "footprint"] = "volume"

    @property
    def offsets(self) -> NDArray[np.float32]:
        """The grid's points (points, 3) in a box whose sides are 1."""
        if self.shape == "volume":
            cells = np.indices([self.size] * 3).reshape(3, -1).T
            return ((cells + 0.5) / self.size - 0.5).astype(np.float32)
        y, x = (np.indices([self.size] * 2) - (self.size - 1) / 2) / max(self.size - 1, 1)
        return np.stack([x, y, 0 * x], -1, dtype=np.float32).reshape(-1, 3)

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

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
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


class RefineBoxes(Layer):
    """Gives boxes new scores, and corrects each one in its own frame.

    Inputs: boxes, a logit for each and, optionally, an anchor's seven codes for each. The class,
    any velocity and the order stay, so follow it with `threshold_boxes` and `merge_boxes`.
    """

    type: ClassVar[str] = "refine_boxes"
    takes_counts = True

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        optional = ["codes"] if len(inputs) > 3 else []
        expect_inputs(inputs, "boxes", "logits", *optional, "count")
        boxes, *predictions, count = inputs
        kind = boxes_of(boxes)
        expect_count(count, of=boxes)
        for spec, what, width in zip(predictions, ("logits", "codes"), (1, 7), strict=False):
            wanted = Spec((boxes.shape[0], width), "float32" if spec.dtype != "float" else "float")
            expect_spec(spec, wanted, f"the {what}")
        return {"boxes": box_spec(boxes.shape[0], kind)}

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        boxes, logits = inputs[0], finite_rows([inputs[1]])[:, 0]
        codes = inputs[2] if len(inputs) > 3 else np.zeros((len(boxes), 7), np.float32)
        diagonal = np.hypot(boxes[:, 3], boxes[:, 4])
        shift = codes[:, :3] * np.column_stack([diagonal, diagonal, boxes[:, 5]])
        centers = boxes[:, :3] + turned(shift, boxes[:, 6])
        sizes, yaws = boxes[:, 3:6] * np.exp(codes[:, 3:6]), wrap_yaw(boxes[:, 6] + codes[:, 6])
        scores = np.where(boxes[:, SCORE] < 0, -1, sigmoid(logits))
        return [finite_rows([centers, sizes, yaws, scores, boxes[:, CLASS:]])]

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        from pointdet.plugins.box_refinement import kernels

        boxes, logits, *codes, count = inputs
        gpu.launch(
            kernels.refine_boxes,
            ceil_div(boxes.shape[0], BLOCK),
            boxes=boxes,
            count=count,
            capacity=boxes.shape[0],
            logits=logits,
            codes=codes[0] if codes else None,
            output=outputs[0],
            flag=gpu.overflow_flag(),
            COLUMNS=boxes.sizes[1],
            BLOCK=BLOCK,
        )


LAYERS = (BoxGrid, GridLinear, RefineBoxes, SplitLinear)
