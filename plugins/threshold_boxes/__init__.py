"""Applies the user's score thresholds to finished boxes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np

from pointdet.graph import Arrays, Buffers, Gpu, Layer, Network, Spec, Weights, ceil_div
from pointdet.graph.kinds import CLASS, SCORE
from pointdet.graph.layer import expect_spec
from pointdet.graph.wiring import box_spec, counted_boxes

BLOCK = 64


class ThresholdBoxes(Layer):
    """Marks the boxes that score below their class's threshold.

    It is for models that choose candidates by `min_score`, and score them again later.
    """

    type: ClassVar[str] = "threshold_boxes"

    def add_to(self, network: Network, name: str, inputs: list[str], prefix: str) -> list[str]:
        if len(inputs) == 1:
            inputs = [*network.with_counts(inputs), "score_threshold"]
        return super().add_to(network, name, inputs, prefix)

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        kind = counted_boxes(inputs, "score_threshold")
        expect_spec(inputs[2], Spec(inputs[2].sizes[:1] or (1,), "float32"), "the thresholds")
        return {"boxes": box_spec(inputs[0].shape[0], replace(kind, marked=True))}

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        boxes = inputs[0].copy()
        lowest = inputs[2].take(boxes[:, CLASS].astype(np.int32), mode="clip")
        boxes[boxes[:, SCORE] < lowest, SCORE] = -1
        return [boxes]

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        from pointdet.plugins.threshold_boxes import kernels

        boxes, count, thresholds = inputs
        gpu.launch(
            kernels.threshold_boxes,
            ceil_div(boxes.shape[0], BLOCK),
            boxes=boxes,
            count=count,
            capacity=boxes.shape[0],
            thresholds=thresholds,
            output=outputs[0],
            CLASSES=thresholds.sizes[0],
            COLUMNS=boxes.sizes[1],
            BLOCK=BLOCK,
        )


LAYERS = (ThresholdBoxes,)
