"""Makes a frame's boxes from its passes': merges, drops the own vehicle, and moves them back."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from pointdet.boxes import Boxes
from pointdet.boxes.overlap import bev_iou, rotated_nms
from pointdet.frames import FrameInput
from pointdet.frames.preprocess import unpack

MERGE_IOU = 0.1  # seen from above; two passes' boxes that overlap by more are one object
ROOF_REACH = 1.0  # metres from a sensor to the top of the vehicle that carries it
_QUARTER_MARGIN = 2.0  # metres
_QUARTER_TURN = np.array([[0.0, -1, 0, 0], [1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])


def frame_boxes(frame: FrameInput, passes: Sequence[Boxes], drop_own_vehicle: bool) -> Boxes:
    """Returns a frame's boxes, given the model's boxes for each of its `model_clouds`."""
    setup = frame.setup
    sensor = (0.0, 0.0, 0.0) if setup.to_model is None else tuple(setup.to_model[:3, 3])
    if len(passes) == 1:
        boxes = passes[0]
    elif setup.release_0_1:
        boxes = _suppressed(_turned_back([_own_quarter(boxes) for boxes in passes]))
    else:
        boxes = _turned_back(passes)
        boxes = _suppressed(boxes[~_views_of_own_vehicle(boxes, *sensor[:2])])
    if drop_own_vehicle:
        boxes = without_own_vehicle(boxes, sensor)
    if frame.to_result is not None:
        boxes = boxes.transformed(frame.to_result)
    no_echo = sum(unpack(sweep)[1] for sweep in frame.current_sweeps)
    return replace(boxes, dropped_points=boxes.dropped_points + no_echo)


def without_own_vehicle(boxes: Boxes, sensor: Sequence[float] = (0, 0, 0)) -> Boxes:
    """Drops the boxes that cover the sensor from above and whose top is within 1 m of it.

    `sensor` is its x, y and z in the boxes' frame. A car beneath a lidar on a pole stays.
    """
    offsets = np.abs(boxes.centers[:, :2] - np.array(sensor[:2], np.float32))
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


def _views_of_own_vehicle(boxes: Boxes, x: float, y: float) -> NDArray[np.bool_]:
    """Marks the boxes that cover the sensor at (x, y), and the other passes' views of those."""
    own = _cover(boxes, x, y)
    for index in np.flatnonzero(own):
        same = bev_iou(boxes.footprints, boxes.footprints[index]) > MERGE_IOU
        own |= same & (boxes.scores < 2 * boxes.scores[index])  # A faint box removes no clear one.
    return own


def _own_quarter(boxes: Boxes) -> Boxes:
    """Keeps the boxes in the quarter straight ahead, for a set-up with `release_0_1`."""
    return boxes[np.abs(boxes.centers[:, 1]) <= boxes.centers[:, 0] + _QUARTER_MARGIN]


def _turned_back(passes: Sequence[Boxes]) -> Boxes:
    """Returns the boxes of all passes together, in the first pass's frame."""
    turned = [
        boxes.transformed(np.linalg.matrix_power(_QUARTER_TURN, turns))
        for turns, boxes in enumerate(passes)
    ]
    names = [name for name, value in vars(turned[0]).items() if isinstance(value, np.ndarray)]
    arrays: dict = {name: np.concatenate([getattr(one, name) for one in turned]) for name in names}
    return replace(turned[0], **arrays)


def _suppressed(boxes: Boxes) -> Boxes:
    """Keeps the surest box of each object, since every object is in view of two passes."""
    boxes = boxes[np.argsort(-boxes.scores, kind="stable")]
    return boxes[rotated_nms(boxes.footprints, MERGE_IOU)]
