from functools import partial

import numpy as np
import pytest

from pointdet.recordings import open_recording
from tests.recordings.samples import street
from tools.point_writers import (
    PERIOD_NS,
    START_NS,
    as_records,
    header_message,
    typestore,
    velodyne_packets,
    write_capture,
    write_mcap,
    write_ros1,
    write_ros2,
)

CLOUD = as_records(street(2000))


def clouds(*numbers):
    return {"/points": [(START_NS + number * PERIOD_NS, CLOUD) for number in numbers]}


def parts(paths):
    return [(part.name, list(part.frames)) for part in open_recording(paths).recordings]


def transform(ros, child):
    types = typestore(ros).types
    shift = types["geometry_msgs/msg/Vector3"](1.0, 2.0, 3.0)
    pose = types["geometry_msgs/msg/Transform"](
        shift, types["geometry_msgs/msg/Quaternion"](*np.eye(4)[3])
    )
    stamped = types["geometry_msgs/msg/TransformStamped"]
    return types["tf2_msgs/msg/TFMessage"]([stamped(header_message(ros, 0, "base"), child, pose)])


def test_each_folder_bag_and_capture_is_a_part(tmp_path):
    for name in ("a/velodyne/0.bin", "a/velodyne/1.bin", "b/velodyne/0.bin"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert parts(f"{tmp_path}/*/velodyne") == [("a/velodyne", [0, 1]), ("b/velodyne", [2])]
    write_ros2(tmp_path / "two", clouds(0, 1))
    for name in ("c_1.pcap", "c_2.pcap"):
        write_capture(tmp_path / name, velodyne_packets(3, 10))
    given = [tmp_path / name for name in ("two", "c_1.pcap", "c_2.pcap", "b/velodyne")]
    assert parts(given) == [("two", [0, 1]), ("c_1", [2]), ("c_2", [3]), ("velodyne", [4])]
    recording = open_recording(given)
    assert [recording.recording_of(index).name for index in (0, 1, 2)] == ["two", "two", "c_1"]


def test_numbered_bags_are_splits_only_if_their_times_follow_on(tmp_path):
    write_ros1(tmp_path / "2024-05-01-10-00-00_0.bag", clouds(0, 1))
    write_ros1(tmp_path / "2024-05-01-10-00-01_1.bag", clouds(2))
    write_ros1(tmp_path / "drive_1.bag", clouds(3))
    write_ros1(tmp_path / "drive_2.bag", clouds(9000))
    expected = [("2024-05-01-10-00-00_0", [0, 1, 2]), ("drive_1", [3]), ("drive_2", [4])]
    assert parts(tmp_path) == expected


@pytest.mark.parametrize(
    ("name", "ros", "write"),
    [
        ("a.bag", 1, write_ros1),
        ("a.bag", 1, partial(write_ros1, compression="LZ4")),
        ("a", 2, partial(write_ros2, mode="MESSAGE")),
        ("a.mcap", 1, partial(write_mcap, ros=1, compression="ZSTD")),
        ("a.mcap", 2, partial(write_mcap, use_chunking=False)),
    ],
)
def test_a_bags_other_messages_are_read_by_type(name, ros, write, tmp_path):
    moving = [(START_NS + 1, transform(ros, "first")), (START_NS + 3, transform(ros, "third"))]
    fixed = [(START_NS + 2, transform(ros, "second"))]
    write(tmp_path / name, {**clouds(0), "/tf": moving, "/tf_static": fixed})
    recording = open_recording(tmp_path / name)
    [part] = recording.recordings
    assert recording[0].tf_frame == "lidar"
    assert [
        (topic, time - START_NS, content.transforms[0].child_frame_id)
        for topic, time, content in part.messages("tf2_msgs/TFMessage")
    ] == [("/tf", 1, "first"), ("/tf_static", 2, "second"), ("/tf", 3, "third")]
    [only] = part.messages("tf2_msgs/msg/TFMessage", "tf_static")
    assert only.content.transforms[0].transform.translation.z == 3
    assert not list(part.messages("nav_msgs/msg/Odometry"))


def test_messages_in_many_compressed_chunks_come_in_the_order_logged(tmp_path):
    def logged(numbers):
        return [(START_NS + number, transform(2, str(number))) for number in numbers]

    topics = {**clouds(0), "/a": logged(range(0, 600, 2)), "/b": logged(range(1, 200, 2))}
    write_mcap(tmp_path / "a.mcap", topics, compression="ZSTD", chunk_size=500)
    [part] = open_recording(tmp_path / "a.mcap").recordings
    found = [int(m.content.transforms[0].child_frame_id) for m in part.messages("tf/tfMessage")]
    assert found == [*range(200), *range(200, 600, 2)]
