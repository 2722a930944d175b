"""Joins the boxes of several heads."""

from collections.abc import Sequence
from itertools import accumulate
from typing import ClassVar

import numpy as np

from pointdet.errors import ConfigError
from pointdet.graph import Arrays, Buffers, Gpu, Layer, Network, Spec, Weights
from pointdet.graph.kinds import SCORE, BoxList
from pointdet.graph.tensors import Rows, ceil_div, power_of_two
from pointdet.graph.wiring import box_spec, boxes_of, expect_count
from pointdet.plugins.box_decoding.common import CenterCrop, in_range

MAX_LISTS = 64


class MergeBoxes(CenterCrop, Layer):
    """Joins lists of boxes into one, by falling score. Ties keep the inputs' order."""

    type: ClassVar[str] = "merge_boxes"

    def add_to(self, network: Network, name: str, inputs: list[str], prefix: str) -> list[str]:
        bounded = MergeBoxes(center_range=self.bounds(network))
        return Layer.add_to(bounded, network, name, network.with_counts(inputs), prefix)

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        lists = [spec for spec in inputs if spec.shape]
        velocities = {boxes_of(spec).velocity for spec in lists}
        if len(inputs) != 2 * len(lists) or len(velocities) != 1:
            raise ConfigError("it needs distinct lists of boxes, all with a velocity or none.")
        if len(lists) > MAX_LISTS:
            raise ConfigError(f"it has {len(lists)} inputs; it can merge {MAX_LISTS}.")
        for boxes, count in zip(lists, inputs[len(lists) :], strict=True):
            expect_count(count, of=boxes)
        rows = Rows("count", sum(spec.sizes[0] for spec in lists))
        return {"boxes": box_spec(rows, BoxList(velocities.pop())), "count": Spec((), "int32")}

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        counts = inputs[len(inputs) // 2 :]
        boxes = np.concatenate([b[: int(n)] for b, n in zip(inputs, counts, strict=False)])
        boxes = boxes[(boxes[:, SCORE] >= 0) & in_range(boxes[:, :3], self.center_range)]
        return [boxes[np.argsort(-boxes[:, SCORE], kind="stable")], np.array(len(boxes), np.int32)]

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        from pointdet.plugins.merge_boxes import kernels

        lists, counts = tuple(inputs[: len(inputs) // 2]), tuple(inputs[len(inputs) // 2 :])
        capacities = [boxes.sizes[0] for boxes in lists]
        output, output_count = outputs
        gpu.launch(
            kernels.merge_boxes,
            ceil_div(sum(capacities), 8),
            lists=lists,
            counts=counts,
            output=output,
            output_count=output_count,
            STARTS=tuple(accumulate(capacities, initial=0)),
            RANGE=self.center_range,
            COLUMNS=output.sizes[1],
            LONGEST=power_of_two(max(capacities)),
            BLOCK=8,
        )


LAYERS = (MergeBoxes,)
