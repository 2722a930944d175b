"""Points written in each format that pointdet reads, for its tests and benchmarks.

Wherever a format has a library of its own, that library does the writing.
"""

import zlib
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import dpkt
import laspy
import mcap.writer
import numpy as np
import pypcd4
import zstandard
from google.protobuf import descriptor_pb2, message_factory, timestamp_pb2
from numpy.lib.recfunctions import unstructured_to_structured
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

CLOUD = "sensor_msgs/msg/PointCloud2"
START_NS, PERIOD_NS = 1_700_000_000_250_000_000, 100_000_000
XYZI = np.dtype([(name, "<f4") for name in ("x", "y", "z", "intensity")])
OUSTER = np.dtype(
    {
        "names": ["x", "y", "z", "intensity", "t", "reflectivity", "ring", "ambient", "range"],
        "formats": ["<f4", "<f4", "<f4", "<f4", "<u4", "<u2", "<u2", "<u2", "<u4"],
        "offsets": [0, 4, 8, 16, 20, 24, 26, 28, 32],
        "itemsize": 48,
    }
)
_DATATYPES = ["i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8"]
_COMPRESSED = "point_cloud_interfaces/msg/CompressedPointCloud2"
_MORE_TYPES = {
    "tf2_msgs/msg/TFMessage": "geometry_msgs/TransformStamped[] transforms",
    "tf/msg/tfMessage": "geometry_msgs/TransformStamped[] transforms",
    _COMPRESSED: "std_msgs/Header header\nuint32 height\nuint32 width\n"
    "sensor_msgs/PointField[] fields\nbool is_bigendian\nuint32 point_step\nuint32 row_step\n"
    "uint8[] compressed_data\nbool is_dense\nstring format",
    "livox_ros_driver2/msg/CustomPoint": "uint32 offset_time\nfloat32 x\nfloat32 y\nfloat32 z\n"
    "uint8 reflectivity\nuint8 tag\nuint8 line",
    "livox_ros_driver2/msg/CustomMsg": "std_msgs/Header header\nuint64 timebase\n"
    "uint32 point_num\nuint8 lidar_id\nuint8[3] rsvd\nCustomPoint[] points",
}
_FOXGLOVE_CODES = ["u1", "i1", "u2", "i2", "u4", "i4", "f4", "f8"]
_FOXGLOVE_TYPES = {
    "Vector3": dict.fromkeys("xyz", "TYPE_DOUBLE"),
    "Quaternion": dict.fromkeys("xyzw", "TYPE_DOUBLE"),
    "Pose": {"position": "Vector3", "orientation": "Quaternion"},
    "PackedElementField": {"name": "TYPE_STRING", "offset": "TYPE_FIXED32", "type": "TYPE_INT32"},
    "PointCloud": {
        "timestamp": ".google.protobuf.Timestamp",
        "frame_id": "TYPE_STRING",
        "pose": "Pose",
        "point_stride": "TYPE_FIXED32",
        "fields": "PackedElementField",
        "data": "TYPE_BYTES",
    },
}
# Each topic's record arrays, or messages, or (log time in ns, either of those).
Topics = Mapping[str, Iterable[Any]]


def as_records(points: np.ndarray, dtype: np.dtype = XYZI) -> np.ndarray:
    records = np.zeros(len(points), dtype)
    records[list(XYZI.names or ())] = unstructured_to_structured(points, XYZI)
    return records


@cache
def typestore(ros: int) -> Any:
    store = get_typestore(Stores.ROS1_NOETIC if ros == 1 else Stores.ROS2_HUMBLE)
    for name in [name for name in _MORE_TYPES if name not in store.types]:
        store.register(get_types_from_msg(_MORE_TYPES[name], name))
    return store


def header_message(ros: int, stamp_ns: int, frame_id: str) -> Any:
    types = typestore(ros).types
    stamp = types["builtin_interfaces/msg/Time"](*divmod(stamp_ns, 10**9))
    return types["std_msgs/msg/Header"](*[0] * (ros == 1), stamp, frame_id)


