import re
from dataclasses import replace

import numpy as np
import pytest

from pointdet.errors import ConfigError, InputError
from pointdet.recordings import Frame
from tests.recordings.samples import (
    NUSCENES,
    XYZI,
    MarkerDetector,
    fed,
    playback,
    results,
    street,
)

POST = np.array([30.0, 5, 1])
FRAMES = 12


def pose(index):
    cos, sin = np.cos(0.1 * index), np.sin(0.1 * index)
    return np.array([[cos, -sin, 0, index], [sin, cos, 0, index / 4], [0, 0, 1, 0], [0, 0, 0, 1]])


@pytest.fixture
def drive(tmp_path):
    """A turning sensor that sees one post, a point on its own roof, and a NaN."""
    for index in range(FRAMES):
        post = np.linalg.solve(pose(index), [*POST, 1])[:3]
        points = [[*post, 100 + index], [0.5, 0.5, 0, 7], [np.nan, 3, 0, 7]]
        np.save(tmp_path / f"{index}.npy", np.float32(points))
    shift = np.array([[0, 0, 0, 5e5], [0, 0, 0, 4e6], [0, 0, 0, 0]])  # as in UTM
    np.savetxt(tmp_path / "kitti.txt", [(pose(i)[:3] + shift).ravel() for i in range(FRAMES)])
    rows = [[i / 20, *pose(i)[:3, 3], 0, 0, np.sin(i / 20), np.cos(i / 20)] for i in range(FRAMES)]
    np.savetxt(tmp_path / "tum.txt", rows, "%.9f", ";", "\r\n", "t;x;y;z;qx;qy;qz;qw", comments="")
    return tmp_path


@pytest.mark.parametrize(("name", "period"), [("kitti.txt", 0.1), ("tum.txt", 0.05)])
def test_earlier_sweeps_land_on_the_current_one_with_their_age(name, period, drive):
    feed = playback(drive, NUSCENES, poses=drive / name)
    frame, [cloud] = feed.inputs[11], feed.clouds(11)
    np.testing.assert_array_equal(cloud[:3, :4], frame.points)
    posts = np.delete(cloud, [1, 2], axis=0)
    np.testing.assert_allclose(posts[:, :3], np.tile(frame.points[0, :3], (10, 1)), atol=1e-4)
    assert posts[:, 3].tolist() == list(range(111, 101, -1))
    np.testing.assert_allclose(posts[:, 4], np.arange(10) * period, atol=1e-6)
    assert len(feed.clouds(1)[0]) == 4


def test_a_slice_is_given_the_same_clouds_as_the_whole_run(drive):
    whole, part = MarkerDetector(NUSCENES), MarkerDetector(NUSCENES)
    answers = list(whole.stream(drive, poses=drive / "tum.txt"))
    list(part.stream(drive, poses=drive / "tum.txt", start=7, stop=11))
    assert [c.tobytes() for c in part.clouds] == [c.tobytes() for c in whole.clouds[7:11]]
    assert {boxes.dropped_points for _, boxes in answers} == {1}


def test_a_static_sensor_stacks_by_timestamp_but_not_across_a_break():
    times = [0, 50, 50.04, 50.1]
    frames = (Frame(str(t), np.float32([[5, 0, 0, 9]]), XYZI, t) for t in times)
    detector = MarkerDetector(NUSCENES)
    list(detector.stream(frames, static=True))
    np.testing.assert_allclose(detector.clouds[-1][:, 4], [0, 0.06, 0.1], atol=1e-6)


@pytest.mark.parametrize("name", ["ring", "time"])
@pytest.mark.parametrize("values", [np.arange(3200) % 32, np.linspace(0, 0.1, 3200)])
def test_rings_and_times_within_a_sweep_are_never_taken_for_ages(name, values):
    frame = Frame("a", np.float32(np.column_stack([street()[:3200], values])), (*XYZI, name))
    setup, [cloud] = fed([frame], NUSCENES)
    assert not cloud[:, 4].any()
    assert "expects 10 stacked sweeps" in setup.notes[-1]


@pytest.mark.parametrize("values", [-(np.arange(3200) % 5), np.linspace(0, 0.1, 3200)])
@pytest.mark.parametrize("sweeps", [1, 10])
def test_a_column_that_the_layout_names_time_reaches_the_model(values, sweeps):
    points = np.float32(np.column_stack([street()[:3200] * [1, 1, 1, 255], values]))
    _, [cloud] = fed([points], replace(NUSCENES, sweeps=sweeps), layout="x,y,z,intensity,time")
    np.testing.assert_array_equal(cloud[:, 4], points[:, 4])


