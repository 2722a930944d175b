"""The set-up of simulated sensors, with a real model as the judge and the true cars counted."""

import json
from dataclasses import replace

import numpy as np
import pytest

from pointdet import Detector
from pointdet.checks.inspection import inspect_recording
from pointdet.errors import InputError
from pointdet.sensor.ground import find_ground
from pointdet.specs import RecordingSpec
from pointdet.streaming import Playback
from tests.checks.test_inspect import inspect
from tests.recordings.samples import KITTI, marked, playback, seen_from, street
from tests.sensor.test_bags import tf
from tests.sensor.test_geometry import saved
from tools.bench.setups import cars_found, clearly_fewer
from tools.point_writers import as_records, write_mcap
from tools.simulated_scenes import Scene

GARAGE = Scene(ceiling=2.7, occupied=0.8)
RAMP = Scene("forward", slope_deg=8, foot=8)
ONE_PASS = {"all_round": False}  # a quarter of the time


@pytest.fixture(scope="module")
def detector():
    with Detector("second_kitti", backend="cpu") as opened:
        yield opened


def folder_of(scene, tmp_path, count=1):
    return saved(tmp_path / "scans", [points for points, _ in scene.frames(count)])


def setup_of(detector, paths, **options):
    return Playback(detector.engine, paths, RecordingSpec(**options)).setups[0]


@pytest.mark.parametrize("evidence", ["none", "calibration", "stated"])
def test_a_garage_stays_upright(evidence, detector, tmp_path):
    [(points, _)] = GARAGE.frames(1)
    topics = {"/points": [as_records(points)] * 4}
    if evidence == "calibration":
        topics["/tf_static"] = [tf(2, "base_link", "lidar", (0, 0, 1.73))]
    write_mcap(bag := tmp_path / "a.mcap", topics)
    mount = {"translation": [0, 0, 1.73], "to": "base_link"} if evidence == "stated" else None
    assert setup_of(detector, bag, sensor={"mount": mount}, **ONE_PASS).to_model is None


SCENES = {
    "a truck's narrow lidar": Scene("forward", height=3.08),
    "a level lidar on a pole": Scene("16 beams", height=6),
    "a ground that begins past 30 m": Scene("forward", height=7),
    "a tilted pole": Scene("64 beams, even", height=5, rotation_deg=(0, 20, 0)),
    "upside down in a garage": replace(GARAGE, rotation_deg=(180, 0, 0)),
    "feet": Scene("64 beams", units="ft"),
    "inches": Scene("64 beams", units="in"),
}


@pytest.mark.parametrize("name", SCENES)
def test_the_estimate_finds_the_cars_that_the_true_mount_does(name, detector, tmp_path):
    scene = SCENES[name]
    frames, truth = scene.frames(1), {"units": scene.units, "mount": scene.mount}
    setup = setup_of(detector, folder_of(scene, tmp_path), **ONE_PASS)
    assert setup.ground[3] == pytest.approx(scene.height, abs=0.15)
    true = cars_found(detector, frames, auto_setup=False, sensor=truth, **ONE_PASS)
    assert true >= 3
    assert not clearly_fewer(cars_found(detector, frames, **ONE_PASS), true)


def test_a_flat_roof_beside_a_pole_is_not_the_ground():
    [(points, _)] = Scene("forward", height=7.5).frames(1)
    roof = np.mgrid[12:20:0.2, 8:16:0.2, -2.6:-2.5].reshape(3, -1).T
    far = points[np.hypot(*points.T[:2]) > 25, :3]
    assert find_ground(np.float32([*far, *roof])).height == pytest.approx(7.5, abs=0.15)


@pytest.mark.parametrize("units", ["ft", "in"])
def test_feet_and_inches_can_be_stated(units, tmp_path):
    points = seen_from(Scene().mount, marked((12, 2, -1)), {"ft": 1 / 0.3048, "in": 39.37}[units])
    [(_, result)] = playback(saved(tmp_path, [points]), sensor={"units": units}).results()
    np.testing.assert_allclose(result.boxes.centers, [[12, 2, -1]], atol=1e-3)


