"""Converts boxes in the lidar's frame to KITTI's objects in the camera's, and back."""

from dataclasses import replace
from itertools import product

import numpy as np
from numpy.typing import NDArray

from pointdet.boxes import NO_TRACK, Boxes, wrap_yaw
from pointdet.recordings.kitti.calibration import Calibration
from pointdet.recordings.kitti.labels import Objects

_NEAR = 0.1  # metres; what is closer to the camera's plane is not projected
_CORNERS = np.array(list(product((-0.5, 0.5), (-0.5, 0.5), (0.0, 1.0))))  # length, width, height
# The two ends of each edge, which are the corners that differ along one axis alone.
_EDGES = np.nonzero(np.triu((_CORNERS[:, None] != _CORNERS).sum(axis=2) == 1))


def boxes_from_objects(objects: Objects, calibration: Calibration) -> Boxes:
    """Returns the objects as boxes, without DontCare regions. One with no score gets 1."""
    scores = np.nan_to_num(objects.scores, nan=1.0)
    order = [i for i in np.argsort(-scores, kind="stable") if objects.names[i] != "DontCare"]
    centers = _transformed(np.linalg.inv(calibration.camera_from_lidar), objects.bottoms)
    centers[:, 2] += objects.sizes[:, 2] / 2
    sizes = objects.sizes.clip(0)  # an object with only an image box has the size -1
    array = np.column_stack([centers, sizes, -objects.rotations - np.pi / 2])
    boxes = Boxes.from_array(array[order], [objects.names[i] for i in order], scores[order])
    ids = objects.track_ids
    return boxes if ids is None else replace(boxes, track_ids=ids[order].clip(NO_TRACK))


def objects_from_boxes(boxes: Boxes, calibration: Calibration) -> Objects:
    """Returns the boxes as objects, without those that lie wholly outside the image."""
    values = _values(boxes, calibration)
    seen = np.flatnonzero(_areas(values[:, 3:7]))
    track_ids = None if boxes.track_ids is None else boxes.track_ids[seen]
    return Objects(boxes.labels[seen].tolist(), values[seen], track_ids)


def in_unlabelled_places(boxes: Boxes, labels: Objects, camera: Calibration) -> NDArray[np.bool_]:
    """Returns which boxes lie outside the image, or mostly within one of its DontCare regions."""
    image_boxes = _values(boxes, camera)[:, None, 3:7]
    regions = labels.image_boxes[[name == "DontCare" for name in labels.names]]
    corners = np.maximum(image_boxes, regions)[..., :2], np.minimum(image_boxes, regions)[..., 2:]
    covered = _areas(np.concatenate(corners, axis=-1)).max(axis=1, initial=0)
    return 2 * covered >= _areas(image_boxes[:, 0])


def _areas(image_boxes: NDArray[np.float64]) -> NDArray[np.float64]:
    return (image_boxes[..., 2:] - image_boxes[..., :2]).clip(0).prod(axis=-1)


def _values(boxes: Boxes, calibration: Calibration) -> NDArray[np.float64]:
    """Returns (N, 15) the columns of `Objects.values` for every box."""
    sizes, bottoms = boxes.sizes.astype(np.float64), boxes.centers.astype(np.float64)
    bottoms[:, 2] -= sizes[:, 2] / 2
    bottoms = _transformed(calibration.camera_from_lidar, bottoms)
    rotations = wrap_yaw(-boxes.yaws.astype(np.float64) - np.pi / 2)
    alphas = wrap_yaw(rotations - np.arctan2(bottoms[:, 0], bottoms[:, 2]))
    image_boxes = _image_boxes(bottoms, sizes, rotations, calibration)
    unknown = np.full((len(boxes), 2), -1.0)  # truncation and occlusion
    return np.column_stack(
        [unknown, alphas, image_boxes, sizes[:, ::-1], bottoms, rotations, boxes.scores]
    )


def _transformed(matrix: NDArray[np.floating], points: NDArray[np.float64]) -> NDArray[np.float64]:
    return points @ matrix[:3, :3].T + matrix[:3, 3]


def _image_boxes(
    bottoms: NDArray[np.float64],
    sizes: NDArray[np.float64],
    rotations: NDArray[np.float32],
    calibration: Calibration,
) -> NDArray[np.float64]:
    along, across, up = np.moveaxis(sizes[:, None] * _CORNERS, 2, 0)
    cos, sin = np.cos(rotations)[:, None], np.sin(rotations)[:, None]
    offsets = np.stack([along * cos + across * sin, -up, across * cos - along * sin], axis=2)
    corners = _transformed(calibration.projection, bottoms[:, None] + offsets)
    # A corner behind the camera would land on the wrong side, so edges are cut at the near plane.
    start, end = corners[:, _EDGES[0]], corners[:, _EDGES[1]]
    with np.errstate(divide="ignore", invalid="ignore"):
        share = (_NEAR - start[..., 2:]) / (end[..., 2:] - start[..., 2:])
        outline = np.concatenate([corners, start + share * (end - start)], axis=1)
        pixels = outline[..., :2] / outline[..., 2:]
    ahead = np.concatenate([corners[..., 2:] >= _NEAR, (share > 0) & (share < 1)], axis=1)
    low = pixels.min(axis=1, where=ahead, initial=np.inf)
    high = pixels.max(axis=1, where=ahead, initial=-np.inf)
    width, height = calibration.image_size
    return np.hstack([low, high]).clip(0, [width - 1, height - 1] * 2)
