"""Transforms follow tf2's rules. Each cloud is one point: a post that is fixed in the world."""

import numpy as np
import pytest

from pointdet.recordings.container import Message
from pointdet.sensor import Mount
from pointdet.sensor.frame_tree import FrameTree
from pointdet.sensor.trajectory import Trajectory
from pointdet.tracking import track
from tests.recordings.samples import playback, results
from tests.sensor.streets import pose
from tests.sensor.test_bags import make, odometry, tf
from tools.point_writers import START_NS, as_records, cloud_message, write_mcap, write_ros1

POST = np.array([40.0, 5, 1, 1])
TIMES = np.arange(-0.05, 1.2, 0.02)
MOUNT = [tf(2, "base_link", "lidar", (0, 0, 1.8))]


def driven(seconds):
    return (10 * seconds, 0, 0), 10 * seconds  # the shift, and the yaw in degrees


def motion(source=tf, ros=2, times=TIMES):
    return [source(ros, "odom", "base_link", *driven(t), t) for t in times]


def posts(frames=10, ros=2, stamp=lambda logged: logged, still=False):
    for index in range(frames):
        shift, yaw = driven(0 if still else index / 10)
        lidar = pose(shift[0], 0, np.radians(yaw)) @ Mount(translation=(0, 0, 1.8)).transform()
        points = np.float32([[*np.linalg.solve(lidar, POST)[:3], 1]])
        logged = START_NS + index * 10**8
        yield logged, cloud_message(as_records(points), ros, stamp(logged))


def notes_with_the_post_in_place(bag, **options):
    found = playback(bag, auto_setup=False, **options)
    placed = [result.pose @ [*result.boxes.centers[0], 1] for _, result in found.results()]
    np.testing.assert_allclose(placed, [POST] * len(found), atol=1e-3)
    return " ".join(found.notes)


OTHER_ROBOT = [tf(2, "odom", "base_link", (-t, 9, 0), 90, t) for t in TIMES + 0.01]
OTHER_MOUNT = [tf(2, "base_link", "lidar", (2, 0, 1), 90)]
BAGS = {
    "two robots": (
        {"/r1/tf": motion(), "/r1/tf_static": MOUNT, "/r2/tf": OTHER_ROBOT},
        "/r2/tf are ignored",
    ),
    "its own namespace before /tf": (
        {"/r1/tf": motion(), "/r1/tf_static": MOUNT, "/tf": OTHER_ROBOT, "/tf_static": OTHER_MOUNT},
        "/tf, /tf_static are ignored",
    ),
    "empty frame names": (
        {
            "/tf": motion() + [tf(2, "", "base_link", (t, t, 0), 0, t) for t in TIMES],
            "/tf_static": [*MOUNT, tf(2, "", "", (5, 0, 0))],
        },
        "an empty frame name",
    ),
    "not finite": (
        {"/tf": [*motion(), tf(2, "odom", "base_link", [np.nan] * 3, 0, 0.3)], "/tf_static": MOUNT},
        "1 of the transforms on /tf",
    ),
    "odometry with no heading beside /tf": (
        {
            "/tf": motion(),
            "/tf_static": MOUNT,
            "/gps": [odometry(2, "map", "base_link", driven(t)[0], 0, t) for t in TIMES],
        },
        "",
    ),
    "a new parent": (
        {"/tf": motion(), "/tf_static": [tf(2, "odom", "lidar", (7, 0, 0), 30, -1), *MOUNT]},
        "",
    ),
}


@pytest.mark.parametrize("name", BAGS)
def test_only_the_transforms_that_tf2_would_use_count(name, tmp_path):
    topics, note = BAGS[name]
    write_mcap(bag := tmp_path / "a.mcap", topics | {"/r1/points": posts()})
    assert note in notes_with_the_post_in_place(bag)


def test_both_of_ros_1s_message_types_are_read_from_one_topic(tmp_path):
    def old(time, message):
        return time, make(1, "tf/tfMessage", message.transforms)

    moving = [old(*one) for one in motion(ros=1)]
    mixed = [tf(1, "base_link", "lidar", (0, 0, 1.8)), *moving]
    write_ros1(bag := tmp_path / "a.bag", {"/tf": mixed, "/points": posts(ros=1)})
    notes_with_the_post_in_place(bag)


def test_a_vehicle_that_passes_a_fixed_lidar_does_not_carry_it(tmp_path):
    pole = [tf(2, "map", "lidar", (0, 0, 1.8)), tf(2, "map", "odom", (0, 0, 0))]
    topics = {"/tf": motion(), "/tf_static": pole, "/points": posts(still=True)}
    write_mcap(bag := tmp_path / "a.mcap", topics)
    notes_with_the_post_in_place(bag)


