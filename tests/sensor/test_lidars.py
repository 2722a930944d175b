"""Several lidars of one bag, merged into one cloud."""

import json
import shlex

import numpy as np
import pytest

from pointdet import Detector
from pointdet.boxes.agreement import compare_boxes
from pointdet.errors import ConfigError, InputError
from pointdet.frames import Setup
from pointdet.recordings.pairing import pair_logged, pair_times
from pointdet.results import read_results
from pointdet.sensor import Mount
from pointdet.sensor.lidars import open_without_model
from pointdet.specs import RecordingSpec
from pointdet.viewer import open_scenes
from tests.checks.test_inspect import inspect
from tests.recordings.samples import (
    KITTI,
    NUSCENES,
    MarkerDetector,
    marked,
    playback,
    results,
    seen_from,
    street,
)
from tests.runs.fakes import FakeJob, FakeSpec, detect
from tests.sensor.streets import houses, pose, sweeps
from tests.sensor.test_bags import tf
from tests.sensor.test_leaning import run as run_markers
from tests.support.engines import run
from tests.support.kernel_runner import needs_gpu
from tools.point_writers import START_NS, as_records, cloud_message, write_mcap

TOPICS = ["/roof", "/rear"]
AHEAD, BEHIND = (12, 2, -1), (-15, -3, -1)
ROOF, REAR = (1, 0, 1.73), (-1, 0.5, 0.9)  # on the vehicle; the rear lidar faces backwards
REAR_TO_ROOF = Mount(translation=tuple(np.subtract(REAR, ROOF)), rotation_deg=(0, 0, 180))
STATIC = [tf(2, "base_link", "roof", ROOF), tf(2, "base_link", "rear", REAR, 180)]


def message(points, frame, seconds, delay=0.001):
    stamp = START_NS + round(seconds * 1e9)
    return stamp + round(delay * 1e9), cloud_message(as_records(points), 2, stamp, frame)


def split_bag(path, points, frames=1, without=(), static=STATIC, speed=0, tf_frame=None):
    """The rear lidar has the points behind the roof's, in millimetres and bytes, 30 ms later."""
    behind = points[:, 0] < 0
    topics = {"/roof": [], "/rear": []}
    for index in range(frames):
        for topic, own, seconds in (
            ("/roof", ~behind, index / 10),
            ("/rear", behind, index / 10 + 0.03),
        ):
            seen = points[own] - np.float32([speed * seconds, 0, 0, 0])
            if topic == "/rear":
                seen = seen_from(REAR_TO_ROOF, seen, 1000) * np.float32([1, 1, 1, 255])
            if (topic, index) not in without:
                name = topic[1:] if tf_frame is None else tf_frame
                topics[topic].append(message(seen, name, seconds))
    moves = [tf(2, "odom", "base_link", (speed * t, 0, 0), 0, t) for t in np.arange(-1, 12) / 20]
    transforms = {"/tf_static": static, "/tf": moves if speed else []}
    write_mcap(path, topics | {name: found for name, found in transforms.items() if found})
    return path


def centers(result):
    return sorted(result.boxes.centers.astype(float).round(2).tolist())


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_a_sweep_split_between_two_lidars_gives_the_whole_sweeps_boxes(backend, tmp_path):
    points = street(2)
    with Detector(backend=backend) as detector:
        expected = detector(points).transformed(Mount(translation=ROOF).transform())
        [(frame, boxes)] = detector.stream(split_bag(tmp_path / "a.mcap", points), topic=TOPICS)
    agreement = compare_boxes([boxes], [expected], "fp16")
    assert agreement.agrees and agreement.counted >= 10 and len(frame.points) == len(points)
    assert boxes.centers[:, 0].min() < -5 and boxes.centers[:, 0].max() > 5


