from functools import partial

import numpy as np
import pytest
from mcap.writer import IndexType

from pointdet.errors import ConfigError, InputError
from pointdet.recordings import open_recording
from tests.recordings.samples import XYZI, failure, only_frame, street
from tools.point_writers import (
    OUSTER,
    START_NS,
    as_records,
    cloud_message,
    compressed_message,
    write_foxglove,
    write_mcap,
    write_ros1,
    write_ros2,
)

CLOUDS = [street(500 + index) for index in range(6)]
RECORDS = [as_records(cloud) for cloud in CLOUDS]
BAGS = {
    "a.bag": write_ros1,
    "lz4.BAG": partial(write_ros1, compression="LZ4"),
    "sqlite": write_ros2,
    "ros2": partial(write_ros2, storage="MCAP"),
    "a.mcap": partial(write_mcap, ros=1, compression="ZSTD", chunk_size=7000),
    "unchunked.mcap": partial(write_mcap, use_chunking=False),
    "unindexed.mcap": partial(write_mcap, compression="LZ4", index_types=IndexType.NONE),
    "no_schemas_in_summary.mcap": partial(write_mcap, repeat_schemas=False),
    "no_channels_in_summary.mcap": partial(write_mcap, repeat_channels=False),
}


@pytest.mark.parametrize("name", BAGS)
def test_frames_are_read_in_any_order_with_their_own_stamps(name, tmp_path):
    BAGS[name](tmp_path / name, {"/points": RECORDS, "/silent": []})
    recording = open_recording(tmp_path / name)
    assert (len(recording), recording.topics) == (6, ["/points"])
    for index in (4, 0, 5, 1, 1, 3, 2):
        frame = recording[index]
        assert frame.id.endswith(f"_00000{index}")
        assert frame.timestamp == pytest.approx(START_NS / 1e9 + index / 10, abs=1e-6, rel=0)
        np.testing.assert_array_equal(frame.points, CLOUDS[index])


@pytest.mark.parametrize("name", BAGS)
def test_several_lidars_are_listed_and_one_can_be_chosen(name, tmp_path):
    BAGS[name](path := tmp_path / name, {"/front": RECORDS[:2], "/rear": RECORDS[2:3]})
    with pytest.raises(ConfigError, match=r"/front \(2 frames\), /rear \(1 frames\).*--topic"):
        open_recording(path)
    np.testing.assert_array_equal(only_frame(path, topic="rear").points, CLOUDS[2])
    with pytest.raises(InputError, match=r"named /top.*/front"):
        open_recording(path, topic="/top")


def test_a_bag_without_a_lidar_lists_its_topics(tmp_path):
    write_ros1(tmp_path / "a.bag", {})
    with pytest.raises(InputError, match=r"no point cloud topic.*/speed \(std_msgs/msg/Int8"):
        open_recording(tmp_path / "a.bag")


def test_a_split_recording_is_joined_and_a_damaged_part_is_a_failed_frame(tmp_path):
    write_ros1(tmp_path / "a_2.bag", {"/points": RECORDS[:2]})
    (tmp_path / "a_3.bag").write_bytes(b"#ROSBAG V2.0\n")
    write_ros1(tmp_path / "a_10.bag", {"/points": RECORDS[2:3]})
    write_ros1(tmp_path / "a_11.bag", {})
    frames = list(open_recording(tmp_path))
    assert [len(frame.points) for frame in frames] == [*map(len, CLOUDS[:2]), 0, len(CLOUDS[2])]
    assert "a_3.bag" in frames[2].error


def test_an_interrupted_mcap_gives_its_whole_frames_then_a_failed_one(tmp_path):
    write_mcap(path := tmp_path / "a.mcap", {"/points": RECORDS}, chunk_size=1000)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    *whole, last = open_recording(path)
    assert [len(frame.points) for frame in whole] == [len(cloud) for cloud in CLOUDS[: len(whole)]]
    assert len(whole) >= 2
    assert "truncated" in last.error


