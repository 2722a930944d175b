"""Builds the ROS 2 messages for one frame's boxes, as Humble and later releases define them.

They are rosbags' message objects, which `serialize` turns into the bytes that ROS 2 sends.
"""

from collections.abc import Iterator, Sequence
from colorsys import hsv_to_rgb
from functools import cache
from math import cos, sin
from types import SimpleNamespace
from typing import Any

import numpy as np

from pointdet.boxes import NO_TRACK, Boxes
from pointdet.errors import require
from pointdet.results import rounded

# vision_msgs 4, which is no part of ROS's core and so not of rosbags.
_VISION_MSGS = {
    "ObjectHypothesis": "string class_id\nfloat64 score",
    "ObjectHypothesisWithPose": "ObjectHypothesis hypothesis\n"
    "geometry_msgs/PoseWithCovariance pose",
    "BoundingBox3D": "geometry_msgs/Pose center\ngeometry_msgs/Vector3 size",
    "Detection3D": "std_msgs/Header header\nObjectHypothesisWithPose[] results\n"
    "BoundingBox3D bbox\nstring id",
    "Detection3DArray": "std_msgs/Header header\nDetection3D[] detections",
}
_NO_COVARIANCE, _NO_BYTES = np.zeros(36), np.zeros(0, np.uint8)
_GOLDEN = 0.618034  # steps of this around the colour wheel stay far apart
_TEXT_HEIGHT = 0.5  # metres


@cache
def typestore() -> Any:
    typesys = require("rosbags.typesys", "formats", "Making ROS messages")
    store = typesys.get_typestore(typesys.Stores.ROS2_HUMBLE)
    for name, text in _VISION_MSGS.items():
        store.register(typesys.get_types_from_msg(text, f"vision_msgs/msg/{name}"))
    return store


@cache
def message_types() -> Any:
    """Returns every message class, as an attribute named without its package."""
    return SimpleNamespace(**{name.split("/")[-1]: t for name, t in typestore().types.items()})


def serialize(message: Any) -> bytes:
    """Returns a message in CDR, ROS 2's encoding."""
    return bytes(typestore().serialize_cdr(message, message.__msgtype__))


def make_header(stamp_ns: int, frame: str) -> Any:
    ros = message_types()
    return ros.Header(ros.Time(*divmod(stamp_ns, 10**9)), frame)


def class_color(index: int) -> tuple[float, float, float]:
    """Returns red, green and blue from 0 to 1 for the class at an index."""
    return hsv_to_rgb((0.33 + index * _GOLDEN) % 1, 0.8, 1)


def detection_array(boxes: Boxes, stamp_ns: int, frame: str) -> Any:
    """Returns a vision_msgs/Detection3DArray of boxes in the coordinate frame `frame`."""
    ros, header, detections = message_types(), make_header(stamp_ns, frame), []
    for label, score, (x, y, z, *size, yaw), track in _rows(boxes):
        pose = _pose(x, y, z, yaw)
        result = ros.ObjectHypothesisWithPose(
            ros.ObjectHypothesis(label, score), ros.PoseWithCovariance(pose, _NO_COVARIANCE)
        )
        box = ros.BoundingBox3D(pose, ros.Vector3(*size))
        id = "" if track == NO_TRACK else str(track)
        detections.append(ros.Detection3D(header, [result], box, id))
    return ros.Detection3DArray(header, detections)


def marker_array(boxes: Boxes, stamp_ns: int, frame: str, classes: Sequence[str] = ()) -> Any:
    """Returns a visualization_msgs/MarkerArray with a cube, a heading and a caption for each box.

    A class's colour goes by its place in `classes`, or else in the boxes' own.
    """
    ros, header = message_types(), make_header(stamp_ns, frame)
    unused = {
        "lifetime": ros.Duration(0, 0),
        "frame_locked": False,
        "points": [],
        "colors": [],
        "texture_resource": "",
        "texture": ros.CompressedImage(ros.Header(ros.Time(0, 0), ""), "", _NO_BYTES),
        "uv_coordinates": [],
        "mesh_resource": "",
        "mesh_file": ros.MeshFile("", _NO_BYTES),
        "mesh_use_embedded_materials": False,
    }
    drawn: list[Any] = []

    def add(space: str, kind: int, pose: Any, scale: Any, color: Any, text: str = "") -> None:
        action = ros.Marker.ADD if drawn else ros.Marker.DELETEALL
        shape = kind, action, pose, ros.Vector3(*scale), ros.ColorRGBA(*color)
        drawn.append(ros.Marker(header, space, len(drawn), *shape, text=text, **unused))

    add("", 0, _pose(0, 0, 0, 0), (0, 0, 0), (0, 0, 0, 0))  # clears the frame before
    for label, score, (x, y, z, length, width, height, yaw), track in _rows(boxes):
        pose, above = _pose(x, y, z, yaw), _pose(x, y, z + height / 2 + _TEXT_HEIGHT, 0)
        color = class_color((classes or boxes.classes).index(label))
        caption = f"{label} {score:.2f}" if track == NO_TRACK else f"{label} #{track} {score:.2f}"
        add("boxes", ros.Marker.CUBE, pose, (length, width, height), (*color, 0.4))
        add("headings", ros.Marker.ARROW, pose, (length / 2 + 0.5, 0.1, 0.1), (*color, 1))
        add(
            "captions", ros.Marker.TEXT_VIEW_FACING, above, [_TEXT_HEIGHT] * 3, (*color, 1), caption
        )
    return ros.MarkerArray(drawn)


def _rows(boxes: Boxes) -> Iterator[tuple[str, float, list[float], int]]:
    """Yields each box's class, score, seven values and track id."""
    ids = [NO_TRACK] * len(boxes) if boxes.track_ids is None else boxes.track_ids.tolist()
    return zip(boxes.labels, rounded(boxes.scores), rounded(boxes.array), ids, strict=True)


def _pose(x: float, y: float, z: float, yaw: float) -> Any:
    ros = message_types()
    return ros.Pose(ros.Point(x, y, z), ros.Quaternion(0.0, 0.0, sin(yaw / 2), cos(yaw / 2)))