def test_sweeps_are_moved_by_the_vehicles_motion_and_stacked(tmp_path):
    bag = split_bag(tmp_path / "a.mcap", marked(AHEAD, BEHIND), frames=3, speed=10)
    last = results(bag, topic=TOPICS)[-1]
    assert last.coordinate_frame == "base_link"
    assert centers(last) == [[-16, -3, 0.73], [11, 2, 0.73]]  # after 2 m of driving
    files = playback(bag, NUSCENES, topic=TOPICS)
    stored = json.loads(json.dumps(files.setups[0].as_dict()))
    for files in files, playback(bag, NUSCENES, [Setup.from_dict(stored)], topic=TOPICS):  # noqa: B020
        [cloud] = files.clouds(2)
        marks = cloud[cloud[:, 3] == 255]
        np.testing.assert_allclose(marks[:, :2], [[10, 2], [-17, -3]] * 3, atol=1e-3)
        np.testing.assert_allclose(marks[:, 4], np.repeat([0, 0.1, 0.2], 2), atol=1e-6)


def test_the_cloud_to_view_or_export_is_moved_as_the_models_was(tmp_path):
    bag = split_bag(tmp_path / "a.mcap", marked(AHEAD, BEHIND), frames=3, speed=10)
    points = open_without_model(bag, RecordingSpec(topic=TOPICS))[2].points
    boxes = results(bag, topic=TOPICS, frame="sensor")[2]
    np.testing.assert_allclose(
        sorted(points[points[:, 3] == 1, :3].tolist()), centers(boxes), atol=0.01
    )


def test_the_cloud_to_view_is_moved_by_a_pose_file_too(tmp_path):
    bag = split_bag(tmp_path / "a.mcap", marked(AHEAD, BEHIND), frames=3)
    rows = [(START_NS / 1e9 + t, 10 * t, 0, 0, 0, 0, 0, 1) for t in np.arange(-1, 5) / 10]
    np.savetxt(poses := tmp_path / "poses.txt", rows)
    points = open_without_model(bag, RecordingSpec(topic=TOPICS, poses=poses))[2].points
    boxes = results(bag, topic=TOPICS, frame="sensor", poses=poses)[2]
    np.testing.assert_allclose(
        sorted(points[points[:, 3] == 1, :3].tolist()), centers(boxes), atol=0.01
    )


def test_results_are_shown_on_the_one_lidar_that_their_run_read(tmp_path):
    bag = split_bag(tmp_path / "a.mcap", marked(AHEAD, BEHIND))
    found = run_markers(bag, tmp_path / "r.jsonl", topic="/roof")
    points = open_scenes(bag, results=found)[0].points
    np.testing.assert_allclose(points[points[:, 3] == 1, :3], [AHEAD], atol=0.01)


def test_results_are_shown_in_the_layout_that_their_run_read(tmp_path):
    marked(AHEAD)[:, [3, 2, 1, 0]].copy().tofile(file := tmp_path / "0.bin")
    found = run_markers(file, tmp_path / "r.jsonl", layout="intensity,z,y,x")
    np.testing.assert_array_equal(open_scenes(file, results=found)[0].points, marked(AHEAD))


@pytest.mark.parametrize("topic", [None, "/rear", TOPICS[::-1]])
def test_results_are_shown_on_the_cloud_that_their_run_merged(topic, tmp_path):
    bag = split_bag(tmp_path / "a.mcap", marked(AHEAD, BEHIND), static=[])
    mounts = {"translation": ROOF}, {"translation": REAR, "rotation_deg": (0, 0, 180)}
    sensor = {"lidars": {t: {"mount": mount} for t, mount in zip(TOPICS, mounts, strict=True)}}
    found = run_markers(bag, tmp_path / "r.jsonl", sensor=sensor)
    scene = open_scenes(bag, results=found, recording=RecordingSpec(topic=topic))[0]
    marks = scene.points[scene.points[:, 3] == 1, :3]
    np.testing.assert_allclose(marks, [AHEAD, BEHIND], atol=0.01)
    np.testing.assert_allclose(scene.boxes.centers, [AHEAD], atol=0.01)


