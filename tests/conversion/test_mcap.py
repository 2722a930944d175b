import subprocess
import sys
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
from mcap.reader import make_reader
from mcap.writer import Writer
from rosbags.highlevel import AnyReader
from scipy.spatial.transform import Rotation

from pointdet.boxes import Boxes
from pointdet.conversion import export_results
from pointdet.conversion import ros_messages as ros
from pointdet.errors import InputError
from tests.evaluation.samples import box, run
from tests.recordings.samples import street
from tests.runs.fakes import detect, fake_job
from tools.point_writers import as_records, cloud_message, typestore


def read(path):
    """Each topic's messages, decoded by the definitions in the file alone."""
    topics = defaultdict(list)
    with AnyReader([path]) as bag:
        for connection, _, data in bag.messages():
            topics[connection.topic].append(bag.deserialize(data, connection.msgtype))
    return topics


def xyz(vector):
    return [vector.x, vector.y, vector.z]


def row(pose, size):
    turn = Rotation.from_quat([*xyz(pose.orientation), pose.orientation.w]).as_rotvec()
    assert not turn[:2].any()
    return pytest.approx([*xyz(pose.position), *xyz(size), turn[2]], abs=1e-9)


def test_ros_readers_get_the_boxes_with_the_recordings_stamps_frame_and_clouds(tracked, tmp_path):
    pose = [[0, -1, 0, 456789.125], [1, 0, 0, 2], [0, 0, 1, 3], [0, 0, 0, 1]]
    tracked.save([{**tracked.lines[0], "pose": pose}, *tracked.lines[1:]])
    run("convert", tracked.results, "--out", tmp_path / "out.mcap", "--clouds", tracked.bag)
    topics = read(tmp_path / "out.mcap")
    with tracked.bag.open("rb") as file:
        messages = make_reader(file).iter_messages()
        recorded = [typestore(2).deserialize_cdr(m.data, kind.name) for kind, _, m in messages]
    arrays = topics["/pointdet/detections"]
    assert [
        [row(d.bbox.center, d.bbox.size) for d in a.detections] for a in arrays
    ] == tracked.arrays()
    told = [
        (d.id, h.class_id, h.score) for d in arrays[0].detections for h in [d.results[0].hypothesis]
    ]
    assert told == [("0", "Car", 0.91), ("", "traffic cone", 0.4)]
    for markers, expected in zip(topics["/pointdet/markers"], tracked.arrays(), strict=True):
        clear, *drawn = markers.markers
        assert [m.action for m in markers.markers] == [clear.DELETEALL] + [clear.ADD] * len(drawn)
        assert [row(m.pose, m.scale) for m in drawn if m.type == m.CUBE] == expected
        assert len({(m.ns, m.id) for m in drawn}) == len(drawn) == 3 * len(expected)
    assert drawn[-1].text == "Car #0 0.50"
    for found, cloud, own, points in zip(
        arrays, topics["/pointdet/points"], recorded, tracked.clouds, strict=True
    ):
        for header in found.header, cloud.header:
            assert (header.frame_id, vars(header.stamp)) == (
                own.header.frame_id,
                vars(own.header.stamp),
            )
        np.testing.assert_array_equal(cloud.data.view("<f4").reshape(cloud.width, 4), points)
    [placed] = topics["/tf"][0].transforms
    assert (placed.header.frame_id, placed.child_frame_id) == ("map", own.header.frame_id)
    assert xyz(placed.transform.translation) == [456789.125, 2, 3]
    assert placed.transform.rotation.z == pytest.approx(0.5**0.5)


