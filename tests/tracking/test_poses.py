"""Where `track` gets its poses: files as other tools write them, and the run's own clouds."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from pointdet.boxes import Boxes
from pointdet.errors import InputError
from pointdet.results import FrameResult, read_results
from pointdet.runs import Job
from pointdet.sensor.motion import ESTIMATED
from pointdet.sensor.trusted_poses import CONTRADICTED, UNCHECKED
from pointdet.specs import RecordingSpec
from pointdet.tracking import track
from tests.recordings.samples import MarkerDetector
from tests.runs.fakes import detect
from tests.sensor.streets import houses, pose, sweeps
from tests.sensor.test_bags import tf
from tools.point_writers import as_records, write_mcap

FRAMES, START = 10, 1_700_000_000
COURSE = np.array([pose(0.8 * i, 0.01 * i * i, 0.02 * i) for i in range(FRAMES)])
PARKED = np.array([30.0, 4, -0.9, 1])


def parked(frames=FRAMES, timed=False):
    centers = [np.linalg.solve(one, PARKED)[:3] for one in COURSE[:frames]]
    boxes = [Boxes.from_array(np.array([[*c, 4, 2, 1.5, 0]]), ["Car"], [0.9]) for c in centers]
    times = [START + index / 10 if timed else None for index in range(frames)]
    return [FrameResult(f"scan-{i:06}", boxes[i], times[i]) for i in range(frames)]


def table():
    half = 0.01 * np.arange(FRAMES)
    x, y, z = COURSE[:, :3, 3].T
    stamps = START * 10**9 + np.arange(FRAMES) * 10**8
    turn = {"qw": np.cos(half), "qx": z, "qy": z, "qz": np.sin(half)}
    return {"timestamp_ns": stamps, **turn, "tx_m": x, "ty_m": y, "tz_m": z}


def write_csv(path, columns):
    rows = [columns, *zip(*columns.values(), strict=True)]
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in rows))


def write_feather(path):
    pyarrow, feather = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.feather")
    feather.write_feather(pyarrow.table(table()), path)


def write_rows(path, name):
    rows = (" ".join(map(str, [name(i), *one[:3].ravel()])) for i, one in enumerate(COURSE))
    path.write_text("\n".join(rows))


def write_rostopic(path):
    """Messages are received ever later, so `%time` would give a wrong speed."""
    own = table()
    columns = {
        "%time": own["timestamp_ns"] + np.arange(FRAMES) * 5 * 10**7,
        "field.header.seq": range(FRAMES),
        "field.header.stamp": own["timestamp_ns"],
        "field.header.frame_id": ["map"] * FRAMES,
    }
    columns |= {f"field.pose.position.{axis}": own[f"t{axis}_m"] for axis in "xyz"}
    write_csv(path, columns | {f"field.pose.orientation.{a}": own[f"q{a}"] for a in "xyzw"})


FORMS = {
    "kiss.npy": (lambda path: np.save(path, COURSE), parked()),
    "indexed.txt": (lambda path: write_rows(path, str), parked(7)),
    "named.txt": (lambda path: write_rows(path, "scan-{:06}.pcd".format), parked(7)),
    "city.csv": (lambda path: write_csv(path, table()), parked(7, timed=True)),
    "city.feather": (write_feather, parked()),
    "rostopic.csv": (write_rostopic, parked(timed=True)),
}


@pytest.mark.parametrize("name", FORMS)
def test_pose_files_are_read_as_other_tools_write_them(name, tmp_path):
    write, results = FORMS[name]
    write(tmp_path / name)
    tracked = track(results, poses=tmp_path / name)
    np.testing.assert_allclose([r.pose for r in tracked.frames], COURSE[: len(results)], atol=1e-4)
    assert [found.moving for found in tracked.objects] == [False]


def test_a_cameras_poses_are_refused(tmp_path):
    to_camera = np.array([[0, -1, 0, 0], [0, 0, -1, 0], [1, 0, 0, 0], [0, 0, 0, 1]])
    np.save(tmp_path / "camera.npy", to_camera @ COURSE @ to_camera.T)
    with pytest.raises(InputError, match="a camera's poses"):
        track(parked(), poses=tmp_path / "camera.npy")


class MarkerJob(Job):
    def open_detector(self):
        detector = MarkerDetector()
        find = detector._find
        return type(detector).__base__(detector.info, lambda c: replace(find(c), velocities=None))


@pytest.fixture(scope="module")
def clouds():
    """A street with a marker for a parked car, and one for a car that drives at 5 m/s."""
    pytest.importorskip("kiss_icp")
    clouds = []
    for index, points in enumerate(sweeps(houses(np.random.default_rng(0)), COURSE)):
        cars = np.linalg.solve(COURSE[index], np.transpose([PARKED, [20 + index / 2, -4, -1, 1]]))
        clouds.append(np.float32(np.vstack([points[::3], cars.T])))
    return clouds


def detected(recording, **options):
    out = recording.parent / "results.jsonl"
    detect(MarkerJob([recording], recording=RecordingSpec(all_round=False, **options)), out)
    return out


@pytest.fixture
def drive(clouds, tmp_path):
    (folder := tmp_path / "drive").mkdir()
    for index, points in enumerate(clouds):
        points.tofile(folder / f"{index:06}.bin")
    return folder


def assert_over_the_ground(tracked):
    assert sorted(found.speed for found in tracked.objects) == pytest.approx([0, 5], abs=0.2)
    assert sum(found.moving for found in tracked.objects) == 1
    assert ESTIMATED in str(tracked)


def test_the_runs_record_leads_to_the_clouds(drive, monkeypatch):
    results = detected(drive)
    monkeypatch.chdir("/")
    assert_over_the_ground(tracked := track(results))
    np.testing.assert_allclose([result.pose for result in tracked.frames], COURSE, atol=0.1)


def test_clouds_that_have_moved_give_relative_speeds_until_they_are_named(drive):
    results, moved = detected(drive), drive.rename(drive.with_name("moved"))
    tracked = track(results)
    assert [found.moving for found in tracked.objects] == [None, None]
    assert "--clouds" in str(tracked) and "relative to the sensor" in str(tracked)
    assert_over_the_ground(track(results, clouds=moved))
    assert_over_the_ground(track(read_results(results)[2:], clouds=moved))


def test_other_clouds_are_never_used(drive):
    results = detected(drive)
    shutil.copy(drive / "000005.bin", drive / "000000.bin")
    assert [found.moving for found in track(results).objects] == [None, None]
    with pytest.raises(InputError, match="other data"):
        track(results, clouds=drive)


def test_a_record_that_names_no_paths_asks_for_the_clouds(drive):
    results = detected(drive)
    record = results.with_name("results.jsonl.run.json")
    record.write_text(json.dumps(json.loads(record.read_text()) | {"paths": []}))
    assert "Give them with --clouds" in str(track(results))


@pytest.mark.parametrize("frame", ["sensor", "base_link"])
def test_a_placeholder_for_the_vehicles_pose_is_replaced(frame, clouds, tmp_path):
    static = [tf(2, "map", "base_link", (0, 0, 0)), tf(2, "base_link", "lidar", (1, 0, 1.73))]
    topics = {"/tf_static": static, "/points": map(as_records, clouds)}
    write_mcap(bag := tmp_path / "a.mcap", topics)
    results = detected(bag, frame=frame)
    assert_over_the_ground(tracked := track(results))
    assert CONTRADICTED in str(tracked)
    bag.unlink()
    assert UNCHECKED in str(track(results))
