"""Decodes ROS's PointCloud2 messages, their compressed form, and Foxglove's PointCloud."""

import struct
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
_CDR_ORDERS = {b"\0\0": ">", b"\0\1": "<"}
# The multiple at which a four-byte number starts, and the padding between a byte and such a number.
_PADDING = {"cdr": (4, "3x"), "ros1": (1, "")}

_Field = tuple[str, int, str | None, int]  # name, offset, NumPy's type if it is known, and count


def decode(cloud: Any) -> Frame:
    """Returns the frame in a message, plain or compressed, as rosbags, rclpy or rospy holds it."""
    check_points(count := cloud.height * cloud.width, len(cloud.fields))  # before decompressing
    fields = tuple((f.name, f.offset, _DATATYPES.get(f.datatype), f.count) for f in cloud.fields)
    data = _data(cloud) if count else b""
    steps = cloud.point_step, cloud.row_step
    frame = _frame(cloud.height, cloud.width, fields, bool(cloud.is_bigendian), *steps, data)
    return stamped(frame, nanoseconds(cloud.header.stamp), cloud.header.frame_id)


class Decoder:
    """Decodes the bytes of one topic's plain PointCloud2 messages. Threads may share it.

    A general deserialiser would take a tenth of the time that a GPU needs for the whole frame, most
    of it on the list of fields. Here that list is parsed only when its bytes change.
    """

    _latest: tuple[bytes, tuple[_Field, ...]] = b"", ()

    def __call__(self, data: memoryview, encoding: str) -> Frame:
        stamp_ns, tf_frame, order, at = read_header(data, encoding)
        align, pad = _PADDING[encoding]
        at += -at % align
        height, width = struct.unpack_from(f"{order}2I", data, at)
        at, (listed, fields) = at + 8, self._latest
        if not listed or bytes(data[at : at + len(listed)]) != listed:
            self._latest = listed, fields = _fields(data[at:], encoding, order)
        at, sizes = at + len(listed), f"{order}?{pad}3I"
        big_endian, point_step, row_step, size = struct.unpack_from(sizes, data, at)
        rest = data[at + struct.calcsize(sizes) :]
        if not size < len(rest) <= size + align:  # is_dense follows the points, and any padding.
            raise InputError(
                f"its PointCloud2 declares {size:,} bytes of points, but {len(rest):,} follow"
            )
        check_points(height * width, len(fields))
        frame = _frame(height, width, fields, big_endian, point_step, row_step, rest[:size])
        return stamped(frame, stamp_ns, tf_frame)


def read_header(data: memoryview, encoding: str) -> tuple[int, str, str, int]:
    """Returns a serialised message's stamp, frame_id and byte order, and where its header ends."""
    # The first four bytes are CDR's choice of byte order, or ROS 1's sequence number.
    order = _CDR_ORDERS.get(bytes(data[:2])) if encoding == "cdr" else "<"
    if order is None:
        raise InputError(f"its message begins with {data[:2].hex()}; plain CDR has 0000 or 0001")
    seconds, nanos = struct.unpack_from(order + ("iI" if encoding == "cdr" else "II"), data, 4)
    tf_frame, end = _string(data, 12, order)
    return seconds * 10**9 + nanos, tf_frame, order, end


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


def _frame(
    height: int,
    width: int,
    fields: tuple[_Field, ...],
    big_endian: bool,
    point_step: int,
    row_step: int,
    data: Any,
) -> Frame:
    """Returns the frame that a PointCloud2's members describe, without its header."""
    if not height * width:
        return Frame("", np.zeros((0, 3), np.float32), XYZ)
    body, row = np.frombuffer(data, np.uint8), width * point_step
    if row_step > row and len(body) == height * row_step:
        body = body.reshape(height, -1)[:, :row].ravel()
    record = _record(fields, point_step, big_endian)
    return frame_from_records(records_in(body, record, height * width))


def _fields(data: memoryview, encoding: str, order: str) -> tuple[bytes, tuple[_Field, ...]]:
    """Returns the bytes of the list of PointFields that `data` begins with, and its fields."""
    align, pad = _PADDING[encoding]
    [length], after_name = struct.unpack_from(f"{order}I", data), struct.Struct(f"{order}IB{pad}I")
    check_points(0, length)
    at, fields = 4, []
    for _ in range(length):
        name, at = _string(data, at, order)
        at += -at % align
        offset, datatype, count = after_name.unpack_from(data, at)
        fields.append((name, offset, _DATATYPES.get(datatype), count))
        at += after_name.size
    return bytes(data[:at]), tuple(fields)


def _string(data: memoryview, at: int, order: str) -> tuple[str, int]:
    """Returns the serialised string at a position, and where it ends. CDR ends it with a zero."""
    end = at + 4 + struct.unpack_from(order + "I", data, at)[0]
    if end > len(data):
        raise InputError("its message is truncated or damaged: a name runs past its end")
    return str(data[at + 4 : end], "utf-8").rstrip("\0"), end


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
