"""`pointdet ros` against real ROS 2, each in a process of its own."""

import os
import time
from dataclasses import replace

import numpy as np
import pytest

from pointdet.conversion import ros_messages as ros
from pointdet.recordings.formats.point_cloud2 import TYPE as CLOUD
from pointdet.recordings.formats.point_cloud2 import nanoseconds
from pointdet.results import read_results
from pointdet.scenes import street_drive
from pointdet.sensor.frame_tree import ODOMETRY, TRANSFORMS
from tests.live.conftest import PATIENCE, eventually
from tests.recordings.samples import marked
from tests.sensor.test_bags import odometry, tf
from tests.sensor.test_lidars import AHEAD, BEHIND, STATIC, TOPICS, split_bag
from tests.support.engines import run
from tools.point_writers import START_NS, as_records, cloud_message, write_mcap

DETECTIONS, MARKERS = "/pointdet/detections", "/pointdet/markers"
SENSOR = "sensor: {units: m, intensity: {full_scale: 255}, mount: {translation: [0, 0, 0]}}"


def listeners(network, namespace=""):
    rclpy, dds = network.peer("rclpy"), network.peer("dds")
    rclpy.subscribe(namespace + MARKERS, ros.MARKER_ARRAY)
    rclpy.subscribe("/diagnostics", "diagnostic_msgs/msg/DiagnosticArray")
    dds.subscribe(namespace + DETECTIONS, ros.DETECTION_ARRAY)
    return rclpy, dds


def diagnosed(rclpy, words):
    array = rclpy.next("/diagnostics", lambda array: words in array.status[0].message)
    return array, {pair.key: pair.value for pair in array.status[0].values}


def cloud(points, seconds, frame="lidar"):
    return cloud_message(as_records(points), 2, START_NS + round(seconds * 1e9) + 122, frame)


def box_of(pose, size):
    at, turn = pose.position, pose.orientation
    return [at.x, at.y, at.z, size.x, size.y, size.z, 2 * np.arctan2(turn.z, turn.w)]


def centers(detections):
    rows = [box_of(one.bbox.center, one.bbox.size)[:3] for one in detections.detections]
    return sorted(np.round(rows, 2).tolist())


def test_a_played_bag_gives_the_boxes_that_detect_does(network, tmp_path):
    drive = [points[::2] * np.float32([1, 1, 1, 255]) for points, _ in street_drive(4)]
    clouds = [cloud(points, index / 10) for index, points in enumerate(drive)]
    poses = [odometry(2, "odom", "lidar", (7 * t, 0, 0), 0, t) for t in np.arange(-2, 9) / 20]
    logged = [(nanoseconds(message.header.stamp), message) for message in clouds]
    write_mcap(tmp_path / "drive.mcap", {"/lidar/points": logged, "/odom": poses})
    (tmp_path / "roof.yaml").write_text(SENSOR)
    shared = "--backend", "cpu", "--sensor", tmp_path / "roof.yaml"
    assert run("detect", tmp_path / "drive.mcap", *shared, "--out", tmp_path / "bag.jsonl")[0] == 0
    expected = read_results(tmp_path / "bag.jsonl")

    node = network.node(*shared, "--out", "live.jsonl")
    rclpy, dds = listeners(network)
    diagnosed(rclpy, "Waiting for a PointCloud2 topic")
    rclpy.advertise("/lidar/points", CLOUD)
    rclpy.advertise("/odom", ODOMETRY)
    for _, message in poses:
        rclpy.publish("/odom", message)
        time.sleep(0.05)
    for message, result in zip(clouds, expected, strict=True):
        rclpy.publish("/lidar/points", message)
        (clear, *drawn), found = rclpy.next(MARKERS).markers, dds.next(DETECTIONS)
        cubes = [marker for marker in drawn if marker.ns == "boxes"]
        assert clear.action == ros.message_types().Marker.DELETEALL and len(cubes) >= 7
        for header in (found.header, *(marker.header for marker in drawn)):
            assert (nanoseconds(header.stamp), header.frame_id) == (result.stamp_ns, "lidar")
        in_markers = [box_of(cube.pose, cube.scale) for cube in cubes]
        detected = [box_of(one.bbox.center, one.bbox.size) for one in found.detections]
        for boxes in (in_markers, detected):
            np.testing.assert_array_equal(np.float32(boxes), result.boxes.array)
        guesses = [one.results[0].hypothesis for one in found.detections]
        assert [guess.class_id for guess in guesses] == result.boxes.labels.tolist()
        np.testing.assert_array_equal(np.float32([g.score for g in guesses]), result.boxes.scores)
    ours, theirs = rclpy.ask("type_hashes", MARKERS)
    assert ours == theirs

    network.interrupt(node)
    assert len(rclpy.next(MARKERS).markers) == 1  # which clears the others
    assert "4 frames, 0 skipped, 0 failed" in network.log
    for live, result in zip(read_results(tmp_path / "live.jsonl"), expected, strict=True):
        np.testing.assert_array_equal(live.boxes.array, result.boxes.array)
        np.testing.assert_allclose(live.pose, result.pose, atol=1e-6)


