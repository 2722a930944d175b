"""Greedy suppression by bird's-eye rotated IoU."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, TypeVar

import numpy as np
from pydantic import BeforeValidator, Field

from pointdet.errors import ConfigError
from pointdet.graph import (
    Arrays,
    Buffer,
    Gpu,
    Layer,
    Network,
    Rows,
    Spec,
    Weights,
    ceil_div,
    power_of_two,
)
from pointdet.graph.kinds import CLASS, BoxList
from pointdet.graph.wiring import box_spec, counted_boxes
from pointdet.layers.primitives.candidates import CandidateLimit, Score
from pointdet.plugins.rotated_nms.cpu import suppress

THREADS = 128


Value = TypeVar("Value")
# A list with an item for each class, or one number for all.
ByClass = Annotated[
    tuple[Value, ...],
    BeforeValidator(lambda value: (value,) if isinstance(value, int | float) else value),
]


class Suppression(Layer):
    """Takes boxes by falling score, and keeps some of them in that order."""

    max_boxes: CandidateLimit = 500

    def add_to(self, network: Network, name: str, inputs: list[str], prefix: str) -> list[str]:
        return super().add_to(network, name, network.with_counts(inputs), prefix)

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

    def gpu(
        self, gpu: Gpu, inputs: Sequence[Buffer], outputs: Sequence[Buffer], weights: Weights
    ) -> None:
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

    threshold: Annotated[ByClass[Score], Field(min_length=1)]
    max_per_class: ByClass[CandidateLimit] = ()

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

    def gpu(
        self, gpu: Gpu, inputs: Sequence[Buffer], outputs: Sequence[Buffer], weights: Weights
    ) -> None:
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
    gpu: Gpu, inputs: Sequence[Buffer], threshold: float | Buffer, classes: int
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


LAYERS = (ClassNms, RotatedNms)
