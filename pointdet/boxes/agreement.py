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
    """Compares boxes frame by frame, in both directions, and pools the counts."""
    bounds = BOUNDS[precision]
    if counted_from is not None:
        bounds = replace(bounds, counted_from=counted_from)
    counted = missed = 0
    for ours, theirs in zip(found, expected, strict=True):
        for boxes, others in ((ours, theirs), (theirs, ours)):
            confident = boxes.scores >= bounds.counted_from
            counted += int(np.count_nonzero(confident))
            missed += int(np.count_nonzero(_left_alone(boxes, confident, others, bounds)))
    return Agreement(counted, missed)


def _left_alone(
    a: Boxes, seeking: NDArray[np.bool_], b: Boxes, bounds: Bounds
) -> NDArray[np.bool_]:
    """Returns which `seeking` boxes of `a` find no match of their own in `b`."""
    near = np.abs(a.centers[:, :1] - b.centers[:, 0]) <= 2 * bounds.metres  # Few pairs are.
    i, j = np.nonzero(near & seeking[:, None])
    matches = (
        (a.labels[i] == b.labels[j])
        & (np.linalg.norm(a.centers[i] - b.centers[j], axis=-1) <= bounds.metres)
        & (np.abs(a.sizes[i] - b.sizes[j]).max(-1) <= bounds.metres)
        & (np.abs(wrap_yaw(a.yaws[i] - b.yaws[j])) <= bounds.radians)
        & (np.abs(a.scores[i] - b.scores[j]) <= bounds.score)
    )
    alone, taken = seeking.copy(), set()
    for index, match in zip(i[matches].tolist(), j[matches].tolist(), strict=True):
        if alone[index] and match not in taken:
            alone[index] = False
            taken.add(match)
    return alone
