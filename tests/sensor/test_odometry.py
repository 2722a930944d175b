"""Lidar odometry on simulated streets, alone and in runs."""

import sys
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from pointdet.checks.doctor import _odometry
from pointdet.errors import ConfigError, InputError, SetupError
from pointdet.frames import Frame, Setup
from pointdet.recordings import open_recording
from pointdet.sensor import Mount
from pointdet.sensor.motion import ESTIMATED
from pointdet.sensor.odometry import Odometry
from pointdet.sensor.trusted_poses import CONTRADICTED, UNREGISTERED, trusted_poses
from pointdet.specs import RecordingSpec
from tests.conftest import ROOT
from tests.recordings.samples import NUSCENES, XYZI, playback, results
from tests.runs.fakes import detect, fake_job
from tests.sensor.streets import houses, lorries, pose, sweeps, tunnel
from tests.sensor.test_bags import tf
from tools.point_writers import as_records, write_mcap

pytest.importorskip("kiss_icp")

FRAMES = 8
DRIVE = [pose(0.8 * index) for index in range(FRAMES)]


def street(*more):
    return [*houses(np.random.default_rng(1)), *more]


@cache
def clouds():
    return [points[::3] for points in sweeps(street(), DRIVE)]


def estimated(clouds, setup=None):
    odometry = Odometry(setup or Setup())
    return [odometry.add(Frame("", c, XYZI), 1.7e9 + i / 10) for i, c in enumerate(clouds)]


def saved(folder, clouds):
    folder.mkdir()
    for index, points in enumerate(clouds):
        points.tofile(folder / f"{index:06}.bin")
    return folder


@pytest.fixture
def drive(tmp_path):
    return saved(tmp_path / "drive", clouds())


@pytest.fixture
def no_kiss_icp(monkeypatch):
    for name in ("", ".mapping", ".registration", ".voxelization"):
        monkeypatch.setitem(sys.modules, f"kiss_icp{name}", None)


COURSES = {
    "motorway": [pose(3.5 * i) for i in range(6)],
    "in a bend": [pose(12 * np.sin(a), 12 - 12 * np.cos(a), a) for a in np.arange(6) * 0.04],
    "into a bend": [pose(0.6 * i, 0, 0.06 * max(i - 2, 0)) for i in range(6)],
    "lost sweep": [pose(x) for x in (0, 0.7, 1.4, 2.8, 3.5, 4.2)],
}


@pytest.mark.parametrize("name", COURSES)
def test_a_course_is_followed_from_its_first_sweep(name):
    found, true = np.array(estimated(sweeps(street(), COURSES[name]))), np.array(COURSES[name])
    np.testing.assert_allclose(found[:, :3, 3], true[:, :3, 3], atol=0.1)
    np.testing.assert_allclose(found[:, :3, :3], true[:, :3, :3], atol=0.005)


@pytest.mark.parametrize("speed", [2, 20])
def test_a_sensor_that_stands_between_passing_lorries_is_exactly_still(speed):
    things = street(*lorries(np.random.default_rng(1), speed))
    np.testing.assert_array_equal(estimated(sweeps(things, [pose(0)] * 8)), [np.eye(4)] * 8)


def test_a_tilted_sensor_in_millimetres_gets_poses_to_a_level_frame_in_metres():
    turn = Mount(rotation_deg=(0, 30, 90)).transform()
    seen = [np.float32(points @ turn * 1000) for points in clouds()]
    found = estimated(seen, Setup(per_metre=1000, to_model=turn))
    np.testing.assert_allclose(found, DRIVE @ turn, atol=0.1)


def test_a_frame_that_failed_does_not_break_the_course():
    odometry, found = Odometry(Setup()), []
    for index, points in enumerate(clouds()):
        frame, time = Frame("", points, XYZI), 1.7e9 + index / 10
        if index == 4:
            frame, time = Frame.failed("", InputError("cut short")), index / 10
        found.append(odometry.add(frame, time))
    np.testing.assert_allclose(found, DRIVE, atol=0.1)