def livox_message(points: np.ndarray, ros: int, stamp_ns: int, frame_id: str = "livox") -> Any:
    """`points` is (N, 4): x, y, z and a reflectivity from 0 to 255."""
    types = typestore(ros).types
    point = types["livox_ros_driver2/msg/CustomPoint"]
    listed = [point(n, *xyz, int(r), 16, n % 4) for n, (*xyz, r) in enumerate(points.tolist())]
    header, reserved = header_message(ros, stamp_ns, frame_id), np.zeros(3, np.uint8)
    message = types["livox_ros_driver2/msg/CustomMsg"]
    return message(header, stamp_ns, len(listed), 0, reserved, listed)


def cloud_message(records: np.ndarray, ros: int, stamp_ns: int, frame_id: str = "lidar") -> Any:
    types = typestore(ros).types
    fields = [
        types["sensor_msgs/msg/PointField"](name, at, _DATATYPES.index(kind.str[1:]) + 1, 1)
        for name, (kind, at, *_) in (records.dtype.fields or {}).items()
    ]
    height, width = np.atleast_2d(records).shape
    return types[CLOUD](
        header=header_message(ros, stamp_ns, frame_id),
        height=height,
        width=width,
        fields=fields,
        is_bigendian=records.dtype["x"].byteorder == ">",
        point_step=records.itemsize,
        row_step=width * records.itemsize,
        data=records.reshape(-1).view(np.uint8),
        is_dense=False,
    )


def compressed_message(cloud: Any, ros: int, codec: str) -> Any:
    """Returns a PointCloud2 as point_cloud_transport sends it, in "zstd" or "zlib"."""
    data = {"zstd": zstandard, "zlib": zlib}[codec].compress(cloud.data.tobytes())
    same = {key: value for key, value in vars(cloud).items() if key not in ("data", "__msgtype__")}
    message = typestore(ros).types[_COMPRESSED]
    return message(**same, compressed_data=np.frombuffer(data, np.uint8), format=codec)


def _serialized(items: Iterable[Any], ros: int) -> Iterable[tuple[str, int, bytes]]:
    """Type, log time and bytes. Unless given, the times are a millisecond after the stamps."""
    serialize = typestore(ros).serialize_ros1 if ros == 1 else typestore(ros).serialize_cdr
    for index, item in enumerate(items):
        due = START_NS + index * PERIOD_NS + 10**6
        time, message = item if isinstance(item, tuple) else (due, item)
        if isinstance(message, np.ndarray):
            message = cloud_message(message, ros, time - 10**6)
        yield message.__msgtype__, time, bytes(serialize(message, message.__msgtype__))


def _typed(items: Iterable[Any], ros: int) -> tuple[str, Iterable[tuple[str, int, bytes]]]:
    """A topic's type, and its messages."""
    messages = iter(_serialized(items, ros))
    first = list(islice(messages, 1))
    return first[0][0] if first else CLOUD, chain(first, messages)


def _fill_bag(writer: Any, topics: Topics, ros: int) -> None:
    with writer:
        other = writer.add_connection("/speed", "std_msgs/msg/Int8", typestore=typestore(ros))
        writer.write(other, START_NS, b"\x07" if ros == 1 else b"\0\1\0\0\x07")
        connection = cache(partial(writer.add_connection, typestore=typestore(ros)))
        for topic, items in topics.items():
            first_kind, messages = _typed(items, ros)
            connection(topic, first_kind)
            for kind, time, data in messages:
                writer.write(connection(topic, kind), time, data)


def write_ros1(path: Path, topics: Topics, compression: str | None = None) -> None:
    writer = rosbag1.Writer(path)
    if compression:
        writer.set_compression(writer.CompressionFormat[compression])
    _fill_bag(writer, topics, 1)


