"""Greedy suppression by bird's-eye rotated IoU."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field

from pointdet.boxes.overlap import FOOTPRINT, NOISE
from pointdet.errors import ConfigError
from pointdet.graph import Arrays, Buffer, Buffers, Gpu, Layer, Network, Spec, Weights
from pointdet.graph.kinds import CLASS, SCORE, BoxList
from pointdet.graph.tensors import Rows, ceil_div, power_of_two
from pointdet.graph.wiring import box_spec, counted_boxes
from pointdet.host import compiled
from pointdet.host.compiled import language as cl
from pointdet.host.compiled.language import Array, Span, Value, Variable
from pointdet.layers.primitives.candidates import CandidateLimit, Score

THREADS = 128


Item = TypeVar("Item")
# A list with an item for each class, or one number for all.
ByClass = Annotated[
    tuple[Item, ...],
    BeforeValidator(lambda value: (value,) if isinstance(value, int | float) else value),
]


class Suppression(Layer):
    """The base of greedy NMS layers, which take boxes by falling score and keep that order."""

    takes_counts = True

    max_boxes: CandidateLimit = 500  # the most to keep, of all classes together

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        kind = counted_boxes(inputs)
        boxes = box_spec(Rows("count", self.max_boxes), BoxList(kind.velocity))
        return {"boxes": boxes, "count": Spec((), "int32")}


class RotatedNms(Suppression):
    """Drops a box whose bird's-eye IoU with a better, kept box of any class exceeds `threshold`."""

    type: ClassVar[str] = "rotated_nms"

    threshold: Score

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        boxes = inputs[0][: int(inputs[1])]
        one_group = np.zeros(len(boxes))
        return suppress(boxes, one_group, [self.threshold], [self.max_boxes], self.max_boxes)

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        from pointdet.plugins.rotated_nms import kernels

        gpu.launch(
            kernels.keep_greedily,
            1,
            **_mark_overlaps(gpu, inputs, self.threshold, classes=0),
            output=outputs[0],
            output_count=outputs[1],
            limit=self.max_boxes,
            warps=8,
        )


