"""CIA-SSD's distance-variant IoU-weighted NMS: each group of boxes gives its weighted mean."""

from collections.abc import Sequence
from typing import Annotated, ClassVar, Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from pointdet.boxes.overlap import FOOTPRINT, bev_iou
from pointdet.errors import ConfigError
from pointdet.graph import Arrays, Buffers, Gpu, Layer, LayerType, Network, Spec, Weights
from pointdet.graph.kinds import SCORE
from pointdet.graph.layer import expect_inputs
from pointdet.graph.tensors import Rows, power_of_two
from pointdet.graph.wiring import box_spec, boxes_of, expect_count
from pointdet.plugins.box_decoding.anchors import Heading
from pointdet.plugins.box_decoding.common import CenterCrop
from pointdet.plugins.merge_boxes import MergeBoxes

ROWS = 8

Bands = Annotated[tuple[PositiveFloat, ...], Field(min_length=1, max_length=16)]


class Grouping(LayerType):
    threshold: Annotated[float, Field(gt=0, lt=1)] = 0.3  # the IoU that joins a leader's group
    min_support: float = 2.6  # what a leader's sum of IoU * quality, over all boxes, must exceed
    distances: Bands = (20, 40, 60)  # the far edge of each band of distance, in metres
    variances: Bands = (0.0009, 0.009, 0.1)

    @model_validator(mode="after")
    def _check_bands(self) -> Self:
        if len(self.distances) != len(self.variances) or (np.diff(self.distances) <= 0).any():
            raise ValueError(
                f"distances is {list(self.distances)} and variances is {list(self.variances)}; "
                "expected rising distances, and one variance for each"
            )
        return self


class WeightedNms(Grouping, CenterCrop):
    """CIA-SSD's NMS, which gives the weighted mean of each group of boxes, whatever their class.

    Its input is an `anchor_decoder` that has an IoU map.
    """

    type: ClassVar[str] = "weighted_nms"

    def add_to(self, network: Network, name: str, inputs: list[str], prefix: str) -> list[str]:
        expect_inputs(inputs, "boxes")
        decoder, ports = network.source_of(inputs[0])
        if not isinstance(decoder, Heading) or "details" not in ports:
            raise ConfigError(
                f"its input {inputs[0]!r} has no predicted IoU. Give it the boxes of an "
                "anchor_decoder whose last input is an IoU map, or use rotated_nms."
            )
        fields = {key: getattr(self, key) for key in Grouping.model_fields}
        fields |= {key: getattr(decoder, key) for key in Heading.model_fields}
        sources = network.with_counts([ports["boxes"], ports["details"]])
        groups = network.add(f"{name}.groups", AverageGroups(**fields), sources)
        return network.add(name, MergeBoxes(center_range=self.bounds(network)), groups)


class AverageGroups(Grouping, Heading, Layer):
    """Outputs a group's mean box for each leader with enough support, in the leaders' order.

    A leader past the last distance removes its group and gives no box.
    """

    type: ClassVar[str] = "average_groups"

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        expect_inputs(inputs, "boxes", "details", "count")
        rows = inputs[0].shape[:1]
        if list(inputs[:2]) != [Spec((*rows, width), "float32") for width in (9, 4)]:
            raise ConfigError(
                f"its inputs have the shapes {inputs[0]} and {inputs[1]}; expected the boxes and "
                "details of decode_anchors."
            )
        expect_count(inputs[2], of=inputs[0])
        boxes = box_spec(Rows("count", inputs[0].sizes[0]), boxes_of(inputs[0]))
        return {"boxes": boxes, "count": Spec((), "int32")}

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        boxes, details = (array[: int(inputs[2])].astype(np.float64) for array in inputs[:2])
        quality, strayed, angles, directions = details.T
        shares = np.exp(strayed - strayed.max(initial=0))
        damped = boxes[:, SCORE] * (1 - shares / shares.sum())
        fields, footprints = np.column_stack([boxes[:, :6], angles]), boxes[:, FOOTPRINT]
        radii = np.hypot(boxes[:, 3], boxes[:, 4]) / 2
        bands = np.searchsorted(self.distances, np.hypot(boxes[:, 0], boxes[:, 1]), "right")
        alive, results = np.ones(len(boxes), bool), []
        for leader, box in enumerate(boxes):
            if not alive[leader]:
                continue
            near = np.flatnonzero(np.hypot(*(boxes[:, :2] - box[:2]).T) <= radii + radii[leader])
            ious = np.where(near == leader, 1, bev_iou(footprints[near], footprints[leader]))
            if ious @ quality[near] <= self.min_support:
                continue
            alive[near[ious >= self.threshold]] = False
            if bands[leader] == len(self.distances):
                continue
            group, ious = near[ious > self.threshold], ious[ious > self.threshold]
            votes = quality[group] * np.exp(-((1 - ious) ** 2) / self.variances[bands[leader]])
            if votes.sum() > 0:
                mean = np.average(fields[group], 0, votes)
                yaw = self.yaws(mean[6], directions[leader])
                results.append([*mean[:6], yaw, damped[group].max(), box[8]])
        return [np.array(results, np.float32).reshape(-1, 9), np.array(len(results), np.int32)]

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        from pointdet.plugins.rotated_nms.kernels import keep_greedily
        from pointdet.plugins.weighted_nms import kernels

        boxes, details, count = inputs
        output, output_count = outputs
        capacity = boxes.sizes[0]
        words = power_of_two(-(-capacity // 32))
        means = gpu.scratch([capacity, 9], "float32")
        overlaps = gpu.scratch([capacity, words], "int32")
        gpu.launch(
            kernels.average_groups,
            -(-capacity // ROWS),
            boxes=boxes,
            details=details,
            means=means,
            count=count,
            capacity=capacity,
            overlaps=overlaps,
            threshold=self.threshold,
            min_support=self.min_support,
            DISTANCES=self.distances,
            VARIANCES=self.variances,
            WORDS=words,
            ROWS=ROWS,
            warps=8,
            **self.heading_constants,
        )
        gpu.launch(
            keep_greedily,
            1,
            boxes=means,
            count=count,
            capacity=capacity,
            overlaps=overlaps,
            output=output,
            output_count=output_count,
            limit=capacity,
            COLUMNS=9,
            WORDS=words,
            warps=8,
        )


LAYERS = (AverageGroups, WeightedNms)
