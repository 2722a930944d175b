"""A lidar on a pole, pitched by 20 degrees, whose mount is measured from the ground."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from pointdet.host.record import read_record, write_record
from pointdet.results import read_results
from pointdet.runs import Job
from pointdet.sensor import Mount
from pointdet.specs import DetectorSpec, RecordingSpec
from pointdet.tracking import track, track_file
from pointdet.viewer import open_scenes
from tests.recordings.samples import MarkerDetector, marked, results, seen_from
from tests.runs.fakes import detect
from tests.sensor.test_bags import tf
from tests.sensor.test_geometry import saved
from tests.support.engines import run as command
from tests.tracking.drives import write
from tools.point_writers import as_records, write_mcap

POLE = Mount(translation=(0, 0, 3.27), rotation_deg=(0, 20, 0))  # 5 m above the road
SPEED = 3  # m/s along x, which is also what MarkerDetector says of every box
FRAMES = 8


class MarkerJob(Job):
    def open_detector(self):
        return MarkerDetector()


def clouds(scale=1):
    places = [(12 + SPEED * index / 10, 2, -1) for index in range(FRAMES)]
    return [seen_from(POLE, marked(place), scale) for place in places]


def run(folder, out, **options):
    spec = RecordingSpec(all_round=False, **options)
    detect(MarkerJob([folder], DetectorSpec(backend="cpu"), spec), out)
    return out


def speeds(boxes):
    return np.hypot(*boxes.velocities.T)


def test_base_link_is_level_and_on_the_road(tmp_path):
    first = results(saved(tmp_path, clouds()), frame="base_link")[0]
    assert first.coordinate_frame == "base_link"
    np.testing.assert_allclose(first.boxes.centers, [[12, 2, 0.73]], atol=0.05)
    np.testing.assert_allclose(first.boxes.velocities, [[SPEED, 0]], atol=0.01)


def test_a_measured_base_link_keeps_the_bags_poses(tmp_path):
    moves = [tf(2, "odom", "lidar", (t, 0, 0), 0, t) for t in np.arange(-1, 12) / 10]
    write_mcap(bag := tmp_path / "a.mcap", {"/tf": moves, "/points": [*map(as_records, clouds())]})
    last = results(bag, frame="base_link")[-1]
    np.testing.assert_allclose((last.pose @ last.sensor_pose)[:3, 3], [0.7, 0, 0], atol=1e-4)


@pytest.mark.parametrize("frame", [None, "base_link"])
def test_speeds_are_true_in_the_results_the_tracks_and_the_view(frame, tmp_path):
    folder = saved(tmp_path / "pole", clouds())
    found, tracks = run(folder, tmp_path / "r.jsonl", frame=frame), tmp_path / "t.jsonl"
    track_file(found, tracks)
    for file in found, tracks:
        np.testing.assert_allclose(speeds(read_results(file)[4].boxes), [SPEED], atol=0.02)
        scene = open_scenes(folder, results=file)[4]
        np.testing.assert_allclose(scene.boxes.velocities, [[SPEED, 0]], atol=0.02)
        np.testing.assert_allclose(scene.boxes.centers, [[13.2, 2, -4.27]], atol=0.06)
        np.testing.assert_allclose(scene.points[-1:, :3], scene.boxes.centers, atol=0.02)


@pytest.mark.parametrize("pose", [None, np.eye(4)])  # Odometry tools start from the sensor's frame.
def test_speeds_are_true_with_no_poses_or_with_those_of_a_leaning_world(pose, tmp_path):
    found = run(saved(tmp_path / "pole", clouds()), tmp_path / "r.jsonl")
    shutil.rmtree(tmp_path / "pole")
    given = [replace(r, boxes=replace(r.boxes, velocities=None)) for r in read_results(found)]
    write(found, [replace(result, pose=pose) for result in given])
    write_record(found, replace(read_record(found), starts_with="{"))  # so that it still counts
    tracked = track(found)
    [car] = tracked.objects
    assert car.relative == (pose is None) and car.speed == pytest.approx(SPEED, abs=0.02)
    np.testing.assert_allclose(tracked.frames[4].boxes.array, given[4].boxes.array, atol=0.02)


def test_track_takes_the_option_that_it_advises_for_a_leaning_sensor(tmp_path, monkeypatch):
    monkeypatch.setattr(Job, "open_detector", MarkerJob.open_detector)
    folder, out = saved(tmp_path / "pole", clouds()), tmp_path / "t.jsonl"
    assert "add --frame base_link" in command("track", folder)[1]
    assert command("track", folder, "--frame", "base_link", "--out", out)[0] == 0
    assert read_results(out)[0].coordinate_frame == "base_link"


def test_a_single_sweep_model_tracks_over_the_ground_with_static(tmp_path):
    [car] = track(
        run(saved(tmp_path / "pole", clouds()), tmp_path / "r.jsonl", static=True)
    ).objects
    assert not car.relative and car.speed == pytest.approx(SPEED, abs=0.02)


def test_the_view_takes_its_units_from_the_run(tmp_path):
    folder = saved(tmp_path / "feet", clouds(1 / 0.3048))
    found = run(folder, tmp_path / "r.jsonl", sensor={"units": "ft"})
    scene = open_scenes(folder, results=found)[0]
    np.testing.assert_allclose(scene.points[-1:, :3], scene.boxes.centers, atol=0.01)


def test_levelling_gives_back_the_headings_that_a_lean_projected():
    boxes = MarkerDetector()(marked((12, 2, -1))).transformed(
        Mount(rotation_deg=(0, 0, 45)).transform()
    )
    back = boxes.transformed(np.linalg.inv(POLE.transform())).transformed(POLE.transform(), True)
    np.testing.assert_allclose(back.array, boxes.array, atol=1e-5)
    np.testing.assert_allclose(back.velocities, boxes.velocities, atol=1e-5)
