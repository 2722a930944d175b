"""Mounts and poses from a bag's own transforms."""

import numpy as np
import pytest

from pointdet.errors import ConfigError, InputError
from pointdet.sensor import Mount
from tests.recordings.samples import (
    KITTI,
    NUSCENES,
    marked,
    playback,
    results,
    seen_from,
)
from tools.point_writers import (
    START_NS,
    as_records,
    header_message,
    typestore,
    write_mcap,
    write_ros1,
    write_ros2,
)

CAR = (12, 2, -1)
WRITERS = {"a.bag": (write_ros1, 1), "a": (write_ros2, 2), "a.mcap": (write_mcap, 2)}
POST = np.array([30.0, 5, 0, 1])


def make(ros, name, *values):
    return typestore(ros).types[name.replace("/", "/msg/")](*values)


def yawed(ros, degrees):
    half = np.radians(degrees) / 2
    return make(ros, "geometry_msgs/Quaternion", 0.0, 0.0, np.sin(half), np.cos(half))


def tf(ros, parent, child, shift, yaw=0, seconds=0):
    stamp = START_NS + round(seconds * 1e9)
    vector = make(ros, "geometry_msgs/Vector3", *map(float, shift))
    move = make(ros, "geometry_msgs/Transform", vector, yawed(ros, yaw))
    header = header_message(ros, stamp, parent)
    stamped = make(ros, "geometry_msgs/TransformStamped", header, child, move)
    return stamp, make(ros, "tf2_msgs/TFMessage", [stamped])


def odometry(ros, parent, child, shift, yaw, seconds):
    stamp = START_NS + round(seconds * 1e9)
    point = make(ros, "geometry_msgs/Point", *map(float, shift))
    pose = make(ros, "geometry_msgs/Pose", point, yawed(ros, yaw))
    still = make(ros, "geometry_msgs/Vector3", 0.0, 0.0, 0.0)
    twist = make(ros, "geometry_msgs/Twist", still, still)
    pose = make(ros, "geometry_msgs/PoseWithCovariance", pose, np.zeros(36))
    twist = make(ros, "geometry_msgs/TwistWithCovariance", twist, np.zeros(36))
    header = header_message(ros, stamp, parent)
    return stamp, make(ros, "nav_msgs/Odometry", header, child, pose, twist)


def driven(seconds):
    """Shift and yaw of a vehicle far from the map's origin, which turns through 180 degrees."""
    return (5e5 + 10 * seconds, 4e6 - seconds, 0), 170 + 50 * seconds


def lidar_pose(seconds):
    shift, yaw = driven(seconds)
    vehicle = Mount(rotation_deg=(0, 0, yaw)).transform()
    vehicle[:3, 3] = shift
    return vehicle @ Mount(translation=(1, 0, 1.8)).transform()


def drive(path, source, topic, until=0.6):
    """Five clouds of one post, and poses at other times and another rate."""
    post = lidar_pose(0) @ POST
    clouds = [[[*np.linalg.solve(lidar_pose(i / 10), post)[:3], 255]] for i in range(5)]
    poses = [source(2, "odom", "base_link", *driven(t), t) for t in np.arange(0.013, until, 0.03)]
    static = [tf(2, "base_link", "lidar", (1, 0, 1.8))]
    clouds = [as_records(np.float32(points)) for points in clouds]
    write_mcap(path, {"/tf_static": static, topic: poses, "/points": clouds})
    return path


@pytest.mark.parametrize("topic", ["/tf_static", "/tf"])
@pytest.mark.parametrize("name", WRITERS)
def test_a_chain_of_transforms_turns_a_backward_lidar(name, topic, tmp_path):
    write, ros = WRITERS[name]
    ahead = marked(CAR)[marked(CAR)[:, 0] > 0]
    points = seen_from(Mount(translation=(0, 0, 0.3), rotation_deg=(0, 0, 180)), ahead)
    chain = [
        tf(ros, "/base_link", "roof", (1, 0, 1.5), 90),
        tf(ros, "/roof", "rack", (0, 0, 0.5), 60),
        tf(ros, "rack", "lidar", (0, 0, 0.03), 30),
        tf(ros, "base_link", "camera", (2, 0, 1), 45),
    ]
    write(tmp_path / name, {topic: chain, "/points": [as_records(points)]})
    [cloud] = playback(tmp_path / name, KITTI).clouds(0)
    np.testing.assert_allclose(cloud, ahead, atol=1e-4)
    [own], [vehicle] = results(tmp_path / name), results(tmp_path / name, frame="base_link")
    assert (own.coordinate_frame, vehicle.coordinate_frame) == ("lidar", "base_link")
    np.testing.assert_allclose(own.boxes.centers, [[-12, -2, -1.3]], atol=1e-4)
    np.testing.assert_allclose(vehicle.boxes.centers, [[13, 2, 0.73]], atol=1e-4)
    assert own.pose is None
    with pytest.raises(InputError, match="--frame map needs"):
        results(tmp_path / name, frame="map")


