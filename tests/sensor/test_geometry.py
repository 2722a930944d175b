import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from pointdet.errors import InputError
from pointdet.recordings import open_recording
from pointdet.sensor import Mount
from pointdet.sensor.geometry import Geometry, judged_clouds
from tests.recordings.samples import (
    KITTI,
    MarkerDetector,
    fed,
    marked,
    playback,
    seen_from,
    street,
)

CAR = (12, 2, -1)
MOUNTS = {
    "raised": (Mount(translation=(0, 0, 0.8)), 1, r"2\.5\d m above"),
    "on_the_ground": (Mount(translation=(0, 0, -1.73)), 1, r"0\.0\d m"),
    "pitched": (Mount(rotation_deg=(0, 9, 0)), 1, r"tilted by (8\.9|9\.[01])"),
    "slightly_pitched": (Mount(rotation_deg=(0, -4.5, 0)), 1, r"tilted by 4\.[456]"),
    "raised_and_pitched": (Mount(translation=(0, 0, 1), rotation_deg=(0, 10, 0)), 1, r"2\.7\d m"),
    "on_a_pole": (Mount(translation=(0, 0, 4), rotation_deg=(-4, 25, 0)), 1, r"5\.7\d m above"),
    "upside_down": (Mount(rotation_deg=(180, 0, 0)), 1, "upside down"),
    "millimetres": (Mount(), 1000, "millimetres"),
    "centimetres": (Mount(translation=(0, 0, 1)), 100, "centimetres.*2.7"),
}


def first_cloud(frames, info=KITTI, **options):
    if isinstance(frames, Path):
        return playback(frames, info, **options).clouds(0)[0]
    return fed(frames, info, **options)[1][0]


def saved(folder, clouds):
    folder.mkdir(exist_ok=True)
    for index, points in enumerate(clouds):
        np.save(folder / f"{folder.name}{index:02}.npy", np.float32(points))
    return folder


@pytest.mark.parametrize("case", MOUNTS)
def test_foreign_geometry_is_undone_and_named(case):
    mount, scale, cause = MOUNTS[case]
    points, detector = seen_from(mount, marked(CAR), scale), MarkerDetector()
    assert re.search(cause, " ".join(fed([points])[0].notes))
    [(frame, boxes)] = detector.stream([points])
    np.testing.assert_allclose(detector.clouds[0][-1, :3], CAR, atol=0.06)
    np.testing.assert_allclose(boxes.centers, points[-1:, :3] / scale, atol=1e-4)
    np.testing.assert_allclose(frame.points[-1, :3], boxes.centers[0], atol=1e-4)


@pytest.mark.parametrize("case", ["raised", "on_the_ground", "pitched", "upside_down"])
def test_a_stated_mount_is_checked_unless_points_are_taken_as_given(case):
    points = seen_from(MOUNTS[case][0], street()) * np.float32([1, 1, 1, 255])
    with pytest.raises(InputError, match=f"stated mount.*{MOUNTS[case][2]}.*--no-auto-setup"):
        first_cloud([points], sensor={"mount": {}})
    np.testing.assert_array_equal(first_cloud([points], auto_setup=False), points)


@pytest.mark.parametrize(("stated", "scale"), [("m", 1000), ("mm", 1)])
def test_stated_units_are_checked(stated, scale):
    with pytest.raises(InputError, match=f"`units: {stated}`, but"):
        first_cloud([seen_from(Mount(), street(), scale)], sensor={"units": stated})


@pytest.mark.parametrize("to", [None, "base_link"])
@pytest.mark.parametrize("axle", [0, 0.35])
def test_a_calibration_to_the_vehicle_is_taken_as_it_is(to, axle):
    points = seen_from(Mount(translation=(0, 0, 0.3), rotation_deg=(0, 0, 180)), marked(CAR))
    shift, turn = {"x": 1, "y": 0, "z": 2.03 - axle}, {"w": 0, "x": 0, "y": 0, "z": 1}
    sensor = {"mount": {"translation": shift, "rotation": turn, "to": to}}
    np.testing.assert_allclose(first_cloud([points], sensor=sensor), marked(CAR), atol=0.02)
    [(_, boxes)] = MarkerDetector().stream([points], sensor=sensor, frame="base_link")
    np.testing.assert_allclose(boxes.centers, [[13, 2, 0.73 - axle]], atol=1e-4)
    with pytest.raises(InputError, match="upside down"):
        first_cloud([points * np.float32([1, -1, -1, 1])], sensor=sensor)


def test_a_left_handed_sensor_is_mirrored_for_the_model_and_its_boxes_back():
    points, detector = marked(CAR) * np.float32([1, -1, 1, 1]), MarkerDetector()
    [(_, boxes)] = detector.stream([points], sensor={"y_axis": "right"}, all_round=False)
    np.testing.assert_array_equal(detector.clouds[0], marked(CAR))
    assert boxes.centers.tolist() == [[12, -2, -1]]


def test_each_recording_of_a_run_has_its_own_set_up(tmp_path):
    cases = ["millimetres", "on_the_ground"]
    folders = [saved(tmp_path / "plain", [marked(CAR)])]
    folders += [
        saved(tmp_path / name, [seen_from(MOUNTS[name][0], marked(CAR), MOUNTS[name][1])])
        for name in cases
    ]
    feed = playback(folders, KITTI)
    for index in range(3):
        np.testing.assert_allclose(feed.clouds(index)[0], marked(CAR), atol=0.02)
    assert "millimetres: Coordinates are taken as millimetres." in feed.notes
    assert [result.recording for _, result in feed.results()] == ["plain", *cases]


