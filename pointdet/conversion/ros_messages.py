"""Builds the ROS 2 messages for one frame's boxes, as Humble and later releases define them.

`serialize` gives the bytes that ROS 2 sends, for these and for rosbags' message objects. Boxes are
packed directly, since an object for each of their fields would take longer than a GPU's detection.
"""

from collections.abc import Iterator, Sequence
from colorsys import hsv_to_rgb
from functools import cache, lru_cache
from itertools import count
from math import cos, sin
from struct import pack
from types import SimpleNamespace
from typing import Any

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
DETECTION_ARRAY = "vision_msgs/msg/Detection3DArray"
MARKER_ARRAY = "visualization_msgs/msg/MarkerArray"
_ONE_RESULT, _NO_TEXT, _UNTURNED = pack("<I", 1), pack("<I4x", 1), (0, 0, 0, 1)
# A marker's unused fields. First its lifetime, frame_locked, points, colors, texture_resource,
# texture (stamp, frame, format and data) and uv_coordinates. Then those of its mesh.
_BEFORE_TEXT = bytes(20) + _NO_TEXT + bytes(8) + _NO_TEXT + _NO_TEXT + bytes(8)
_AFTER_TEXT = _NO_TEXT + _NO_TEXT + bytes(8)
_GOLDEN = 0.618034  # steps of this around the colour wheel stay far apart
_TEXT_HEIGHT = 0.5  # metres


class Encoded:
    """A message that is built as bytes, in little-endian CDR."""

    def __init__(self, type: str, first_fields: bytes) -> None:
        self.__msgtype__, self.data = type, bytearray(b"\0\1\0\0" + first_fields)

    def add_aligned(self, fields: bytes) -> None:
        """Adds fields that begin with a float64. Offsets count from after the first four bytes."""
        self.data += bytes((4 - len(self.data)) % 8) + fields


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
    if isinstance(message, Encoded):
        return bytes(message.data)
    return bytes(typestore().serialize_cdr(message, message.__msgtype__))


def make_header(stamp_ns: int, frame: str) -> Any:
    ros = message_types()
    return ros.Header(ros.Time(*divmod(stamp_ns, 10**9)), frame)


def class_color(index: int) -> tuple[float, float, float]:
    """Returns red, green and blue from 0 to 1 for the class at an index."""
    return hsv_to_rgb((0.33 + index * _GOLDEN) % 1, 0.8, 1)


def detection_array(boxes: Boxes, stamp_ns: int, frame: str) -> Encoded:
    """Returns a vision_msgs/Detection3DArray of boxes in the coordinate frame `frame`."""
    header = _header(stamp_ns, frame)
    message = Encoded(DETECTION_ARRAY, header + pack("<I", len(boxes)))
    for label, score, (x, y, z, *size, yaw), track in _rows(boxes):
        pose = x, y, z, 0, 0, sin(yaw / 2), cos(yaw / 2)
        message.data += header + _ONE_RESULT + _string(label)
        # The hypothesis has the score, a pose and no covariance. The box has the pose and the size.
        message.add_aligned(pack("<d 7d 288x 7d 3d", score, *pose, *pose, *size))
        message.data += _string("" if track == NO_TRACK else str(track))
    return message


def marker_array(boxes: Boxes, stamp_ns: int, frame: str, classes: Sequence[str] = ()) -> Encoded:
    """Returns a visualization_msgs/MarkerArray with a cube, a heading and a caption for each box.

    A class's colour follows from its index in `classes`, or else in `boxes.classes`.
    """
    header, marker, ids = _header(stamp_ns, frame), message_types().Marker, count()
    colors = {name: class_color(index) for index, name in enumerate(classes or boxes.classes)}
    message = Encoded(MARKER_ARRAY, pack("<I", 1 + 3 * len(boxes)))

    def add(space: str, kind: int, *numbers: float, text: str = "", action: int = 0) -> None:
        """`numbers` are the position, the quaternion, the scale and the colour."""
        message.data += header + _string(space) + pack("<3i", next(ids), kind, action)
        message.add_aligned(pack("<3d 4d 3d 4f", *numbers))
        message.data += _BEFORE_TEXT + _string(text) + _AFTER_TEXT

    add(
        "", 0, 0, 0, 0, *_UNTURNED, 0, 0, 0, 0, 0, 0, 0, action=marker.DELETEALL
    )  # the last frame's
    for label, score, (x, y, z, length, width, height, yaw), track in _rows(boxes):
        pose, color = (x, y, z, 0, 0, sin(yaw / 2), cos(yaw / 2)), colors[label]
        above = x, y, z + height / 2 + _TEXT_HEIGHT, *_UNTURNED
        text = f"{label} {score:.2f}" if track == NO_TRACK else f"{label} #{track} {score:.2f}"
        add("boxes", marker.CUBE, *pose, length, width, height, *color, 0.4)
        add("headings", marker.ARROW, *pose, length / 2 + 0.5, 0.1, 0.1, *color, 1)
        add("captions", marker.TEXT_VIEW_FACING, *above, *[_TEXT_HEIGHT] * 3, *color, 1, text=text)
    return message


def _rows(boxes: Boxes) -> Iterator[tuple[str, float, list[float], int]]:
    """Yields each box's class, score, seven values and track id."""
    ids = [NO_TRACK] * len(boxes) if boxes.track_ids is None else boxes.track_ids.tolist()
    return zip(boxes.labels, rounded(boxes.scores), rounded(boxes.array), ids, strict=True)


def _header(stamp_ns: int, frame: str) -> bytes:
    return pack("<iI", *divmod(stamp_ns, 10**9)) + _string(frame)


@lru_cache(maxsize=1024)
def _string(text: str) -> bytes:
    """Returns a string in CDR, padded for the field of four bytes that follows it."""
    data = text.encode() + b"\0"
    return pack("<I", len(data)) + data + bytes(-len(data) % 4)
