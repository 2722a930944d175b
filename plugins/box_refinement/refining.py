"""Gives proposals their second stage's scores and corrections."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from pointdet.boxes import wrap_yaw
from pointdet.graph import Arrays, Buffer, Gpu, Layer, Network, Spec, Weights, ceil_div
from pointdet.graph.kinds import CLASS, SCORE
from pointdet.graph.layer import expect_inputs, expect_spec
from pointdet.graph.wiring import box_spec, boxes_of, expect_count
from pointdet.layers.pointwise import sigmoid
from pointdet.plugins.box_decoding.common import finite_rows
from pointdet.plugins.box_refinement.grid import turned

BLOCK = 128


class RefineBoxes(Layer):
    """Gives boxes new scores, and corrects each one in its own frame.

    Inputs: boxes, a logit for each and, optionally, an anchor's seven codes for each. The class,
    any velocity and the order stay, so follow it with `threshold_boxes` and `merge_boxes`.
    """

    type: ClassVar[str] = "refine_boxes"

    def add_to(self, network: Network, name: str, inputs: list[str], prefix: str) -> list[str]:
        return super().add_to(network, name, network.with_counts(inputs), prefix)

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        expect_inputs(inputs, "boxes", "logits", *["codes"] * (len(inputs) > 3), "count")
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

    def gpu(
        self, gpu: Gpu, inputs: Sequence[Buffer], outputs: Sequence[Buffer], weights: Weights
    ) -> None:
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
