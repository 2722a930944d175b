"""Clouds that are handed over one at a time."""

from dataclasses import replace

import numpy as np
import pytest

from pointdet import LiveDetector
from pointdet.detector import with_sensor
from pointdet.errors import ConfigError, InputError
from pointdet.scenes import street_drive
from pointdet.sensor import Mount
from tests.recordings.samples import KITTI, NUSCENES, MarkerDetector, marked, results, seen_from
from tests.sensor.test_bags import tf
from tests.sensor.test_lidars import AHEAD, BEHIND, REAR_TO_ROOF, STATIC, TOPICS, message
from tools.point_writers import write_mcap

WHOLE = marked(AHEAD, BEHIND)
FAR = np.random.default_rng(0).uniform([300, -9, 0, 0], [400, 9, 3, 0.5], (50, 4))
BAD_OPENINGS = {
    "half a sweep": [WHOLE[WHOLE[:, 0] > 0]],
    "five half sweeps": [WHOLE[WHOLE[:, 0] > 0]] * 5,
    "half of the beams": [np.where(WHOLE[:, :1] > 0, WHOLE, np.nan)] * 3,
    "50 far points": [FAR],
    "no echoes": [np.zeros((900, 4))],
}


class WithoutVelocities(MarkerDetector):
    def _find(self, cloud):
        return replace(super()._find(cloud), velocities=None)


def xs(boxes):
    return sorted(boxes.centers[:, 0].astype(float).round(2).tolist())


def drive(frames):
    """Sweeps at 7 m/s past a marker that is 20 m ahead at first."""
    for index, (points, _) in enumerate(street_drive(frames)):
        points = np.minimum(points[::3], np.float32([np.inf, np.inf, np.inf, 0.9]))
        yield np.vstack([points, np.float32([20 - 0.7 * index, 2, -1, 1])])


@pytest.mark.parametrize("opening", BAD_OPENINGS.values(), ids=BAD_OPENINGS)
def test_bad_first_clouds_do_not_fix_the_set_up(opening):
    clouds, called = [*opening, *[WHOLE] * 4], MarkerDetector()
    called.info = with_sensor(called.info, "auto")
    listed = [xs(boxes) for _, boxes in MarkerDetector().stream(clouds)]
    assert listed[len(opening) :] == [[-15, 12]] * 4
    streamed = list(MarkerDetector().stream(iter(clouds)))
    assert [xs(boxes) for _, boxes in streamed] == listed
    assert not any(frame.error for frame, _ in streamed)
    for detect in (LiveDetector(MarkerDetector()), called):
        assert [xs(detect(cloud)) for cloud in clouds] == listed


def test_a_refused_cloud_does_no_harm_and_the_set_up_then_stays():
    live, in_a_map = LiveDetector(MarkerDetector()), WHOLE + np.float32([5000, 0, 0, 0])
    for bad in (in_a_map[::2], "nonsense", WHOLE[:, :2]):
        with pytest.raises(InputError):
            live(bad)
    assert live.setup is None and [xs(live(WHOLE)) for _ in range(3)] == [[-15, 12]] * 3
    setup = live.setup
    for later in (WHOLE[WHOLE[:, 0] > 0], WHOLE[:0], WHOLE - np.float32([0, 0, 0.5, 0])):
        live(later)
        assert live.setup is setup
    with pytest.raises(InputError, match="range"):
        list(MarkerDetector().stream(iter([in_a_map] * 5)))


def test_calls_of_a_ten_sweep_model_are_stacked_as_a_stream_is():
    streamed, called = MarkerDetector(NUSCENES), MarkerDetector(NUSCENES)
    called.info, buffer = with_sensor(called.info, "auto"), np.zeros((60_000, 4), np.float32)
    list(streamed.stream(drive(4)))
    for points in drive(4):
        buffer[: len(points)] = points
        boxes = called(buffer[: len(points)])
    assert xs(boxes) == pytest.approx([17.9] * 4, abs=0.1)  # one in each sweep
    np.testing.assert_array_equal(called.clouds[-1], streamed.clouds[-1])


@pytest.mark.parametrize("source", ["given", "transforms", "late transforms", "odometry"])
def test_a_parked_car_keeps_its_id_and_stands_still(source):
    live, found = LiveDetector(WithoutVelocities(), track=True, all_round=False), []
    for index, points in enumerate(drive(12)):
        if source == "transforms" or (source == "late transforms" and index >= 3):
            for t in (index / 10 - 0.06, index / 10 - 0.03, index / 10):
                live.add_transforms(tf(2, "odom", "lidar", (50 + 7 * t, 9, 0), 0, t)[1])
        pose = Mount(translation=(0.7 * index, 0, 0)).transform() if source == "given" else None
        found.append(live(message(points, "lidar", index / 10)[1], pose=pose))
    assert [boxes.track_ids.tolist() for boxes in found] == [[1]] * 12
    assert np.abs(found[-1].velocities).max() < 0.7
    assert live.setup.lidar_odometry == (source == "odometry")


