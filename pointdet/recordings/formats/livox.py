"""The CustomMsg of Livox's ROS drivers.

It is a list of small messages, one a point. A general deserialiser makes an object of each, so the
list is read here as an array of records.
"""

import struct

import numpy as np

from pointdet.errors import InputError
from pointdet.frames import Frame
from pointdet.recordings.formats.point_cloud2 import read_header, stamped
from pointdet.recordings.limits import check_points
from pointdet.recordings.records import frame_from_records

_POINT = (
    *(("offset_time", "u4"), ("x", "f4"), ("y", "f4"), ("z", "f4")),
    *(("reflectivity", "u1"), ("tag", "u1"), ("line", "u1")),
)


def is_custom_message(message_type: str) -> bool:
    """Returns whether a type is the CustomMsg of livox_ros_driver(2) or livox_interfaces."""
    return message_type.startswith("livox") and message_type.endswith("/CustomMsg")


def decode(data: memoryview, encoding: str) -> Frame:
    cdr = encoding == "cdr"
    stamp_ns, tf_frame, order, at = read_header(data, encoding)
    at += (4 - at) % 8 if cdr else 0  # CDR counts its padding from byte 4.
    # After timebase (8 bytes), point_num (4), lidar_id (1) and rsvd (3) comes the list's length.
    (count,) = struct.unpack_from(f"{order}16xI", data, at)
    check_points(count, len(_POINT))
    point = np.dtype([(name, order + kind) for name, kind in _POINT])
    padding = 1 if cdr else 0  # CDR pads each point but the last to a multiple of 4 bytes.
    stride, body = point.itemsize + padding, data[at + 20 :]
    if not count * stride - padding <= len(body) <= count * stride + 3:
        raise InputError(f"its Livox message has {len(body):,} bytes for {count:,} points")
    frame = frame_from_records(np.ndarray(count, point, body, strides=(stride,)))
    return stamped(frame, stamp_ns, tf_frame)
