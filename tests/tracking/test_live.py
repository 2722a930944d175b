import pickle
from dataclasses import replace

import numpy as np
import pytest

from pointdet.boxes import NO_TRACK, Boxes
from pointdet.errors import PointdetError
from pointdet.tracking import Tracker
from pointdet.tracking.table import MAX_BOXES
from tests.tracking.drives import PERSON, arc, drive, ids_of, speed_errors, straight

PARKED = straight(35 - 6j)
THINGS = [PARKED, straight(10, 14), straight(90 + 4j, -20), straight(30 - 12j, 1.4j, size=PERSON)]
SENSOR = arc(0, 10, 60)


def live(frames, tracker=None):
    tracker = tracker or Tracker()
    return [replace(r, boxes=tracker.update(r.boxes, r.timestamp, r.pose)) for r in frames]


@pytest.mark.parametrize("rate", [2, 5, 10])
@pytest.mark.parametrize("velocities", [False, True])
def test_each_object_keeps_one_id_and_gets_its_speed(rate, velocities):
    times = np.arange(30) / rate
    frames = live(drive(THINGS, times, SENSOR, poses=True, velocities=velocities, clutter=3))
    ids = [ids_of(frames, thing, SENSOR) for thing in THINGS]
    assert [len(set(own)) for own in ids] == [1] * 4
    assert len({own[0] for own in ids}) == 4 and min(map(len, ids)) >= 26
    assert max(np.median(speed_errors(frames, thing, SENSOR)) for thing in THINGS) < 0.4


def test_boxes_come_back_at_once_and_in_place_and_the_confident_ones_have_ids():
    given = drive(THINGS, clutter=6)
    frames = live(given)
    for before, after in zip(given, frames, strict=True):
        np.testing.assert_array_equal(after.boxes.centers[:, :2], before.boxes.centers[:, :2])
        others = after.boxes.unconfirmed | (after.boxes.track_ids == NO_TRACK)
        np.testing.assert_allclose(after.boxes.array[others], before.boxes.array[others], atol=1e-6)
        assert (after.boxes.track_ids[before.boxes.scores >= 0.5] != NO_TRACK).all()
        assert (after.boxes.track_ids == NO_TRACK).sum() == (before.boxes.scores < 0.5).sum()
    first, last = frames[0].boxes[:4], frames[-1].boxes[:4]
    assert first.unconfirmed.all() and not last.unconfirmed.any()
    assert first.track_ids.tolist() == last.track_ids.tolist() == [1, 2, 3, 4]
    strict = Tracker(confident_score=0.9).update(given[0].boxes, 0)
    assert (strict.track_ids == NO_TRACK).all()


@pytest.mark.parametrize("mirror", [1, -1])
def test_an_objects_size_height_and_yaw_are_steadier_than_its_boxes(mirror):
    flip = np.diag([1.0, mirror, 1, 1])
    frames = drive([PARKED], np.arange(100) / 10, poses=True)
    given = [replace(r, boxes=r.boxes.transformed(flip), pose=flip) for r in frames]
    before, after = (np.std([r.boxes.array[0, 2:] for r in f[5:]], 0) for f in (given, live(given)))
    assert (after < 0.8 * before).all()


def test_an_object_that_hides_for_over_a_second_keeps_its_id():
    car = straight(10 + 5j, 8, seen=lambda index: not 15 <= index < 30)
    assert ids_of(live(drive([car], poses=True))[5:], car) == [1] * 20


@pytest.mark.parametrize("jump", [-2, -1e9, 60])
def test_a_jump_in_time_starts_new_tracks_with_new_ids(jump):
    frames, tracker = drive([straight(10, 8)], np.arange(20) / 10), Tracker()
    first = live(frames, tracker)
    second = live([replace(r, timestamp=r.timestamp + 1.9 + jump) for r in frames], tracker)
    assert [r.boxes.track_ids[0] for r in first + second] == [1] * 20 + [2] * 20
    np.testing.assert_allclose(second[-1].boxes.velocities, first[-1].boxes.velocities, atol=1e-3)


def test_a_repeated_time_and_an_empty_frame_end_no_track():
    frames = drive([straight(10, 8)])
    frames[20:21] = [frames[19], replace(frames[20], boxes=Boxes.empty())]
    tracked = live(frames)
    assert {id for result in tracked for id in result.boxes.track_ids} == {1}
    assert all(np.isfinite(result.boxes.velocities).all() for result in tracked)


@pytest.mark.parametrize("posed", [lambda i: i >= 15, lambda i: i // 8 % 2 == 0, lambda i: i % 3])
def test_tracks_go_on_as_poses_come_and_go(posed):
    world = np.array([[0, -1, 0, 5e5], [1, 0, 0, 5.4e6], [0, 0, 1, 300], [0, 0, 0, 1]])
    tracker, kinds = Tracker(), set()
    for index, result in enumerate(drive([PARKED], sensor=straight(0, 15), poses=True, noise=0.02)):
        pose = world @ result.pose if posed(index) else None
        boxes = tracker.update(result.boxes, result.timestamp, pose)
        assert boxes.track_ids.tolist() == [1]
        if index > 3:
            assert tracker.relative == (not (posed(index) and posed(index - 1)))
            expected = [[-15 if tracker.relative else 0, 0]]
            np.testing.assert_allclose(boxes.velocities, expected, atol=0.5)
            kinds.add(tracker.relative)
    assert kinds == {False, True}


def test_memory_does_not_grow():
    frames, tracker, sizes = drive(THINGS, clutter=10), Tracker(), []
    for lap in range(25):
        live([replace(r, timestamp=r.timestamp + 4 * lap) for r in frames], tracker)
        sizes.append(len(pickle.dumps(tracker)))
    assert sizes[-1] < 1.05 * sizes[1]


@pytest.mark.parametrize(
    ("count", "time", "pose", "message"),
    [
        (1, np.nan, None, "seconds"),
        (1, 0.1, np.eye(3), "shape"),
        (1, 0.1, 2 * np.eye(4), "not rigid"),
        (1, 0.1, np.full((4, 4), np.nan), "not rigid"),
        (MAX_BOXES + 1, 0.1, None, "2,001 boxes"),
    ],
)
def test_a_bad_frame_is_refused_and_spoils_no_later_one(count, time, pose, message):
    frames, tracker = drive([PARKED]), Tracker()
    live(frames[:20], tracker)
    with pytest.raises(PointdetError, match=message):
        tracker.update(Boxes.from_array(np.ones((count, 7)), ["a"] * count), time, pose)
    assert ids_of(live(frames[20:], tracker), PARKED) == [1] * 20