@pytest.mark.parametrize(
    ("roll", "pitch", "corrected"),
    [(0, -2, True), (0, 2, True), (0, 3.5, True), (4, 0, True), (2.5, 1.2, False)],
)
def test_a_slight_lean_counts_in_many_frames_but_not_in_a_few(roll, pitch, corrected, tmp_path):
    points = seen_from(Mount(rotation_deg=(roll, pitch, 0)), street())
    cloud = first_cloud(saved(tmp_path, [points] * 4))
    np.testing.assert_allclose(cloud, street() if corrected else points, atol=0.15 * corrected)
    np.testing.assert_array_equal(first_cloud([points] * 3), points)


def test_a_slope_at_the_start_of_a_recording_is_not_taken_for_its_mount(tmp_path):
    sloping = seen_from(Mount(rotation_deg=(0, 8, 0)), street(20))
    folder = saved(tmp_path, [sloping] * 4 + [street(20)] * 17)
    np.testing.assert_array_equal(first_cloud(folder), sloping)


@pytest.mark.parametrize(
    ("case", "cause"), [("on_the_ground", "disagree"), ("millimetres", "like millimetres")]
)
def test_two_sensors_in_one_folder_are_refused(case, cause, tmp_path):
    other = seen_from(MOUNTS[case][0], street(), MOUNTS[case][1])
    with pytest.raises(InputError, match=f"{cause}.*folder of their own"):
        first_cloud(saved(tmp_path, [street(), other] * 2))


def test_headings_and_velocities_come_back_in_the_sensors_frame():
    mount = Mount(rotation_deg=(0, 0, -90), translation=(1, 0, 0))  # the sensor's y looks ahead
    [(_, boxes)] = MarkerDetector().stream([seen_from(mount, marked(CAR))], sensor={"mount": mount})
    np.testing.assert_allclose(boxes.centers, [[-2, 11, -1]], atol=1e-5)
    np.testing.assert_allclose(boxes.yaws, [np.pi / 2], atol=1e-6)
    np.testing.assert_allclose(boxes.velocities, [[0, 3]], atol=1e-6)


def on_a_hill(points, grade, foot):
    points = points.copy()
    points[:, 2] += grade * np.maximum(points[:, 0] - foot, 0)
    return points


@pytest.mark.parametrize("grade", [-0.15, 0.15, 0.25])
@pytest.mark.parametrize("foot", [8, 12])
def test_a_steep_hill_ahead_is_not_taken_for_a_tilt(grade, foot, tmp_path):
    points = street(2)
    ahead = points[(np.abs(points[:, 1]) < 0.8 * points[:, 0]) & (points[:, 0] > 5.5)]
    hill = on_a_hill(ahead, grade, foot)
    for source in [hill], saved(tmp_path, [hill] * 4):
        np.testing.assert_array_equal(first_cloud(source), hill)


@pytest.mark.parametrize(
    ("scale", "shift", "cause"),
    [
        (1, 5e3, r"around \(5,00\d, "),
        (1, 6e5, "map coord"),
        (0, 0, "all are zero"),
        (1, np.nan, "finite"),
    ],
)
def test_a_recording_with_no_usable_point_fails(scale, shift, cause, tmp_path):
    bad = saved(tmp_path / "bad", [street() * scale + [shift, shift, 0, 0]] * 2)
    with pytest.raises(InputError, match=cause):
        playback(bad, KITTI)
    feed = playback([bad, saved(tmp_path / "good", [marked(CAR)])], KITTI)
    *failed, last = (result for _, result in feed.results())
    assert [bool(re.search(cause, result.error)) for result in failed] == [True, True]
    assert (len(last.boxes), feed.setups[0]) == (1, None)


def test_a_cloud_without_its_ground_is_left_where_it_is():
    whole = street(1)
    for points in street()[:3200], whole[whole[:, 2] > -1.4]:
        np.testing.assert_array_equal(first_cloud([points]), points)


def test_a_stray_frame_in_millimetres_fails():
    frames = [street()] * 3 + [seen_from(Mount(), street(), 1000)]
    *good, stray = [frame.error for frame, _ in MarkerDetector().stream(frames)]
    assert good == [None] * 3
    assert "other units" in stray


def test_a_file_of_no_points_is_an_empty_frame(tmp_path):
    feed = playback(saved(tmp_path, [np.zeros((0, 4)), street()]), KITTI)
    found = [(result.empty, result.error) for _, result in feed.results()]
    assert found == [(True, None), (False, None)]


def test_no_kitti_frame_trips_the_check_unless_its_sensor_is_moved(shared):
    frames = list(open_recording([shared / "data/kitti/velodyne", shared / "data/kitti_drive"]))
    assert len(frames) == 98
    for frame in frames:
        assert first_cloud([frame]) is frame.points
    for folder in ("kitti/velodyne", "kitti_drive"):
        assert playback(shared / "data" / folder).setups[0].to_model is None
    raised = [replace(f, records=seen_from(MOUNTS["raised"][0], f.points)) for f in frames]
    geometries = {frame.id: Geometry(judged_clouds([frame]), np.eye(4)) for frame in raised}
    passing = [name for name, geometry in geometries.items() if geometry.suits(-KITTI.ground_z)]
    assert passing == []