def test_a_bag_whose_path_looks_like_a_url(tmp_path):
    write_ros2(tmp_path / "bag", {"/points": RECORDS[:1]})
    assert only_frame((tmp_path / "bag").rename(tmp_path / "what? #1%20")).fields == XYZI


def test_organised_big_endian_rows_with_padding_and_no_stamp(tmp_path):
    kinds = [("intensity", "u1"), ("x", ">f8"), ("y", ">f4"), ("z", ">f4")]
    points = np.arange(24, dtype=np.float32).reshape(6, 4)
    message = cloud_message(as_records(points, np.dtype(kinds)).reshape(2, 3), 2, 0)
    message.data = np.pad(message.data.reshape(2, -1), [(0, 0), (0, 5)]).ravel()
    message.row_step += 5
    write_mcap(tmp_path / "a.mcap", {"/points": [message]})
    frame = only_frame(tmp_path / "a.mcap")
    np.testing.assert_array_equal(frame.points, points)
    assert frame.timestamp == pytest.approx(START_NS / 1e9 + 0.001, abs=1e-6, rel=0)


def test_one_bad_message_fails_alone(tmp_path):
    short = cloud_message(RECORDS[1], 1, START_NS)
    short.width += 1
    write_ros1(tmp_path / "a.bag", {"/points": [RECORDS[0], short, RECORDS[2]]})
    first, second, third = open_recording(tmp_path / "a.bag")
    assert (first.error, third.error) == (None, None)
    assert "truncated" in second.error


@pytest.mark.parametrize("name", BAGS)
def test_clouds_whose_stamps_repeat_take_the_logged_times(name, tmp_path):
    ros = 1 if name.lower() in ("a.bag", "lz4.bag", "a.mcap") else 2
    logged = [START_NS + index * 10**8 for index in range(6)]
    stamps = [logged[2]] * 3 + [logged[5]] * 3
    messages = map(cloud_message, RECORDS, [ros] * 6, stamps)
    BAGS[name](tmp_path / name, {"/points": zip(logged, messages, strict=True)})
    frames = list(open_recording(tmp_path / name))
    assert [frame.timestamp for frame in frames] == [time / 10**9 for time in logged]
    assert [frame.stamp_ns for frame in frames] == stamps


@pytest.mark.parametrize(("height", "tf_frame"), [(0, "lidar"), (1.8, None)])
def test_foxgloves_point_clouds(height, tf_frame, tmp_path):
    records = [as_records(cloud, OUSTER) for cloud in CLOUDS[:2]]
    records[1]["ring"] = 40_000  # which Foxglove's code for a signed type would turn negative
    write_foxglove(tmp_path / "a.mcap", [*records, records[0][:0]], height)
    _, second, empty = open_recording(tmp_path / "a.mcap")
    np.testing.assert_array_equal(second.points[:, :4], CLOUDS[1])
    assert set(second.column("ring")) == {40_000}
    assert (second.stamp_ns, second.tf_frame) == (START_NS + 10**8, tf_frame)
    assert (len(empty.points), empty.error) == (0, None)


@pytest.mark.parametrize(("write", "ros"), [(write_ros1, 1), (write_ros2, 2)])
def test_compressed_clouds_are_read_in_zstd_and_other_codecs_are_named(write, ros, tmp_path):
    plain = cloud_message(RECORDS[0], ros, START_NS)
    copies = {f"/points/{c}": [compressed_message(plain, ros, c)] for c in ("zstd", "zlib")}
    write(bag := tmp_path / "a.bag" if ros == 1 else tmp_path / "a", {"/points": [plain], **copies})
    assert open_recording(bag).topics == ["/points"]
    np.testing.assert_array_equal(only_frame(bag, topic="/points/zstd").points, CLOUDS[0])
    assert "compressed as 'zlib', and only zstd" in failure(bag, topic="/points/zlib")