@pytest.mark.parametrize(("things", "step"), [(tunnel(), 1.5), (street(), 14)])
def test_a_bare_tunnel_and_distant_key_frames_give_no_poses(things, step, tmp_path):
    folder = saved(tmp_path / "a", sweeps(things, [pose(step * i) for i in range(4)]))
    found = trusted_poses(open_recording(folder), range(4), Setup())
    assert found == ([None] * 4, False, (UNREGISTERED,))
    with pytest.raises(ConfigError, match=r"too far apart or too bare.*--poses FILE"):
        playback(folder, NUSCENES)


TO_CAMERA = np.array([[0, -1, 0, 0], [0, 0, -1, 0], [1, 0, 0, 0], [0, 0, 0, 1]])
FALSE_POSES = {
    "placeholder": [pose(0)] * FRAMES,
    "camera": [TO_CAMERA @ one @ TO_CAMERA.T for one in DRIVE],
    "backwards": [np.linalg.inv(one) for one in DRIVE],
}


@pytest.mark.parametrize("name", FALSE_POSES)
def test_poses_that_the_clouds_contradict_are_replaced(name, drive):
    found = trusted_poses(open_recording(drive), range(FRAMES), Setup(), FALSE_POSES[name])
    assert found.notes == (CONTRADICTED, ESTIMATED)
    np.testing.assert_allclose(found.poses, DRIVE, atol=0.1)


def test_true_poses_are_kept_and_so_are_moving_ones_where_odometry_sees_no_motion(drive, tmp_path):
    own = [pose(500, 30, 1) @ one for one in DRIVE]
    for folder in drive, saved(tmp_path / "convoy", clouds()[:1] * FRAMES):
        assert trusted_poses(open_recording(folder), range(FRAMES), Setup(), own) == (own, True, ())


def test_odometry_runs_only_for_stacking_or_the_map_frame(drive):
    assert not playback(drive).setups[0].lidar_odometry
    assert {result.pose for result in results(drive)} == {None}
    mapped = results(drive, frame="map")
    np.testing.assert_allclose([result.sensor_pose for result in mapped], DRIVE, atol=0.1)

    found, given = playback(drive, NUSCENES), drive.parent / "poses.npy"
    np.save(given, DRIVE)
    assert ESTIMATED in found.notes
    stacked, true = found.clouds(7)[0], playback(drive, NUSCENES, poses=given).clouds(7)[0]
    np.testing.assert_allclose(stacked, true, atol=0.3)


@pytest.mark.parametrize("moves", [True, False])
def test_a_bags_constant_pose_stacks_sweeps_only_if_the_sensor_is_still(moves, tmp_path):
    static = [tf(2, "map", "base_link", (0, 0, 0)), tf(2, "base_link", "lidar", (0, 0, 1.73))]
    points = map(as_records, clouds() if moves else clouds()[:1] * 3)
    write_mcap(tmp_path / "a.mcap", {"/tf_static": static, "/points": points})
    found = playback(tmp_path / "a.mcap", NUSCENES)
    assert (found.setups[0].sweeps, CONTRADICTED in found.notes) == (10, moves)
    *_, (_, last) = found.results()
    assert last.pose[0, 3] == pytest.approx(5.6 if moves else 0, abs=0.1)


def test_resumed_and_shared_out_runs_give_the_same_bytes(drive, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    job = replace(fake_job(drive, sweeps=3), recording=RecordingSpec(frame="map"))
    detect(job, out := tmp_path / "a.jsonl")
    whole = out.read_bytes()
    assert whole.count(b'"odom_lidar"') == FRAMES
    for workers in None, 2:
        out.write_bytes(b"".join(whole.splitlines(keepends=True)[:4]))
        detect(job, out, workers, resume=True)
        assert out.read_bytes() == whole


def test_without_kiss_icp_all_else_works_and_the_user_is_told(drive, no_kiss_icp):
    assert len(results(drive)) == FRAMES
    with pytest.raises(SetupError, match=r"odometry is unavailable.*pip install kiss-icp.*--poses"):
        playback(drive, NUSCENES)
    inputs = open_recording(drive)
    assert trusted_poses(inputs, range(FRAMES), Setup(), DRIVE) == (DRIVE, True, ())
    poses, _, [note] = trusted_poses(inputs, range(FRAMES), Setup())
    assert poses == [None] * FRAMES and "unavailable" in note
    assert _odometry()[0] == "absent"
