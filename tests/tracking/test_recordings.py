"""Results as they really come: several recordings, odd clocks, failed frames, files and poses."""

import json
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

from pointdet.boxes import Boxes
from pointdet.cli import make_app
from pointdet.errors import PointdetError
from pointdet.frames import XYZ, Frame
from pointdet.host.record import Record, write_record
from pointdet.results import read_results
from pointdet.runs import Job
from pointdet.specs import RecordingSpec
from pointdet.tracking import offline, smoothing, track, track_file
from pointdet.tracking.table import MAX_BOXES
from tests.runs.fakes import FakeDetector, FakeSpec, detect, write_frames
from tests.tracking.drives import PERSON, arc, drive, ids_of, pose_of, speed_errors, straight, write

CAR, PARKED = straight(10, 8), straight(20 - 6j)
SENSOR = arc(0, 10, 40)


def each(frames, **changes):
    """Each change is a function of a frame's index and its result."""
    return [replace(r, **{k: f(i, r) for k, f in changes.items()}) for i, r in enumerate(frames)]


def run(options):
    return CliRunner().invoke(
        make_app(("track",)), ["track", *options.split()], catch_exceptions=False
    )


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    "change",
    [
        {"recording": lambda i, _: "ab"[i // 20]},
        {"frame": lambda i, r: f"{'ab'[i // 20]}/{r.frame}"},
        {"timestamp": lambda i, _: i % 20 / 10},
        {"timestamp": lambda i, r: r.timestamp + 3600 * (i // 20)},
        {"coordinate_frame": lambda i, _: "ab"[i // 20]},
        {"pose": lambda i, _: np.eye(4) if i >= 20 else None},
    ],
)
def test_tracks_never_cross_a_break(change):
    tracked = track(each(drive([PARKED]), **change))
    assert [r.boxes.track_ids.tolist() for r in tracked.frames] == [[1]] * 20 + [[2]] * 20


def test_two_sensors_whose_frames_alternate_are_tracked_apart():
    front, rear = drive([CAR]), each(drive([PARKED]), coordinate_frame=lambda *_: "rear")
    frames = track([result for pair in zip(front, rear, strict=True) for result in pair]).frames
    assert ids_of(frames[::2], CAR) == [1] * 40
    assert ids_of(frames[1::2], PARKED) == [2] * 40


def test_uneven_timestamps_are_followed_and_missing_ones_are_placed():
    times = np.cumsum(np.resize([0.05, 0.1, 0.3, 0.1, 1.2, 0.1, 0.1, 0.1], 40))
    frames = drive([CAR], times)
    lost = {6: None, 14: 1.7e9 + times[13]}
    odd = track(each(frames, timestamp=lambda i, r: lost.get(i, 1.7e9 + r.timestamp)))
    restored = each(odd.frames, timestamp=lambda i, _: times[i])
    assert ids_of(restored, CAR) == [1] * 40
    assert speed_errors(restored, CAR).max() < 0.3


@pytest.mark.parametrize("stamp", [None, 0.0])
def test_without_a_clock_frames_come_at_the_rate(stamp):
    frames = each(drive([CAR]), timestamp=lambda *_: stamp)
    assert track(frames).objects[0].speed == pytest.approx(8, abs=0.1)
    slower = track(frames, rate=5)
    assert slower.objects[0].speed == pytest.approx(4, abs=0.1)
    assert "taken to come 5 a second" in str(slower.summary)


def test_gaps_in_frame_numbers_count_as_time_unless_there_is_a_clock_or_a_rate():
    numbers = [950, 952, 954, 957, 959, 961, 965, 967, 969, 971]
    timed = each(drive([CAR], np.subtract(numbers, 950) / 10), frame=lambda i, _: f"a{numbers[i]}")
    frames = each(timed, timestamp=lambda *_: None)
    tracked = track(frames)
    assert tracked.objects[0].speed == pytest.approx(8, abs=0.2)
    assert "Gaps in the frames' numbers count as time" in str(tracked.summary)
    slower = each(timed, timestamp=lambda _, r: 2 * r.timestamp)
    assert track(slower, rate=50).objects[0].speed == pytest.approx(4, abs=0.1)

    evenly = each(drive([CAR]), timestamp=lambda *_: None, frame=lambda i, _: f"{2 * i:06}")
    dated = each(evenly, frame=lambda i, _: str(1_700_000_000_000 + 100 * i))
    for tracked in (track(evenly, rate=10), track(dated)):
        assert tracked.objects[0].speed == pytest.approx(8, abs=0.1)
        assert "Gaps" not in str(tracked.summary)


@pytest.mark.parametrize("unit", [1e3, 1e6, 1e9])
def test_timestamps_in_finer_units_give_the_same_objects(folder, unit):
    frames = each(drive([CAR]), timestamp=lambda _, r: (1.7e9 + r.timestamp) * unit)
    (car,) = track(write(folder / "in.jsonl", frames)).objects
    assert (car.speed, car.seconds) == pytest.approx((8, 3.9), abs=0.1)


def test_frames_too_far_apart_are_pointed_out_and_keep_their_boxes():
    summary = track(each(drive([CAR]), timestamp=lambda i, _: 100.0 * i)).summary
    assert (summary.objects, summary.unconfirmed) == ([], 40)
    assert "39 frames, more than 2.5 s after" in str(summary)


def test_a_smooth_pose_is_used_in_place_of_one_that_jumps(folder):
    jump = pose_of(straight(6 + 3j), 0)
    frames = drive([PARKED], sensor=SENSOR, poses=True)
    frames[20:] = each(
        frames[20:], pose=lambda _, r: jump @ r.pose, smooth_pose=lambda _, r: r.pose
    )
    tracked = track(write(folder / "in.jsonl", frames))
    assert [(found.boxes, found.speed) for found in tracked.objects] == [(40, 0)]
    np.testing.assert_array_equal(tracked.frames[30].pose, frames[30].pose)


def test_a_left_handed_sensors_poses_hold_a_mirror():
    mirror = np.diag([1.0, -1, 1, 1])
    frames = drive([CAR, PARKED], sensor=SENSOR, poses=True)
    mirrored = each(
        frames, boxes=lambda _, r: r.boxes.transformed(mirror), pose=lambda _, r: r.pose @ mirror
    )
    for one, other in zip(track(frames).frames, track(mirrored).frames, strict=True):
        back = other.boxes.transformed(mirror)
        np.testing.assert_allclose(back.array, one.boxes.array, atol=1e-3)
        np.testing.assert_allclose(back.velocities, one.boxes.velocities, atol=1e-3)


def test_json_gives_each_object_as_data(folder):
    passing = straight(-16 + 4j, 8)
    frames = drive([passing, straight(9, seen=lambda index: index == 3)], poses=True, noise=0)
    write(folder / "in.jsonl", frames)
    printed = json.loads(run("in.jsonl --json --out out.jsonl").stdout)
    (car,) = printed["objects"]
    assert (car["id"], car["label"], car["moving"]) == (1, "wagon", True)
    figures = [*car["size"], car["seconds"], car["speed"], car["nearest"]]
    assert figures == pytest.approx([4.2, 1.8, 1.5, 3.9, 8, 4 - 1.8 / 2], abs=0.01)
    assert 18 <= int(car["nearest_frame"]) <= 22
    assert printed["boxes"] == {"tracked": 40, "filled": 0, "unconfirmed": 1, "weak": 0}


def test_the_nearest_approach_is_to_the_sensor_though_the_boxes_are_in_a_map():
    frames = drive([straight(20 + 5j)], sensor=straight(0, 10), poses=True, noise=0)
    in_map = each(
        frames,
        boxes=lambda _, r: r.boxes.transformed(r.pose),
        pose=lambda *_: np.eye(4),
        sensor_pose=lambda _, r: r.pose,
    )
    assert track(in_map).objects[0].nearest == pytest.approx(5 - 1.8 / 2, abs=0.01)


def test_a_box_takes_little_memory(folder, monkeypatch):
    """Six million boxes must fit into 1.5 GB, of which the libraries take 0.2."""
    for module in (offline, smoothing):
        monkeypatch.setattr(module, "BATCH", 600)
    crowd = drive([straight(9 * x + 9j * y) for x in range(20) for y in range(15)], [0], poses=True)
    write(folder / "in.jsonl", each(crowd * 150, timestamp=lambda i, _: i / 10))
    track(drive([CAR], poses=True))
    tracemalloc.start()
    summary = track_file("in.jsonl", "out.jsonl")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert summary.tracked == 45_000
    assert peak / summary.tracked < 1.3e9 / 6e6


def test_a_recording_whose_frames_all_failed_does_not_stop_the_others():
    good = [replace(result, recording="good") for result in drive([CAR])]
    cut = replace(good[0], recording="cut", boxes=Boxes.empty(), error="Cut.")
    tracked = track([cut, *good])
    assert tracked.frames[0].error == "Cut." and ids_of(tracked.frames[1:], CAR) == [1] * 40


def test_a_failed_frame_takes_its_time_and_stays_failed():
    frames = each(drive([CAR]), timestamp=lambda *_: None, coordinate_frame=lambda *_: "top")
    for index in (0, 9, 10, 39):
        frames[index] = replace(
            frames[index], boxes=Boxes.empty(), error="Cut.", coordinate_frame=None
        )
    tracked = track(frames)
    assert [len(r.boxes) for r in tracked.frames] == [r.error is None for r in frames]
    assert ids_of(tracked.frames, CAR) == [1] * 36
    assert speed_errors(tracked.frames, CAR).max() < 0.3
    assert "4 frames failed" in str(tracked.summary)


@pytest.mark.parametrize(
    "world",
    [
        [[1, 0, 0, 5e5], [0, 1, 0, 5.4e6], [0, 0, 1, 300], [0, 0, 0, 1]],  # UTM
        [[0, -1, 0, 0], [0, 0, -1, 0], [1, 0, 0, 0], [0, 0, 0, 1]],  # y down
        [[0, 1, 0, 0], [1, 0, 0, 0], [0, 0, -1, 0], [0, 0, 0, 1]],  # north, east, down
    ],
)
def test_the_choice_of_world_changes_nothing(world):
    frames = drive([CAR, PARKED], sensor=SENSOR, poses=True)
    moved = track(each(frames, pose=lambda _, r: world @ r.pose))
    for one, other in zip(track(frames).frames, moved.frames, strict=True):
        tables = (np.c_[r.boxes.array, r.boxes.velocities] for r in (one, other))
        np.testing.assert_allclose(*(rows[rows[:, 1].argsort()] for rows in tables), atol=1e-3)


def test_boxes_in_a_maps_coordinates_keep_their_precision(folder):
    far = straight(5e5 + 5.4e6j, 1.3)
    track(write(folder / "map.jsonl", drive([far], poses=True, noise=0))).save("out.jsonl")
    xs = [result.boxes.centers[0, 0] for result in read_results("out.jsonl")]
    np.testing.assert_allclose(np.diff(xs), 0.13, atol=1e-3)


@pytest.mark.parametrize("by_time", [False, True])
def test_poses_from_a_file(folder, by_time):
    frames = drive([PARKED], sensor=SENSOR, poses=True)
    rows = [result.pose[:3].ravel() for result in frames]
    if by_time:
        t = np.arange(-5, 200) / 47
        place, half = SENSOR.path(t), SENSOR.yaw(t) / 2
        rows = np.c_[t, place.real, place.imag, np.zeros((len(t), 3)), np.sin(half), np.cos(half)]
    np.savetxt("poses.txt", rows)
    write(folder / "in.jsonl", each(frames, pose=lambda *_: None))
    assert "over the ground" in run("in.jsonl --poses poses.txt --out out.jsonl").output
    tracked = read_results("out.jsonl")
    assert speed_errors(tracked, PARKED, SENSOR).max() < 0.3
    np.testing.assert_allclose(tracked[9].pose, frames[9].pose, atol=1e-3)


def test_a_pose_file_is_the_sensors_though_the_boxes_are_in_the_vehicles_frame():
    mount = pose_of(straight(2 + 1j, 1j), 0)
    frames = drive([PARKED], sensor=SENSOR, poses=True)
    np.savetxt("poses.txt", [(result.pose @ mount).ravel() for result in frames])
    frames = each(frames, pose=lambda *_: np.eye(4), sensor_pose=lambda *_: mount)
    assert track(frames, poses="poses.txt").objects[0].speed < 0.1


def test_the_command_prints_objects_by_class_and_writes_what_the_api_gives(folder):
    hidden = replace(CAR, seen=lambda index: index != 5)
    things = [hidden, PARKED, straight(5j, 1.5, label="walker", size=PERSON, score=0.9)]
    frames = drive([*things, straight(-30, seen=lambda index: index == 3)], poses=True)
    write(folder / "in.jsonl", frames)
    assert run("in.jsonl --out out.jsonl").output == (
        "3 objects in 40 frames. Boxes: 119 tracked, 1 filled in, 1 unconfirmed, 0 weak.\n"
        "Class   Objects  Moving  Median m/s  Fastest m/s\n"
        "wagon         2       1         8.0          8.0\n"
        "walker        1       1         1.5          1.5\n"
        "Speeds are over the ground.\nTracks: out.jsonl\n"
    )
    track("in.jsonl").save("api.jsonl")
    assert (folder / "api.jsonl").read_bytes() == (folder / "out.jsonl").read_bytes()
    assert read_results("out.jsonl")[5].boxes.labels[0] == "walker"
    assert "119 tracked, 1 filled in, 1 unconfirmed" in run("out.jsonl").output
    assert run("in.jsonl --out out.jsonl --overwrite").exit_code == 0


def test_a_recording_is_detected_first_and_gives_the_tracks_of_its_results(folder, monkeypatch):
    monkeypatch.setattr(Job, "open_detector", lambda _: FakeDetector(FakeSpec()))
    cloud = np.fromfile(write_frames(folder / "drive", 1) / "000000.bin", "f4").reshape(-1, 4)
    for index in range(20):
        cloud[:, 0], cloud[:, 3] = cloud[:, 0] + 0.5, 0.9
        cloud.tofile(folder / f"drive/{index:06}.bin")
    printed = run("drive --no-auto-setup --rate 5 --json --out direct.jsonl")
    (car,) = json.loads(printed.stdout)["objects"]
    assert (car["boxes"], car["speed"]) == (20, pytest.approx(2.5, abs=0.01))

    spec = RecordingSpec(auto_setup=False, rate=5)
    detect(Job([folder / "drive"], recording=spec), folder / "results.txt")
    run("results.txt --rate 5 --out later.jsonl")
    assert (folder / "direct.jsonl").read_bytes() == (folder / "later.jsonl").read_bytes()

    (folder / "drive/000007.bin").write_bytes(b"cut")
    printed = run("drive --no-auto-setup")
    assert printed.exit_code == 3 and "Frame 000007 failed" in printed.stderr
    assert "1 object in 20 frames" in printed.stdout


def test_the_models_confident_score_comes_from_the_runs_record(folder):
    write(folder / "in.jsonl", drive([CAR, straight(9j, score=0.4)]))
    assert len(track("in.jsonl").objects) == 1
    write_record(folder / "in.jsonl", Record(confident_score=0.35))
    assert run("in.jsonl --out out.jsonl").stdout.startswith("2 objects")
    assert track("out.jsonl").summary.confident_score == 0.35
    assert run("in.jsonl --confident-score 0.5").stdout.startswith("1 object ")


def test_objects_only_leaves_out_weak_and_unconfirmed_boxes(folder):
    write(folder / "in.jsonl", drive([CAR], clutter=5))
    run("in.jsonl --objects-only --out out.jsonl")
    assert [r.boxes.track_ids.tolist() for r in read_results("out.jsonl")] == [[1]] * 40


def test_a_detectors_stream_and_plain_boxes_are_taken():
    frames = drive([CAR], np.arange(20) / 5)
    pairs = [(Frame(r.frame, np.zeros((0, 3), "f4"), XYZ, r.timestamp), r.boxes) for r in frames]
    assert track(iter(pairs)).objects == track([r.boxes for r in frames], rate=5).objects
    assert track(pairs).objects[0].speed == pytest.approx(8, abs=0.1)


def test_frames_that_do_not_follow_each_other_are_pointed_out():
    assert "consecutive" in str(track(drive([], clutter=9)).summary)
    assert "consecutive" not in str(track(drive([CAR], clutter=9)).summary)


def test_frames_with_no_boxes_or_only_weak_ones_give_no_objects():
    for things in ([], [straight(5, score=0.1)]):
        tracked = track(drive(things, poses=True))
        assert (len(tracked.frames), tracked.objects) == (40, [])
        assert str(tracked.summary).startswith("0 objects in 40 frames")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("in.jsonl --out in.jsonl --overwrite", "one of the inputs"),
        ("in.jsonl --out posed.jsonl", "posed.jsonl exists"),
        ("in.jsonl --out mine.jsonl --overwrite", "pointdet's own"),
        ("in.jsonl --out out.csv", "pointdet convert"),
        ("in.jsonl --out out.jsonl --confident-score 1", "between 0 and 1"),
        ("in.jsonl --out out.jsonl --rate 0", "--rate"),
        ("in.jsonl --out out.jsonl --poses two.txt", "2 poses, but the recording has 40"),
        ("in.jsonl --out out.jsonl --model second_kitti", "--model is for detecting"),
        ("in.jsonl --out out.jsonl --topic /top", "--topic is for detecting"),
        ("in.jsonl posed.jsonl --out out.jsonl", "Give one results file"),
        ("absent.bag --out posed.jsonl", "posed.jsonl exists"),  # before any detection
        ("turned.jsonl --out out.jsonl", "frame 000001 is not rigid"),
        ("crowd.jsonl --out out.jsonl", "2,001 boxes"),
        ("mine.jsonl --out out.jsonl", "line 1"),
        ("empty.jsonl --out out.jsonl", "no frame"),
        ("absent.jsonl --out out.jsonl", "Cannot read"),
    ],
)
def test_mistakes_are_named_and_change_no_file(folder, options, message):
    frames = drive([CAR], sensor=SENSOR, poses=True)
    crowd = Boxes.from_array(np.ones((MAX_BOXES + 1, 7)), ["a"] * (MAX_BOXES + 1))
    write(folder / "posed.jsonl", frames)
    write(folder / "in.jsonl", each(frames, pose=lambda *_: None))
    write(folder / "turned.jsonl", each(frames, pose=lambda _, r: r.pose.T))
    write(folder / "crowd.jsonl", [replace(frames[0], boxes=crowd)])
    write(folder / "empty.jsonl", [])
    (folder / "mine.jsonl").write_text("mine\n")
    np.savetxt("two.txt", [np.eye(4)[:3].ravel()] * 2)
    before = {path: path.read_bytes() for path in folder.iterdir()}
    with pytest.raises(PointdetError, match=message):
        run(options)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