def write_ros2(path: Path, topics: Topics, storage: str = "SQLITE3", mode: str = "") -> None:
    writer = rosbag2.Writer(path, version=9, storage_plugin=rosbag2.StoragePlugin[storage])
    if mode:
        writer.set_compression(rosbag2.CompressionMode[mode], rosbag2.CompressionFormat.ZSTD)
    _fill_bag(writer, topics, 2)


def write_mcap(
    path: Path, topics: Topics, ros: int = 2, compression: str = "NONE", **options: Any
) -> None:
    with path.open("wb") as file:
        kind = mcap.writer.CompressionType[compression]
        writer = mcap.writer.Writer(file, compression=kind, **options)
        writer.start()
        for topic, items in topics.items():
            kind, messages = _typed(items, ros)
            name = kind.replace("/msg/", "/") if ros == 1 else kind
            schema = writer.register_schema(name, f"ros{ros}msg", b"")
            channel = writer.register_channel(topic, "ros1" if ros == 1 else "cdr", schema)
            for _, time, data in messages:
                writer.add_message(channel, time, data, time)
        writer.finish()


def write_foxglove(path: Path, clouds: Iterable[np.ndarray], height: float = 0) -> None:
    """Writes record arrays as foxglove.PointCloud, whose pose is `height` above its frame."""
    schema = descriptor_pb2.FileDescriptorSet()
    timestamp_pb2.DESCRIPTOR.CopyToProto(schema.file.add())
    proto = schema.file.add(name="foxglove.proto", package="foxglove", syntax="proto3")
    proto.dependency.append(timestamp_pb2.DESCRIPTOR.name)
    for name, fields in _FOXGLOVE_TYPES.items():
        message = proto.message_type.add(name=name)
        for number, (field, kind) in enumerate(fields.items(), 1):
            label = "LABEL_REPEATED" if field == "fields" else "LABEL_OPTIONAL"
            typed = {"type": kind} if kind.startswith("TYPE_") else {"type_name": kind}
            message.field.add(name=field, number=number, label=label, **typed)
    cloud_type = message_factory.GetMessages(schema.file)["foxglove.PointCloud"]
    with path.open("wb") as file:
        writer = mcap.writer.Writer(file)
        writer.start()
        key = writer.register_schema("foxglove.PointCloud", "protobuf", schema.SerializeToString())
        channel = writer.register_channel("/points", "protobuf", key)
        for index, records in enumerate(clouds):
            cloud = cloud_type(frame_id="lidar", point_stride=records.itemsize)
            cloud.data, cloud.pose.position.z = records.tobytes(), height
            for name, (kind, at, *_) in (records.dtype.fields or {}).items():
                cloud.fields.add(name=name, offset=at, type=_FOXGLOVE_CODES.index(kind.str[1:]) + 1)
            cloud.timestamp.FromNanoseconds(time := START_NS + index * PERIOD_NS)
            writer.add_message(channel, time, cloud.SerializeToString(), time)
        writer.finish()


def write_pcd(path: Path, points: np.ndarray, encoding: str) -> None:
    pypcd4.PointCloud.from_xyzi_points(points).save(path, pypcd4.Encoding(encoding))


def write_ply(path: Path, points: np.ndarray, encoding: str) -> None:
    properties = "".join(f"property float {name}\n" for name in XYZI.names or ())
    header = f"ply\nformat {encoding} 1.0\nelement vertex {len(points)}\n{properties}end_header\n"
    with path.open("wb") as file:
        file.write(header.encode())
        if encoding == "ascii":
            np.savetxt(file, points, "%.9g")
        else:
            file.write(points.astype(">f4" if "big" in encoding else "<f4").tobytes())


def write_las(path: Path, points: np.ndarray) -> None:
    """Millimetre steps, and intensity from 0 to 1 stretched to 16 bits as LAS asks."""
    las = laspy.create(point_format=6)
    las.header.scales = np.full(3, 0.001)
    las.x, las.y, las.z = points[:, :3].astype(np.float64).T
    las.intensity = np.round(points[:, 3] * 65535).astype(np.uint16)
    las.write(path)