@pytest.mark.parametrize(
    ("header", "time", "period"),
    [
        ("time,x,y,z,qw,qx,qy,qz", lambda i: i / 20, 0.05),
        ("qx,qy,qz,qw,tx,ty,tz,stamp", lambda i: 1.7e12 + i * 50, 0.05),
        ("# timestamp tx ty tz qw qx qy qz", lambda i: 1.7e15 + i * 5e4, 0.05),
        (
            "#timestamp [ns],p_x [m],p_y [m],p_z [m],q_w [],q_x [],q_y [],q_z []",
            lambda i: i * 5e7,
            0.05,
        ),
        ("Time;X;Y;Z;QX;QY;QZ;QW", lambda i: 100 + i, 0.1),
        ("x,y,z,qw,qx,qy,qz", None, 0.1),
    ],
)
def test_a_pose_files_header_and_unit_of_time_are_honoured(header, time, period, drive):
    names = re.findall(r"\w+", re.sub(r"\[.*?\]|_", "", header.lower()))
    rows = []
    for index in range(FRAMES):
        x, y, z = pose(index)[:3, 3]
        known = {"x": x, "y": y, "z": z, "qx": 0, "qy": 0}
        known |= {"qz": np.sin(index / 20), "qw": np.cos(index / 20)}
        values = [known.get(re.sub("^[tp](?=.$)", "", name)) for name in names]
        rows.append([time(index) if value is None else value for value in values])
    delimiter = next(mark for mark in ",; " if mark in header)
    np.savetxt(drive / "poses.csv", rows, "%.9f", delimiter, header=header, comments="")
    files = playback(drive, NUSCENES, poses=drive / "poses.csv")
    frame, [cloud] = files.inputs[11], files.clouds(11)
    np.testing.assert_allclose(cloud[3:, :3], np.tile(frame.points[0, :3], (9, 1)), atol=1e-4)
    np.testing.assert_allclose(cloud[3:, 4], np.arange(1, 10) * period, atol=1e-5)


def test_poses_at_another_rate_are_interpolated_at_the_frames_times(tmp_path):
    rows = [[t, 10 * t, 0, 0, 0, 0, 0, 1] for t in np.arange(0, 2, 0.03)]
    np.savetxt(tmp_path / "tum.txt", rows)
    frames = [Frame(str(t), np.float32([[5, 0, 0, 1]]), XYZI, t) for t in (0.1, 0.2, 9.0)]
    *known, late = results(frames, poses=tmp_path / "tum.txt", frame="map")
    np.testing.assert_allclose([r.boxes.centers[0, 0] for r in known], [6, 7], atol=1e-5)
    assert "no pose" in late.error


@pytest.mark.parametrize(("start", "travelled"), [(99.9, [1, 2, 3, 3]), (0, [0, 1, 2, 3])])
def test_with_a_row_for_each_frame_times_decide_if_on_the_frames_clock(tmp_path, start, travelled):
    np.savetxt(tmp_path / "tum.txt", [[start + i / 10, i, 0, 0, 0, 0, 0, 1] for i in range(4)])
    times = 100, 100.1, 100.2, None
    frames = [Frame(str(t), np.float32([[5, 0, 0, 1]]), XYZI, t) for t in times]
    found = [result.pose[0, 3] for result in results(frames, poses=tmp_path / "tum.txt")]
    np.testing.assert_allclose(found, travelled, atol=1e-6)


def test_stacked_frames_pass_unchanged():
    points = np.float32([[5, 0, 0, 9, 0], [6, 0, 0, 9, 0.05]])
    detector = MarkerDetector(NUSCENES)
    list(detector.stream([points] * 3, static=True))
    np.testing.assert_array_equal(detector.clouds, [points] * 3)


def test_options_that_cannot_work_are_refused(drive):
    with pytest.raises(ConfigError, match=r"--poses FILE.*--static.*--sweeps 1"):
        playback(drive, NUSCENES)
    assert len(playback(drive, NUSCENES, sweeps=1).clouds(5)[0]) == 3
    with pytest.raises(InputError, match="12 poses, but the recording has 3"):
        playback(f"{drive}/1*.npy", NUSCENES, poses=drive / "tum.txt")


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("1 2 3", "3 values"),
        ("0 0 0 0 0 0 0 0", "pose 1 is not a rotation"),
        ("t,x,y,z,a,b,c,d\n0,0,0,0,0,0,0,1", "header is t, x"),
    ],
)
def test_a_bad_pose_file_is_named(row, cause, drive):
    (drive / "bad.txt").write_text(f"{row}\n")
    with pytest.raises(InputError, match=f"bad.txt.*{cause}"):
        playback(drive, NUSCENES, poses=drive / "bad.txt")


def test_a_cameras_poses_are_refused(drive):
    to_camera = np.array([[0, -1, 0, 0], [0, 0, -1, 0], [1, 0, 0, 0], [0, 0, 0, 1]])
    straight = [np.eye(4) + np.eye(4, k=3) * index for index in range(FRAMES)]
    np.savetxt(drive / "00.txt", [(to_camera @ p @ to_camera.T)[:3].ravel() for p in straight])
    with pytest.raises(InputError, match="a camera's poses"):
        playback(drive, NUSCENES, poses=drive / "00.txt")


def test_nuscenes_files(shared):
    feed = playback(shared / "data/nuscenes", NUSCENES)
    raw, [cloud] = feed.inputs[0], feed.clouds(0)
    np.testing.assert_array_equal(cloud, raw.points * [1, 1, 1, 1, 0])
    np.testing.assert_array_equal(feed.clouds(1), [feed.inputs[1].points])


def test_frames_too_far_apart_to_stack_are_named_or_refused(drive):
    feed = playback(drive, NUSCENES, static=True, rate=2)
    assert "At 2 Hz, only 3 of 10 sweeps are stacked." in feed.notes
    assert np.unique(feed.clouds(11)[0][:, 4]).tolist() == [0, 0.5, 1]
    with pytest.raises(InputError, match=r"2 s apart.*--sweeps 1"):
        playback(drive, NUSCENES, static=True, rate=0.5)