def test_a_fixed_sensor_is_tracked_without_odometry():
    live = LiveDetector(WithoutVelocities(), track=True, static=True)
    for index in range(10):
        boxes = live(marked((12 + index / 2, 2, -1)))
    assert boxes.track_ids.tolist() == [1] and not live.setup.lidar_odometry
    np.testing.assert_allclose(boxes.velocities, [[5, 0]], atol=0.3)


def test_stacked_messages_give_what_their_bag_does_in_every_pass_of_a_loop(tmp_path):
    clouds = [message(points, "lidar", i / 10) for i, points in enumerate(drive(4))]
    moves = [tf(2, "odom", "lidar", (7 * t, 0, 0), 0, t) for t in np.arange(-2, 8) / 20]
    write_mcap(tmp_path / "a.mcap", {"/points": clouds, "/tf": moves})
    expected, live = results(tmp_path / "a.mcap", NUSCENES), LiveDetector(MarkerDetector(NUSCENES))
    assert len(expected[-1].boxes) == 4
    for looped in (False, True):
        for _, move in moves:
            live.add_transforms(move)
        for index, (_, cloud) in enumerate(clouds):
            if looped and index == 1:
                live.skip(cloud)
            else:
                np.testing.assert_array_equal(live(cloud).array, expected[index].boxes.array)


def test_stacking_goes_over_from_odometry_to_transforms_that_start_late():
    live, found = LiveDetector(MarkerDetector(NUSCENES)), []
    for index, points in enumerate(drive(7)):
        for t in np.array([-0.06, -0.03, 0]) + index / 10 if index >= 5 else ():
            live.add_transforms(tf(2, "odom", "lidar", (50 + 7 * t, 9, 0), 0, t)[1])
        found.append(xs(live(message(points, "lidar", index / 10)[1])))
    assert [*map(len, found)] == [1, 2, 3, 4, 5, 1, 2] and found[-1] == [15.8, 15.8]


def test_a_late_calibration_turns_the_sensor():
    backwards = seen_from(Mount(rotation_deg=(0, 0, 180)), WHOLE)
    live = LiveDetector(MarkerDetector(), all_round=False)
    clouds = (message(backwards, "lidar", index / 10)[1] for index in range(9))
    assert [xs(live(next(clouds))) for _ in range(4)] == [[15]] * 4
    live.add_transforms(tf(2, "base_link", "lidar", (0, 0, 1.73), 180)[1], "/tf_static")
    assert [xs(live(next(clouds))) for _ in range(4)] == [[-12]] * 4


def test_several_lidars_may_start_late_and_drop_out():
    live, behind = LiveDetector(MarkerDetector(), topic=TOPICS), WHOLE[:, 0] < 0
    for _, static in STATIC:
        live.add_transforms(static, "/tf_static")
    points = {"/roof": WHOLE[~behind], "/rear": seen_from(REAR_TO_ROOF, WHOLE[behind])}
    heard = [["/roof"]] * 4 + [TOPICS] * 4 + [["/rear"], ["/roof"], TOPICS]
    for index, topics in enumerate(heard):
        result = live.detect({t: message(points[t], t[1:], index / 10)[1] for t in topics})
        assert xs(result.boxes) == sorted({"/roof": 13, "/rear": -14}[t] for t in topics)
        assert {*result.missing_lidars, *topics} == {*TOPICS}
    with pytest.raises(InputError, match=r"dictionary by topic.*/roof, /rear"):
        live(WHOLE)


def test_stamps_that_are_stuck_or_zero_go_by_arrival():
    stuck = message(WHOLE, "lidar", 0)[1]
    zero = replace(stuck, header=replace(stuck.header, stamp=type(stuck.header.stamp)(0, 0)))
    for cloud in (stuck, zero):
        live = LiveDetector(MarkerDetector())
        first, second = live.detect(cloud), live.detect(cloud)
        assert first.timestamp < second.timestamp and first.stamp_ns == second.stamp_ns


def test_pairs_carry_their_time_and_other_forms_are_refused_in_words():
    detector = MarkerDetector(KITTI)
    for source in ([(5, WHOLE), (5.5, WHOLE)], zip([5, 5.5], [WHOLE] * 2, strict=True)):
        found = [(frame.timestamp, xs(boxes)) for frame, boxes in detector.stream(source)]
        assert found == [(5, [-15, 12]), (5.5, [-15, 12])]
    [(frame, _)] = detector.stream([(WHOLE, 5)])
    assert "a pair (seconds, points)" in frame.error
    for poses in (iter([np.eye(4)]), np.eye(4)[None]):
        with pytest.raises(ConfigError, match="LiveDetector"):
            detector.stream([WHOLE], poses=poses)
    live = LiveDetector(detector)
    for wrong in ({"pose": np.eye(3)}, {"pose": 2 * np.eye(4)}, {"time": np.nan}):
        with pytest.raises(InputError, match=r"[Ee]xpected"):
            live(WHOLE, **wrong)
    with pytest.raises(InputError, match="TFMessage"):
        live.add_transforms(np.eye(4))