def test_a_single_cloud_is_refused_where_the_settings_are_several_lidars(tmp_path):
    points = marked(AHEAD)
    sensor = {"lidars": {"/roof": {"crop": {"max_range": 10}}, "/rear": {"units": "mm"}}}
    points.tofile(file := tmp_path / "a.bin")
    detector = MarkerDetector.from_engine(MarkerDetector().engine, sensor=sensor)
    with pytest.raises(ConfigError, match="several lidars"):
        detector(points)
    for source in [points], file:
        with pytest.raises(ConfigError, match="several lidars"):
            list(detector.stream(source))
    [(_, boxes)] = detector.stream([points], topic="/roof")
    assert not len(boxes)  # The roof's own crop applies.


def test_odometry_is_the_same_from_any_start_when_a_main_sweep_is_refused(tmp_path):
    course = [pose(0.8 * index + 0.02 * index**2) for index in range(14)]
    topics = {"/roof": [], "/rear": [], "/tf_static": STATIC}
    for index, points in enumerate(sweeps(houses(np.random.default_rng(0)), course)):
        rear = seen_from(REAR_TO_ROOF, points[::8])
        topics["/rear"].append(message(rear, "rear", index / 10))
        topics["/roof"].append(message(points, "roof", index / 10))
    topics["/roof"][2][1].fields.pop()  # It has points, but no intensity.
    write_mcap(bag := tmp_path / "a.mcap", topics)
    whole, resumed = (
        [result for _, result in playback(bag, topic=TOPICS, frame="map").results(start, 5)]
        for start in (0, 4)
    )
    assert whole[2].missing_lidars == ("/roof",)
    np.testing.assert_array_equal(whole[4].sensor_pose, resumed[0].sensor_pose)


def test_a_lidar_that_drops_out_is_named_and_the_other_goes_on(tmp_path):
    without = [("/rear", 1), ("/roof", 3), ("/roof", 4)]
    bag = split_bag(tmp_path / "a.mcap", marked(AHEAD, BEHIND), frames=7, without=without)
    found = results(bag, topic=TOPICS)
    assert [result.frame for result in found] == [f"a_{index:06}" for index in range(7)]
    assert [len(result.boxes) for result in found] == [2, 1, 2, 1, 1, 2, 2]
    assert centers(found[3]) == [[-14, -3, 0.73]] and found[3].timestamp
    job = FakeJob([bag], FakeSpec(), RecordingSpec(topic=TOPICS))
    for resume in False, True:
        summary = str(detect(job, tmp_path / "r.jsonl", resume=resume).tally)
        assert "/rear is missing from 1 frame; /roof is missing from 2 frames" in summary
    assert read_results(tmp_path / "r.jsonl")[1].missing_lidars == ("/rear",)


def test_a_sensor_file_gives_each_lidar_its_mount(tmp_path):
    bag = split_bag(tmp_path / "a.mcap", marked(AHEAD, BEHIND), static=[])
    with pytest.raises(InputError, match=r"where /rear is on the vehicle.*`lidars`"):
        results(bag, topic=TOPICS)
    mounts = {"translation": ROOF}, {"translation": REAR, "rotation_deg": (0, 0, 180)}
    sensor = {"lidars": {t: {"mount": mount} for t, mount in zip(TOPICS, mounts, strict=True)}}
    [both], [rear] = results(bag, sensor=sensor), results(bag, sensor=sensor, topic="/rear")
    assert centers(both) == [[-14, -3, 0.73], [13, 2, 0.73]]
    assert (rear.coordinate_frame, len(rear.boxes)) == ("rear", 1)
    [frame] = open_without_model(bag, RecordingSpec(sensor))
    np.testing.assert_allclose(
        frame.points[frame.points[:, 3] == 1, :3], [AHEAD, BEHIND], atol=1e-4
    )


