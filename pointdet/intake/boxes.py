"""From the boxes of a frame's passes to its result."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from pointdet.boxes import Boxes
from pointdet.boxes.overlap import bev_iou, rotated_nms
from pointdet.intake import Found, Intake
from pointdet.intake.points import unpacked

SAME_OBJECT = 0.1  # IoU seen from above
ROOF_REACH = 1.0  # metres from a sensor to the top of the vehicle that carries it
_FEW_BOXES = 500
_QUARTER_MARGIN = 2.0  # metres
_QUARTER_TURN = np.array([[0.0, -1, 0, 0], [1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])


def found_in(intake: Intake, passes: Sequence[Boxes], drop_own_vehicle: bool = False) -> Found:
    """`passes` are the model's answers to `clouds_of(intake)`. A single one is never filtered."""
    boxes = passes[0] if len(passes) == 1 else _merged(passes, intake)
    if drop_own_vehicle:
        sensor = (0, 0, 0) if intake.to_model is None else intake.to_model[:3, 3].tolist()
        boxes = without_own_vehicle(boxes, sensor)
    if intake.to_result is not None:
        boxes = boxes.transformed(intake.to_result)
    return Found(boxes, intake.sweep.once(unpacked)[1])


def without_own_vehicle(boxes: Boxes, sensor: Sequence[float] = (0, 0, 0)) -> Boxes:
    """Drops the boxes that cover the sensor from above and whose top is within 1 m of it.

    `sensor` is its x, y and z in the boxes' frame. A car beneath a lidar on a pole stays.
    """
    offsets = np.abs(boxes.centers[:, :2] - np.float32(sensor[:2]))
    if not (offsets < boxes.sizes[:, :1] + boxes.sizes[:, 1:2]).all(axis=1).any():
        return boxes  # This is the usual case, and the test above is the quicker one.
    tops = boxes.centers[:, 2] + boxes.sizes[:, 2] / 2
    return boxes[~(_cover(boxes, *sensor[:2]) & (np.abs(tops - sensor[2]) <= ROOF_REACH))]


def _cover(boxes: Boxes, x: float, y: float) -> NDArray[np.bool_]:
    """Returns which boxes' footprints contain the point (x, y)."""
    dx, dy = x - boxes.centers[:, 0], y - boxes.centers[:, 1]
    cos, sin = np.cos(boxes.yaws), np.sin(boxes.yaws)
    along, across = dx * cos + dy * sin, dy * cos - dx * sin
    return (2 * abs(along) <= boxes.sizes[:, 0]) & (2 * abs(across) <= boxes.sizes[:, 1])


def _merged(passes: Sequence[Boxes], intake: Intake) -> Boxes:
    """Each object is in view of two passes, and the surer one gives its box."""
    if intake.own_quarters:
        passes = [b[np.abs(b.centers[:, 1]) <= b.centers[:, 0] + _QUARTER_MARGIN] for b in passes]
    parts = [
        boxes.transformed(np.linalg.matrix_power(_QUARTER_TURN, turns))
        for turns, boxes in enumerate(passes)
    ]
    arrays = [name for name, value in vars(parts[0]).items() if isinstance(value, np.ndarray)]
    joined: dict = {
        name: np.concatenate([getattr(part, name) for part in parts]) for name in arrays
    }
    merged = replace(parts[0], **joined)
    if not intake.own_quarters:
        x, y = (0, 0) if intake.to_model is None else intake.to_model[:2, 3]
        merged = merged[~_own_vehicle(merged, x, y)]
    merged = merged[np.argsort(-merged.scores, kind="stable")]
    if len(merged) > _FEW_BOXES:
        return merged[rotated_nms(merged.footprints, SAME_OBJECT)]
    # The same greedy rule. With so few pairs, it is quicker to measure them all at once.
    kept = np.ones(len(merged), bool)
    for better, worse in np.argwhere(
        np.triu(merged.iou(merged, bev=True) > SAME_OBJECT, 1)
    ).tolist():
        kept[worse] &= not kept[better]
    return merged[kept]


def _own_vehicle(boxes: Boxes, x: float, y: float) -> NDArray[np.bool_]:
    """Boxes whose footprint covers the sensor at (x, y), and other passes' views of those."""
    own = _cover(boxes, x, y)
    for index in np.flatnonzero(own):
        same = bev_iou(boxes.footprints, boxes.footprints[index]) > SAME_OBJECT
        own |= same & (boxes.scores < 2 * boxes.scores[index])  # a faint box removes no clear one
    return own