@pytest.mark.parametrize("with_clouds", [False, True])
def test_stamps_and_log_times_are_exactly_the_recordings(tmp_path, with_clouds):
    stamps = [1700000000_123456789 + n * 100_000_007 for n in range(3)]
    times = [(stamp, stamp + 250_000_001) for stamp in stamps]
    kind = "sensor_msgs/msg/PointCloud2"
    with (bag := tmp_path / "drive.mcap").open("wb") as file:
        writer = Writer(file)
        writer.start()
        channel = writer.register_channel("/a", "cdr", writer.register_schema(kind, "ros2msg", b""))
        for stamp, logged in times:
            data = typestore(2).serialize_cdr(cloud_message(as_records(street()), 2, stamp), kind)
            writer.add_message(channel, logged, bytes(data), logged)
        writer.finish()
    detect(fake_job(bag), results := tmp_path / "r.jsonl")
    if with_clouds:  # which also serve results that do not have the exact times
        results.write_text(results.read_text().replace('_ns"', '"'))
    export_results(results, tmp_path / "out.mcap", clouds=bag if with_clouds else None)
    with AnyReader([tmp_path / "out.mcap"]) as reader:
        found = [
            (reader.deserialize(data, topic.msgtype).header.stamp, logged)
            for topic, logged, data in reader.messages()
            if topic.topic == "/pointdet/detections"
        ]
    assert [(stamp.sec * 10**9 + stamp.nanosec, logged) for stamp, logged in found] == times


def test_frames_play_in_order_whatever_their_stamps(tracked, tmp_path):
    stamps = [None, None, 1700000000.123456, 5.0]
    lines = [
        {"frame": str(i), "boxes": [box("Car", i)], "timestamp": t} for i, t in enumerate(stamps)
    ]
    for _ in range(2):
        export_results(tracked.save(lines), tmp_path / "out.mcap", overwrite=True)
    with (tmp_path / "out.mcap").open("rb") as file:
        reader = make_reader(file, validate_crcs=True)
        assert reader.get_header().profile == "ros2"
        kinds = {schema.name for schema in reader.get_summary().schemas.values()}
        logged = [m.log_time for _, _, m in reader.iter_messages("/pointdet/detections")]
    assert kinds == {"vision_msgs/msg/Detection3DArray", "visualization_msgs/msg/MarkerArray"}
    assert logged == [0, 10**8, 1700000000_123456000, 1700000000_223456000]
    last = read(tmp_path / "out.mcap")["/pointdet/detections"][-1].header
    assert (last.stamp.sec, last.frame_id) == (5, "sensor")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"frame": "other_000000"}, "has no frame 'other_000000'"),
        ({"timestamp": 5.0}, "5.0 s in the results"),
        ({"coordinate_frame": "map"}, "coordinate frame 'map'"),
    ],
)
def test_clouds_that_are_not_the_boxes_own_are_refused(tracked, tmp_path, change, message):
    tracked.save([tracked.lines[0] | change])
    with pytest.raises(InputError, match=message):
        export_results(tracked.results, tmp_path / "out.mcap", clouds=tracked.bag)
    assert not (tmp_path / "out.mcap").exists()


@pytest.mark.parametrize("length", range(8))
@pytest.mark.parametrize("build", [ros.detection_array, ros.marker_array])
def test_boxes_are_packed_as_rosbags_would_whatever_their_names(build, length):
    labels = ["é" + "x" * extra for extra in range(8)]
    boxes = Boxes.from_array(np.arange(56).reshape(8, 7), labels)
    message = build(replace(boxes, track_ids=10 ** np.arange(8) - 2), 5, "f" * length)
    data = ros.serialize(message)
    again = ros.serialize(ros.typestore().deserialize_cdr(data, message.__msgtype__))
    assert data == again + bytes(-len(again) % 4)
    assert all(label.encode() in data for label in labels)


def test_the_messages_are_built_with_nothing_heavy():
    script = """
import sys
sys.modules.update(scipy=None, mcap=None, numba=None, onnxruntime=None, PIL=None)
from pointdet.boxes import Boxes
from pointdet.conversion import ros_messages as ros
boxes = Boxes.from_array([(1, 2, 3, 4, 2, 1, 0)], ["Car"])
data = ros.serialize(ros.detection_array(boxes, 1700000000_000000122, "lidar"))
found = ros.typestore().deserialize_cdr(data, ros.DETECTION_ARRAY)
assert (found.header.stamp.nanosec, found.detections[0].bbox.size.x) == (122, 4)
assert b"Car 1.00" in ros.serialize(ros.marker_array(boxes, 5, "lidar"))
"""
    subprocess.run([sys.executable, "-c", script], check=True)