def test_a_slow_correction_gives_every_frame_a_pose(tmp_path):
    slam = [tf(2, "map", "odom", (t * 1e-4, 0, 0), 0, t) for t in (0.5, 3.5, 6.5)]
    topics = {"/tf": [*motion(), *slam], "/tf_static": MOUNT, "/points": posts()}
    write_mcap(bag := tmp_path / "a.mcap", topics)
    notes_with_the_post_in_place(bag)
    assert {result.coordinate_frame for result in results(bag, frame="map")} == {"map"}


@pytest.mark.parametrize("frame", ["sensor", "base_link", "map"])
def test_tracking_and_stacking_use_the_frame_that_never_jumps(frame, tmp_path):
    slam = [tf(2, "map", "odom", (0, 0 if t < 0.45 else 20, 0), 0, t) for t in TIMES]
    topics = {"/tf": [*motion(), *slam], "/tf_static": MOUNT, "/points": posts()}
    write_mcap(bag := tmp_path / "a.mcap", topics)
    found = results(bag, frame=frame)
    centers = [[*result.boxes.centers[0], 1] for result in found]
    assert (found[-1].pose @ centers[-1])[1] == pytest.approx(25, abs=1e-3)
    smooth = [result.smooth_pose @ center for result, center in zip(found, centers, strict=True)]
    np.testing.assert_allclose(smooth, [POST] * 10, atol=1e-3)
    assert len(track(found).objects) == 1
    [stacked] = playback(bag, sweeps=10).clouds(9)
    np.testing.assert_allclose(stacked, stacked[[0] * 10], atol=1e-3)


@pytest.mark.parametrize(
    ("stamp", "note"),
    [
        (lambda logged: logged - START_NS + 10**11, "different clocks"),
        (lambda logged: logged + 37 * 10**9, "different clocks"),
        (lambda logged: START_NS, "stamps repeat"),
    ],
    ids=["since boot", "atomic time", "stopped"],
)
def test_clouds_on_another_clock_are_matched_by_their_logged_times(stamp, note, tmp_path):
    topics = {"/tf": motion(), "/tf_static": MOUNT, "/points": posts(stamp=stamp)}
    write_mcap(bag := tmp_path / "a.mcap", topics)
    assert note in notes_with_the_post_in_place(bag)


def test_poses_that_lead_nowhere_are_named(tmp_path):
    write_mcap(bag := tmp_path / "a.mcap", {"/odom": motion(odometry), "/points": posts()})
    assert "The poses on /odom are not used" in " ".join(playback(bag).notes)


def test_a_left_handed_sensors_results_are_tracked(tmp_path):
    clouds = [[[*(POST[:3] - (index, 0, 1.8)) * (1, -1, 1), 1]] for index in range(10)]
    straight = [tf(2, "odom", "base_link", (10 * t, 0, 0), 0, t) for t in TIMES]
    records = [as_records(np.float32(cloud)) for cloud in clouds]
    write_mcap(bag := tmp_path / "a.mcap", {"/tf": straight, "/tf_static": MOUNT, "/p": records})
    found = results(bag, sensor={"y_axis": "right"})
    assert np.linalg.det(found[0].pose) == pytest.approx(-1)
    [post] = track(found).objects
    assert post.boxes == 10 and not post.relative


def test_noise_is_not_multiplied_past_the_last_pose():
    rng, trajectory = np.random.default_rng(0), Trajectory()
    for time in np.arange(400) / 200:
        half = np.radians(rng.normal(0, 0.1)) / 2
        trajectory.add(time, (10 * time, 0, 0, 0, 0, np.sin(half), np.cos(half)))
    for time in -0.19, -0.05, 2.05, 2.19:
        found = trajectory.at(time)
        assert abs(np.degrees(np.arcsin(found[1, 0]))) < 0.4
        assert found[0, 3] == pytest.approx(10 * time)


def test_a_tree_that_is_fed_live_keeps_only_its_history():
    tree = FrameTree(topic="/points", history=1)
    tree.add(Message("/tf_static", *MOUNT[0]))
    for logged, message in motion(times=np.arange(0, 30, 0.05)):
        tree.add(Message("/tf", logged, message))
    chain, start = tree.to_world("lidar"), START_NS / 1e9
    np.testing.assert_allclose(chain.at(start + 29.52)[:3, 3], [295.2, 0, 1.8], atol=1e-3)
    assert chain.at(start + 20) is None
    assert max(len(link.lookup(None, None)[0].times) for link, _ in chain.links) < 30
