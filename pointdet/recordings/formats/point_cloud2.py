"""Decodes ROS's PointCloud2 messages, their compressed form, and Foxglove's PointCloud."""

from functools import lru_cache
from typing import Any

import numpy as np

from pointdet.errors import InputError
from pointdet.frames import XYZ, Frame
from pointdet.recordings.limits import ZSTD_MAGIC, check_points, decompress
from pointdet.recordings.records import frame_from_records, records_in

TYPE = "sensor_msgs/msg/PointCloud2"
COMPRESSED = "point_cloud_interfaces/msg/CompressedPointCloud2"
FOXGLOVE = "foxglove.PointCloud"
_DATATYPES = dict(enumerate(("i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8", "i8", "u8", "?"), 1))
_FOXGLOVE_TYPES = dict(enumerate(("u1", "i1", "u2", "i2", "u4", "i4", "f4", "f8"), 1))

_Field = tuple[str, int, str | None, int]  # name, offset, NumPy's type if it is known, and count


def decode(cloud: Any) -> Frame:
    """Returns the frame in a message, plain or compressed, as rosbags, rclpy or rospy holds it."""
    check_points(count := cloud.height * cloud.width, len(cloud.fields))
    if count:
        body, row = np.frombuffer(_data(cloud), np.uint8), cloud.width * cloud.point_step
        if cloud.row_step > row and len(body) == cloud.height * cloud.row_step:
            body = body.reshape(cloud.height, -1)[:, :row].ravel()
        fields = [(f.name, f.offset, _DATATYPES.get(f.datatype), f.count) for f in cloud.fields]
        record = _record(tuple(fields), cloud.point_step, bool(cloud.is_bigendian))
        frame = frame_from_records(records_in(body, record, count))
    else:
        frame = Frame("", np.zeros((0, 3), np.float32), XYZ)
    return stamped(frame, nanoseconds(cloud.header.stamp), cloud.header.frame_id)


def decode_foxglove(data: bytes | memoryview, schema: bytes) -> Frame:
    """Returns the frame in a Protobuf message, given the descriptors that its file holds for it."""
    cloud = _protobuf_types(schema)[FOXGLOVE].FromString(bytes(data))
    body = np.frombuffer(cloud.data, np.uint8)
    if len(body):
        fields = [(f.name, f.offset, _FOXGLOVE_TYPES.get(f.type), 1) for f in cloud.fields]
        record = _record(tuple(fields), cloud.point_stride, False)
        frame = frame_from_records(body.view(record))
    else:
        frame = Frame("", np.zeros((0, 3), np.float32), XYZ)
    # Points that a pose places in `frame_id` are still in their sensor's frame, which has no name.
    parts = cloud.pose.position, cloud.pose.orientation
    placed = any(part.x or part.y or part.z for part in parts)
    return stamped(frame, cloud.timestamp.ToNanoseconds(), None if placed else cloud.frame_id)


def nanoseconds(stamp: Any) -> int:
    """Returns the time in a header's stamp, by ROS 2's or ROS 1's names for its fields."""
    whole, part = (stamp.sec, stamp.nanosec) if hasattr(stamp, "sec") else (stamp.secs, stamp.nsecs)
    return whole * 10**9 + part


def stamped(frame: Frame, stamp_ns: int, tf_frame: str | None) -> Frame:
    """Gives a frame its message's header. A stamp of zero means that the time is not known."""
    frame.stamp_ns, frame.tf_frame = stamp_ns, tf_frame
    frame.timestamp = stamp_ns / 10**9 if stamp_ns else None
    return frame


def _data(cloud: Any) -> Any:
    if not hasattr(cloud, "compressed_data"):
        return cloud.data
    packed = bytes(cloud.compressed_data)
    if not packed.startswith(ZSTD_MAGIC):
        raise InputError(
            f"its points are compressed as {cloud.format!r:.40}, and only zstd is read. Decode "
            "them with point_cloud_transport's `republish`, and record the PointCloud2"
        )
    return decompress(packed, "zstd")


@lru_cache(maxsize=4)
def _protobuf_types(schema: bytes) -> dict[str, Any]:
    from google.protobuf import descriptor_pb2, message_factory

    return message_factory.GetMessages(descriptor_pb2.FileDescriptorSet.FromString(schema).file)


@lru_cache(maxsize=16)
def _record(fields: tuple[_Field, ...], step: int, big_endian: bool) -> np.dtype:
    """Returns the type of one point, with its fields that hold a single value.

    For a single value some drivers leave `count` at 0, and some give the number of points. So a
    field is an array only if a point has room for that many values before its next field.
    """
    kept = {}
    for name, offset, code, count in fields:
        if code:
            kind = np.dtype((">" if big_endian else "<") + code)
            room = min((other[1] for other in fields if other[1] > offset), default=step) - offset
            if count <= 1 or count * kind.itemsize > room or name in XYZ:
                kept[name] = kind, offset
    formats, offsets = [kind for kind, _ in kept.values()], [at for _, at in kept.values()]
    return np.dtype({"names": list(kept), "formats": formats, "offsets": offsets, "itemsize": step})