def _one_message(write: Callable, dtype: np.dtype = XYZI, **options: Any) -> Callable:
    return lambda path, points: write(path, {"/points": [as_records(points, dtype)]}, **options)


# By file name. Each takes a path and (N, 4) float32 points: x, y, z, intensity.
WRITERS: dict[str, Callable[[Path, np.ndarray], None]] = {
    "float32.bin": lambda path, points: points.tofile(path),
    "float64.bin": lambda path, points: points.astype(np.float64).tofile(path),
    "plain.npy": np.save,
    "records.npy": lambda path, points: np.save(path, as_records(points)),
    "binary.pcd": partial(write_pcd, encoding="binary"),
    "binary.ply": partial(write_ply, encoding="binary_little_endian"),
    "big_endian.ply": partial(write_ply, encoding="binary_big_endian"),
    "points.las": write_las,
    "ros1.bag": _one_message(write_ros1),
    "ros1_ouster.bag": _one_message(write_ros1, OUSTER),
    "ros2_sqlite": _one_message(write_ros2),
    "ros2_sqlite_ouster": _one_message(write_ros2, OUSTER),
    "ros2_mcap": _one_message(write_ros2, storage="MCAP"),
    "ros1.mcap": _one_message(write_mcap, ros=1),
    "ros2_ouster.mcap": _one_message(write_mcap, OUSTER),
    "compressed.pcd": partial(write_pcd, encoding="binary_compressed"),
    "points.laz": write_las,
    "ros1_lz4.bag": _one_message(write_ros1, compression="LZ4"),
    "ros1_bz2.bag": _one_message(write_ros1, compression="BZ2"),
    "ros2_sqlite_zstd": _one_message(write_ros2, mode="MESSAGE"),
    "zstd.mcap": _one_message(write_mcap, compression="ZSTD"),
    "lz4.mcap": _one_message(write_mcap, compression="LZ4"),
    "ascii.pcd": partial(write_pcd, encoding="ascii"),
    "ascii.ply": partial(write_ply, encoding="ascii"),
    "points.txt": lambda path, points: np.savetxt(path, points, "%.9g"),
    "points.csv": lambda path, points: np.savetxt(
        path, points, "%.9g", ",", header="x,y,z,intensity", comments=""
    ),
}


def velodyne_packets(
    count: int, metres: float, sender: int = 201, model: int = 0x22, period_us: int = 1327
) -> list[tuple[float, bytes]]:
    """Times and Ethernet frames of a sensor at 600 rpm with every return at one distance."""
    block = np.dtype([("flag", "<u2"), ("azimuth", "<u2"), ("returns", "<u2,u1", 32)])
    packets = []
    for index in range(count):
        blocks = np.zeros(12, block)
        blocks["flag"] = 0xEEFF
        blocks["azimuth"] = (index + np.arange(12) / 12) * period_us * 0.36 % 36000
        blocks["returns"] = (round(metres / 0.002), 100)
        payload = (
            blocks.tobytes() + (index * period_us).to_bytes(4, "little") + bytes([0x37, model])
        )
        udp = dpkt.udp.UDP(sport=2368, dport=2368, ulen=len(payload) + 8, data=payload)
        ip = dpkt.ip.IP(src=bytes([192, 168, 1, sender]), p=17, data=udp)
        packets.append(
            (START_NS / 1e9 + index * period_us / 1e6, bytes(dpkt.ethernet.Ethernet(data=ip)))
        )
    return packets


def write_capture(path: Path, packets: Iterable[tuple[float, bytes]]) -> None:
    with path.open("wb") as file:
        writer = (dpkt.pcapng if path.suffix == ".pcapng" else dpkt.pcap).Writer(file, 65535)
        for time, packet in sorted(packets):
            writer.writepkt(packet, time)