def test_lidars_that_name_no_frame_are_not_taken_to_be_in_one_place(tmp_path):
    bag = split_bag(tmp_path / "a.mcap", marked(AHEAD, BEHIND), static=[], tf_frame="")
    with pytest.raises(InputError, match="where /rear is on the vehicle"):
        results(bag, topic=TOPICS)


def test_lidars_that_share_a_frame_are_noted_and_a_lone_mount_is_not_ignored(tmp_path):
    bag = split_bag(tmp_path / "a.mcap", marked(AHEAD, BEHIND), static=[], tf_frame="velodyne")
    assert any("same frame as /roof's" in note for note in playback(bag, topic=TOPICS).notes)
    rear = {"lidars": {"/rear": {"mount": {"translation": REAR}}}}
    with pytest.raises(InputError, match="where /roof is on the vehicle"):
        results(bag, topic=TOPICS, sensor=rear)


def test_inspect_takes_several_lidars_and_writes_each_ones_settings(tmp_path):
    bag, file = split_bag(tmp_path / "a.mcap", marked(AHEAD, BEHIND)), tmp_path / "s.yaml"
    topics = "--topic", "/roof", "--topic", "/rear"
    found = json.loads(inspect(bag, *topics, "--json", "--out", file).stdout)
    assert set(found["topics_read"]) == set(TOPICS) and found["covered_share"] > 0.9
    assert found["ground_height"] == pytest.approx(1.73, abs=0.05)
    rear = found["sensor"]["lidars"]["/rear"]
    assert (rear["units"], rear["intensity"]["full_scale"]) == ("mm", 255)
    assert centers(results(bag, sensor=file)[0]) == [[-14, -3, 0.73], [13, 2, 0.73]]


def test_a_bag_with_several_lidars_asks_and_prints_the_command_that_merges_them(tmp_path):
    bag = split_bag(tmp_path / "it's here.mcap", street()[::4])
    with pytest.raises(ConfigError, match="several lidars") as asked:
        playback(bag)
    command = shlex.split(str(asked.value).partition(": pointdet ")[2])
    status, printed = run(*command, "--out", tmp_path / "r.jsonl")
    assert status == 0 and "2 lidars are merged" in printed
    with pytest.raises(ConfigError, match="names a lidar twice"):
        playback(bag, KITTI, topic=["/roof", "roof"])
    with pytest.raises(InputError, match="named /front"):
        playback(bag, KITTI, topic=["/roof", "/front"])


def test_a_sweep_that_the_main_lidar_misses_in_a_short_bag_loses_no_frame():
    assert pair_times([[0, 0.1, 0.3], [0.03, 0.13, 0.23, 0.33]]) == [
        [0, 0],
        [1, 1],
        [None, 2],
        [2, 3],
    ]


def test_lidars_of_other_rates_and_phases_make_no_extra_frames():
    main = [index / 10 for index in range(5)]
    assert pair_times([main, [t + 0.049 for t in main]]) == [[n, n] for n in range(5)]
    assert pair_times([main, [n / 20 for n in range(9)]]) == [[n, 2 * n] for n in range(5)]
    assert [row[1] for row in pair_times([main, [0.01, 0.21, 0.41]])] == [0, 0, 1, 1, 2]


@pytest.mark.parametrize(
    ("logged", "stamps"),
    [
        (np.arange(20) / 10 + 0.08, np.arange(20) / 10),  # a slow driver
        (np.arange(20) / 1000, np.arange(20) / 10),  # logged all at once
        (np.arange(20) / 10, np.arange(20) / 10 - 5000),  # another clock
        (np.arange(20) / 10, np.zeros(20)),  # one stamp throughout
    ],
)
def test_sweeps_pair_by_their_stamps_or_else_by_their_logged_times(logged, stamps):
    main = np.arange(20) / 10
    rows = pair_logged([main, logged], lambda lidar, sweep: (main, stamps)[lidar][sweep])
    assert rows == [[n, n] for n in range(20)]