@pytest.mark.parametrize(
    "scene",
    [Scene("64 beams"), Scene("16 beams", height=1.9), Scene(slope_deg=3), GARAGE],
    ids=["64 beams", "16 beams", "a slope", "a garage"],
)
@pytest.mark.parametrize("count", [1, 4])
def test_the_model_does_not_run_to_judge_a_recording_that_suits_it(scene, count, tmp_path):
    report = inspect_recording(folder_of(scene, tmp_path, count), KITTI, judge=pytest.fail)
    assert report.sensor.mount is None


def test_points_in_a_vehicles_frame_are_lowered_without_a_judge(tmp_path):
    points = street(1) + np.float32([0, 0, 1.73, 0])
    points = points[np.abs(points[:, :2]).max(axis=1) < 75]
    report = inspect_recording(saved(tmp_path, [points]), KITTI, judge=pytest.fail)
    assert report.sensor.mount.translation == pytest.approx((0, 0, -1.73), abs=0.03)


@pytest.mark.parametrize(
    "scene",
    [replace(GARAGE, lidar="forward"), RAMP, Scene("forward", height=2.08), SCENES["feet"]],
    ids=["a ceiling", "a ramp", "slightly high", "feet"],
)
def test_inspect_and_detect_share_one_estimate(scene, detector, tmp_path):
    folder, file = folder_of(scene, tmp_path), tmp_path / "sensor.yaml"
    result = inspect(folder, "--model", "second_kitti", "--json", "--out", file)
    alone, with_file = setup_of(detector, folder), setup_of(detector, folder, sensor=file)
    assert json.loads(result.stdout)["notes"] == list(alone.notes)
    assert with_file.per_metre == alone.per_metre
    np.testing.assert_equal(with_file.to_model, alone.to_model)


def test_a_ramp_ahead_loses_no_cars(detector):
    frames = RAMP.frames(2)
    given = cars_found(detector, frames, auto_setup=False)
    assert cars_found(detector, frames) >= given > 0


def test_a_folder_of_three_lidars_is_refused(detector, tmp_path):
    scenes = Scene(), Scene("forward", height=2.2, rotation_deg=(0, 44, 0)), Scene("16 beams", 1.9)
    folder = saved(tmp_path, [points for one in scenes for points, _ in one.frames(2)])
    with pytest.raises(InputError, match=r"disagree on the sensor's mount.*folder of their own"):
        setup_of(detector, folder, **ONE_PASS)


def test_a_slam_systems_registered_clouds_are_refused_whatever_their_frame(tmp_path):
    places = [(60 + step, 25, 0) for step in range(3)]
    clouds = [as_records(street() + np.float32([*place, 0])) for place in places]
    path = [tf(2, "lidar", "body", place, 0, step / 10) for step, place in enumerate(places)]
    write_mcap(bag := tmp_path / "a.mcap", {"/tf": path, "/points": clouds})
    with pytest.raises(InputError, match="moves against body"):
        playback(bag)


@pytest.mark.parametrize(
    ("lidar", "field", "lasers", "advice"),
    [
        ("forward", "laser_id", lambda beam: beam % 2, False),
        ("32 beams", "ring", lambda beam: np.where(beam == 7, -1, beam), False),
        ("16 beams", "ring", lambda beam: beam, True),
    ],
    ids=["two scanning lasers", "one dead laser", "16 beams"],
)
def test_only_a_lidar_with_few_beams_is_told_to_retrain(lidar, field, lasers, advice, tmp_path):
    [(points, _)] = Scene(lidar).frames(1)
    elevations = np.degrees(np.arctan2(points[:, 2], np.hypot(*points.T[:2]))).round(1)
    numbers = lasers(np.unique(elevations, return_inverse=True)[1])
    folder = saved(tmp_path, [np.c_[points, numbers][numbers >= 0]])
    report = inspect_recording(folder, KITTI, RecordingSpec(layout=f"x,y,z,intensity,{field}"))
    assert report.ground_height == pytest.approx(1.73, abs=0.05)
    assert any("retraining" in note for note in report.notes) == advice
