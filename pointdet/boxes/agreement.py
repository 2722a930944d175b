"""Whether two sets of detections agree: every confident box has its own match on the other side."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from pointdet.boxes import Boxes, wrap_yaw

SHARE = 0.99

# Relative errors in the L2 norm: of a tensor after all the layers before it, and of one layer
# that is given the same inputs on both sides.
TENSOR_ERROR = {"fp32": 1e-4, "fp16": 1e-2}
LAYER_ERROR = {"fp32": 2e-4, "fp16": 1e-2}


@dataclass(frozen=True)
class Bounds:
    counted_from: float  # boxes with a lower score need no match
    metres: float
    radians: float
    score: float


BOUNDS = {"fp32": Bounds(0.15, 0.01, 0.01, 0.005), "fp16": Bounds(0.3, 0.05, 0.05, 0.02)}


@dataclass(frozen=True)
class Agreement:
    counted: int
    missed: int

    @property
    def agrees(self) -> bool:
        return self.missed <= max(1, (1 - SHARE) * self.counted)


def compare_boxes(
    found: Sequence[Boxes],
    expected: Sequence[Boxes],
    precision: str,
    counted_from: float | None = None,
) -> Agreement:
    """Compare frame by frame, in both directions, and pool the counts."""
    bounds = BOUNDS[precision]
    if counted_from is not None:
        bounds = replace(bounds, counted_from=counted_from)
    counted = missed = 0
    for ours, theirs in zip(found, expected, strict=True):
        for boxes, others in ((ours, theirs), (theirs, ours)):
            confident = boxes[boxes.scores >= bounds.counted_from]
            counted += len(confident)
            missed += len(unmatched(confident, others, bounds))
    return Agreement(counted, missed)


def unmatched(boxes: Boxes, others: Boxes, bounds: Bounds) -> Boxes:
    """Those of `boxes` that are left when each has taken its own match from `others`."""
    alone, taken = np.ones(len(boxes), bool), set()
    for index, match in np.argwhere(_matches(boxes, others, bounds)).tolist():
        if alone[index] and match not in taken:
            alone[index] = False
            taken.add(match)
    return boxes[alone]


def _matches(a: Boxes, b: Boxes, bounds: Bounds) -> NDArray[np.bool_]:
    return (
        (a.labels[:, None] == b.labels)
        & (np.linalg.norm(a.centers[:, None] - b.centers, axis=-1) <= bounds.metres)
        & (np.abs(a.sizes[:, None] - b.sizes).max(-1) <= bounds.metres)
        & (np.abs(wrap_yaw(a.yaws[:, None] - b.yaws)) <= bounds.radians)
        & (np.abs(a.scores[:, None] - b.scores) <= bounds.score)
    )