@pytest.mark.parametrize(("info", "yaw"), [(KITTI, 0.5), (NUSCENES, -90)])
def test_a_mount_that_already_suits_the_model_moves_no_point(info, yaw, tmp_path):
    static = [tf(2, "base_link", "lidar", (0.9, 0, 1.8), yaw)]
    write_mcap(tmp_path / "a.mcap", {"/tf_static": static, "/points": [as_records(marked())]})
    assert playback(tmp_path / "a.mcap", info).setups[0].to_model is None


@pytest.mark.parametrize(("source", "topic"), [(tf, "/tf"), (odometry, "/odom")])
def test_a_bags_poses_stack_sweeps_and_place_boxes_in_the_world(source, topic, tmp_path):
    bag = drive(tmp_path / "a.mcap", source, topic)
    feed = playback(bag, NUSCENES)
    for feed in feed, playback(bag, NUSCENES, feed.setups):  # noqa: B020
        frame, [cloud] = feed.inputs[4], feed.clouds(4)
        np.testing.assert_allclose(cloud[:, :3], np.tile(frame.points[0, :3], (5, 1)), atol=1e-3)
        np.testing.assert_allclose(cloud[:, 4], np.arange(5) / 10, atol=1e-6)
    poses = [lidar_pose(index / 10) for index in range(5)]
    np.testing.assert_allclose([result.pose for result in results(bag)], poses, atol=1e-4, rtol=0)
    for frame in ("base_link", "map"):
        placed = [r.pose @ [*r.boxes.centers[0], 1] for r in results(bag, frame=frame)]
        np.testing.assert_allclose(placed, [poses[0] @ POST] * 5, atol=1e-3, rtol=0)
        back = [result.on_its_points() for result in results(bag, frame=frame)]
        np.testing.assert_allclose([result.pose for result in back], poses, atol=1e-4, rtol=0)
        np.testing.assert_allclose(back[0].boxes.centers, [POST[:3]], atol=1e-3)
    assert {result.coordinate_frame for result in results(bag, frame="map")} == {"odom"}


def test_a_frame_past_the_last_pose_fails_if_it_needs_one(tmp_path):
    bag = drive(tmp_path / "a.mcap", tf, "/tf", until=0.15)
    assert [r.pose is None and not r.error for r in results(bag)] == [False] * 4 + [True]
    for found in results(bag, NUSCENES), results(bag, frame="map"):
        assert ["no pose" in (result.error or "") for result in found] == [False] * 4 + [True]


def test_points_in_a_world_frame_are_refused(tmp_path):
    moving = [tf(2, "lidar", "base_link", (10 * t, 0, 0), 0, t) for t in (0, 0.1, 0.2)]
    write_mcap(tmp_path / "a.mcap", {"/tf": moving, "/points": [as_records(marked())] * 3})
    with pytest.raises(InputError, match="moves against base_link"):
        results(tmp_path / "a.mcap")


def test_a_vehicle_frame_of_another_name_can_be_stated(tmp_path):
    points = seen_from(Mount(rotation_deg=(0, 0, 90)), marked(CAR))
    static = [tf(2, "truck", "lidar", (0, 0, 1.73), 90)]
    write_mcap(bag := tmp_path / "a.mcap", {"/tf_static": static, "/points": [as_records(points)]})
    [result] = results(bag, sensor={"vehicle_frame": "truck"}, frame="base_link")
    np.testing.assert_allclose(result.boxes.centers, [[12, 2, 0.73]], atol=1e-4)
    with pytest.raises(ConfigError, match="They lead to: truck"):
        results(bag, sensor={"vehicle_frame": "lorry"})
    assert "`vehicle_frame`" in " ".join(playback(bag, frame="base_link").notes)


def test_no_vehicle_frame_is_asked_for_where_the_bag_only_places_the_lidar(tmp_path):
    moves = [tf(2, "map", "lidar", (t, 0, 0), 0, t) for t in (-1, 0, 1)]
    write_mcap(bag := tmp_path / "a.mcap", {"/tf": moves, "/points": [as_records(marked(CAR))]})
    assert "`vehicle_frame`" not in " ".join(playback(bag).notes)


def test_a_bag_without_poses_fails_alone_among_others(tmp_path):
    write_mcap(bare := tmp_path / "bare.mcap", {"/points": [as_records(marked(CAR)[::500])] * 2})
    found = results([bare, drive(tmp_path / "a.mcap", tf, "/tf")], NUSCENES)
    assert ["--poses" in (result.error or "") for result in found] == [True] * 2 + [False] * 5
