"""ROS's sensor_msgs/PointCloud2 messages."""

from functools import lru_cache
from typing import Any

import numpy as np

from pointdet.frames import XYZ, Frame
from pointdet.recordings.limits import check_points
from pointdet.recordings.records import frame_from_records, records_in

TYPE = "sensor_msgs/msg/PointCloud2"
_DATATYPES = dict(enumerate(("i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8", "i8", "u8", "?"), 1))


def decode(cloud: Any) -> Frame:
    """`cloud` is a message as rosbags, rclpy or rospy holds it."""
    check_points(count := cloud.height * cloud.width, len(cloud.fields))
    body, row = np.frombuffer(cloud.data, np.uint8), cloud.width * cloud.point_step
    if count and cloud.row_step > row and len(body) == cloud.height * cloud.row_step:
        body = body.reshape(cloud.height, -1)[:, :row].ravel()
    if count:
        frame = frame_from_records(records_in(body, _record(cloud), count))
    else:
        frame = Frame("", np.zeros((0, 3), np.float32), XYZ)
    stamp = cloud.header.stamp
    whole, part = (stamp.sec, stamp.nanosec) if hasattr(stamp, "sec") else (stamp.secs, stamp.nsecs)
    return stamped(frame, whole * 10**9 + part, cloud.header.frame_id)


def stamped(frame: Frame, stamp_ns: int, tf_frame: str) -> Frame:
    """Gives a frame its message's header. A stamp of zero means that the time is not known."""
    frame.stamp_ns, frame.tf_frame = stamp_ns, tf_frame
    frame.timestamp = stamp_ns / 10**9 if stamp_ns else None
    return frame


def _record(cloud: Any) -> np.dtype:
    fields = tuple([(f.name, f.offset, f.datatype, f.count) for f in cloud.fields])
    return _record_of(fields, cloud.point_step, bool(cloud.is_bigendian))


@lru_cache(maxsize=16)
def _record_of(fields: tuple[tuple[str, int, int, int], ...], step: int, big: bool) -> np.dtype:
    """For a single value some drivers leave `count` at 0, and some give the number of points.

    So a field is an array only if a point has room for that many values before its next field.
    """
    kept = {}
    for name, offset, datatype, count in fields:
        if datatype in _DATATYPES:
            kind = np.dtype((">" if big else "<") + _DATATYPES[datatype])
            room = min((other[1] for other in fields if other[1] > offset), default=step) - offset
            if count <= 1 or count * kind.itemsize > room or name in XYZ:
                kept[name] = kind, offset
    formats, offsets = [kind for kind, _ in kept.values()], [at for _, at in kept.values()]
    return np.dtype({"names": list(kept), "formats": formats, "offsets": offsets, "itemsize": step})