def test_it_outlives_damage_restarts_late_transforms_and_a_looping_bag(network, tmp_path):
    arguments = "--topic", "/points", "--frame", "base_link", "--out", "live.jsonl"
    node = network.node(*arguments, "--no-all-round", "--track", "--static", marker_model="KITTI")
    rclpy, dds = listeners(network)
    points, ids = marked(AHEAD)[-1::-4], []

    def answer(seconds):
        rclpy.publish("/points", cloud(points, seconds))
        found = dds.next(DETECTIONS)
        assert nanoseconds(found.header.stamp) == START_NS + round(seconds * 1e9) + 122
        ids.extend(int(one.id) for one in found.detections)
        return found.header.frame_id, centers(found)

    diagnosed(rclpy, "Waiting for a publisher of PointCloud2 on /points")
    rclpy.advertise("/points", CLOUD)
    diagnosed(rclpy, "silent")
    for seconds, x in (5.0, 1), (5.5, 2):  # A calibration comes late, and is then corrected.
        if x == 1:
            dds.advertise("/tf_static", TRANSFORMS)
        dds.publish("/tf_static", tf(2, "base_link", "lidar", (x, 0, 1.73))[1])
        dds.ask("flush", "/tf_static")
        for step in range(4):
            assert answer(seconds + step / 10) == ("base_link", [[12 + x, 2, 0.73]])
    right = "base_link", [[14, 2, 0.73]]

    whole, past_the_end = cloud(points, 5.9), ros.message_types().Time(2**31 - 1, 2**32 - 1)
    rclpy.ask("publish", "/points", ros.serialize(whole)[:1000].hex(), True)
    assert answer(6) == right
    for damaged, words in (
        (replace(whole, data=whole.data[:100]), "truncated"),
        (replace(whole, fields=whole.fields[1:]), "needs fields x, y and z"),
        (replace(whole, point_step=3), "damaged"),
        (replace(whole, header=replace(whole.header, stamp=past_the_end)), "its stamp"),
    ):
        rclpy.publish("/points", damaged)
        assert diagnosed(rclpy, words)[0].status[0].level > 0
    assert answer(6.1) == right

    rclpy.ask("close", "/points")
    diagnosed(rclpy, "Waiting for a publisher")
    rclpy.advertise("/points", CLOUD, reliable=False)
    assert answer(0) == right and answer(0.1) == right
    assert len(set(ids[:4])) == 1 and max(ids[:-2]) < ids[-2] == ids[-1]
    network.interrupt(node)
    results = read_results(tmp_path / "live.jsonl")
    assert [bool(result.error) for result in results] == [False] * 9 + [True] * 4 + [False] * 3
    assert [result.recording for result in results[-3:]] == ["live_0", "live_1", "live_1"]


def test_a_slow_detector_takes_the_newest_cloud_and_counts_the_rest(network):
    network.variables["ROS_LOCALHOST_ONLY"] = "1"
    node = network.node("--topic", "/points", marker_model="KITTI", seconds=1)
    rclpy, dds = listeners(network)
    rclpy.advertise("/points", CLOUD)
    for index in range(40):
        rclpy.publish("/points", cloud(np.float32([[10 + index, 0, 0, 1]]), index / 10))
        time.sleep(0.01)
    answers = [centers(dds.next(DETECTIONS))]
    while answers[-1] != [[49, 0, 0]]:
        answers.append(centers(dds.next(DETECTIONS)))
    _, values = diagnosed(rclpy, f"{len(answers)} frames")
    assert len(answers) < 10 and int(values["skipped"]) == 40 - len(answers)
    network.interrupt(node)


def test_a_namespace_a_domain_and_simulated_time_with_two_lidars(network, tmp_path):
    from mcap.reader import make_reader

    network.variables |= {"ROS_DOMAIN_ID": "17", "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"}
    network.variables["ROS_DISTRO"] = os.environ.get("POINTDET_ROS_DISTRO", "kilted")
    ros_args = "--ros-args", "-r", "__ns:=/r1", "-r", "/tf_static:=tf_static"
    arguments = "--topic", "roof", "--topic", "rear", *ros_args, "-p", "use_sim_time:=true"
    node = network.node(*arguments, marker_model="KITTI")
    rclpy, dds = listeners(network, "/r1")
    rclpy.advertise("/clock", "rosgraph_msgs/msg/Clock")
    rclpy.publish("/clock", ros.message_types().Clock(ros.message_types().Time(42, 0)))
    rclpy.next("/diagnostics", lambda array: array.header.stamp.sec == 42)
    eventually(lambda: ["pointdet", "/r1"] in rclpy.ask("nodes"))

    dds.advertise("/r1/tf_static", TRANSFORMS)
    for _, message in STATIC:
        dds.publish("/r1/tf_static", message)
    dds.ask("flush", "/r1/tf_static")
    with split_bag(tmp_path / "a.mcap", marked(AHEAD, BEHIND), frames=9).open("rb") as file:
        sweeps = [(c.topic, m.data.hex()) for _, c, m in make_reader(file).iter_messages(TOPICS)]
    for topic in TOPICS:
        rclpy.advertise(f"/r1{topic}", CLOUD)
    for pair in zip(sweeps[::2], sweeps[1::2], strict=True):
        for topic, data in reversed(pair):
            rclpy.ask("publish", f"/r1{topic}", data)
        time.sleep(0.1)
    found = dds.next(f"/r1{DETECTIONS}", lambda found: len(found.detections) == 2)
    assert found.header.frame_id == "base_link"
    assert centers(found) == [[-14, -3, 0.73], [13, 2, 0.73]]
    network.interrupt(node)


@pytest.mark.parametrize("variables", [{}, {"ROS_DOMAIN_ID": "3"}], ids=["same", "other domain"])
def test_two_topics_are_named_for_the_user_to_pick_from(variables, network):
    rclpy = network.peer("rclpy")
    for topic in ("/left", "/right"):
        rclpy.ask("advertise", topic, CLOUD)
    network.variables |= variables
    node = network.node(marker_model="KITTI")
    if variables:
        eventually(lambda: "Waiting for a PointCloud2 topic under / in ROS domain 3" in network.log)
        network.interrupt(node)
    else:
        assert node.wait(PATIENCE) == 1 and "/left, /right. Pick one with --topic" in network.log