class ClassNms(Suppression):
    """Applies `rotated_nms` within each class. `max_boxes` is for all classes together.

    `threshold` and `max_per_class` are one number, or one for each class.
    """

    type: ClassVar[str] = "class_nms"

    threshold: Annotated[ByClass[Score], Field(min_length=1)]  # one number, or one for each class
    max_per_class: ByClass[CandidateLimit] = ()  # one number, or one for each class

    def add_to(self, network: Network, name: str, inputs: list[str], prefix: str) -> list[str]:
        classes = len(network.classes)
        limits = self.max_per_class or (self.max_boxes,)
        lists = {"threshold": self.threshold, "max_per_class": limits}
        for key, values in lists.items():
            if len(values) not in (1, classes) or not classes:
                raise ConfigError(
                    f"{key} is {list(values)}; expected one number, or one for each of the "
                    f"model's {classes} classes."
                )
        whole = {key: values * (classes // len(values)) for key, values in lists.items()}
        return Suppression.add_to(self.model_copy(update=whole), network, name, inputs, prefix)

    @property
    def _limits(self) -> tuple[int, ...]:
        return self.max_per_class or (self.max_boxes,) * len(self.threshold)

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        if len(self._limits) != len(self.threshold):
            raise ConfigError("threshold and max_per_class need an item for each class.")
        return super().infer(inputs)

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        boxes = inputs[0][: int(inputs[1])]
        return suppress(boxes, boxes[:, CLASS], self.threshold, self._limits, self.max_boxes)

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        from pointdet.plugins.rotated_nms import kernels

        classes, thresholds = len(self.threshold), np.array(self.threshold, np.float32)
        marked = _mark_overlaps(gpu, inputs, gpu.constant(thresholds), classes)
        limits = gpu.constant(np.minimum(self._limits, self.max_boxes).astype(np.int32))
        kept = gpu.zeroed(gpu.scratch([marked["WORDS"]], "int32"))
        gpu.launch(kernels.keep_by_class, classes, **marked, limits=limits, kept=kept, warps=1)
        gpu.launch(
            kernels.copy_kept,
            ceil_div(marked["capacity"], 32),
            boxes=inputs[0],
            kept=kept,
            output=outputs[0],
            output_count=outputs[1],
            limit=self.max_boxes,
            COLUMNS=marked["COLUMNS"],
            WORDS=marked["WORDS"],
        )


def _mark_overlaps(
    gpu: Gpu, inputs: Buffers, threshold: float | Buffer, classes: int
) -> dict[str, Any]:
    """Launches the kernel that fills the bit matrix. Returns the arguments of a walk over it."""
    from pointdet.plugins.rotated_nms import kernels

    boxes, count = inputs
    capacity, columns = boxes.sizes
    words = power_of_two(-(-capacity // 32))
    marked: dict[str, Any] = {"boxes": boxes, "count": count, "capacity": capacity}
    marked |= {
        "overlaps": gpu.scratch([capacity, words], "int32"),
        "COLUMNS": columns,
        "WORDS": words,
    }
    gpu.launch(
        kernels.mark_overlaps,
        gpu.target.programs(capacity * words * 32, THREADS),
        **marked,
        threshold=threshold,
        CLASSES=classes,
        THREADS=THREADS,
    )
    return marked


def suppress(
    boxes: NDArray, groups: NDArray, thresholds: Sequence[float], limits: Sequence[int], most: int
) -> Arrays:
    """Returns the boxes that stay, and their count. Each group has a threshold and a limit."""
    x, y, length, width, yaw = boxes[:, FOOTPRINT].T.astype(np.float64)
    shapes = np.column_stack(
        [x, y, length, width, np.cos(yaw), np.sin(yaw), np.hypot(length, width) / 2]
    )
    groups = np.where(boxes[:, SCORE] >= 0, groups, -1).astype(np.int32)
    kept = np.full(most, -1)
    rules = np.array(thresholds, np.float64), np.array(limits)
    compiled.launch(_keep_greedily, len(boxes), len(boxes), shapes, groups, *rules, kept)
    kept = kept[kept >= 0]
    return [boxes[kept], np.array(len(kept), np.int32)]


def _keep_greedily(
    span: Span, shapes: Array, groups: Array, thresholds: Array, room: Array, kept: Array
) -> None:
    """Runs NMS on `shapes`: x, y, length, width, the yaw's cosine and sine, half the diagonal."""
    count = Variable(0)
    for box in span:
        cl.break_if(count == kept.shape[0])
        group = groups[box]
        with cl.when(group.is_index_of(room.shape[0])):
            stays = Variable(room[group] > 0)
            for rival in cl.loop(count):
                a, b = ([shapes[row, column] for column in range(7)] for row in (box, kept[rival]))
                dx, dy, reach = a[0] - b[0], a[1] - b[1], a[6] + b[6]
                near = (groups[kept[rival]] == group) & (dx * dx + dy * dy < reach * reach)
                with cl.when(near & stays), cl.when(_iou(a, b) > thresholds[group]):
                    stays.set(False)
            with cl.when(stays):
                kept[count] = box
                room[group] -= 1
                count.set(count + 1)


def _iou(a: Sequence[Value], b: Sequence[Value]) -> Value:
    """Returns the IoU of two shapes in a CPU kernel. `pointdet.boxes.overlap` explains how."""
    ax, ay, a_length, a_width, a_cos, a_sin, _ = a
    bx, by, b_length, b_width, b_cos, b_sin, _ = b
    # From here on, places are in b's frame.
    x, y = (ax - bx) * b_cos + (ay - by) * b_sin, (ay - by) * b_cos - (ax - bx) * b_sin
    cos, sin = a_cos * b_cos + a_sin * b_sin, a_sin * b_cos - a_cos * b_sin
    corners = []
    for forward, left in ((0.5, 0.5), (-0.5, 0.5), (-0.5, -0.5), (0.5, -0.5)):
        along, across = a_length * forward, a_width * left
        corners.append((x + along * cos - across * sin, y + along * sin + across * cos))
    area: Value | float = 0.0
    for (x0, y0), (x1, y1) in zip(corners, corners[1:] + corners[:1], strict=True):
        ends = [cl.clip(end, b_width / -2, b_width / 2) for end in (y0, y1)]
        xs = [
            x0 + cl.clip((end - y0) / cl.where(y1 == y0, 1, y1 - y0), 0, 1) * (x1 - x0)
            for end in ends
        ]
        area += _mean_clamped(cl.minimum(*xs), cl.maximum(*xs), b_length / 2) * (ends[1] - ends[0])
    a_area, b_area = a_length * a_width, b_length * b_width
    shared = cl.where(area > NOISE * cl.minimum(a_area, b_area), area, 0)
    return shared / cl.maximum(a_area + b_area - shared, 1e-8)


def _mean_clamped(low: Value, high: Value, bound: Value) -> Value:
    first, last = cl.clip(low, -bound, bound), cl.clip(high, -bound, bound)
    below = cl.maximum(cl.minimum(high, -bound) - low, 0)
    above = cl.maximum(high - cl.maximum(low, bound), 0)
    span = below + above + (last - first)
    total = (above - below) * bound + (last - first) * (first + last) / 2
    return cl.where(span > 0, total / span, first)


LAYERS = (ClassNms, RotatedNms)
