import numpy as np
import pytest

from pointdet.boxes import NO_TRACK, Boxes
from pointdet.tracking import offline, smoothing, track
from tests.tracking.drives import (
    CONE,
    PERSON,
    arc,
    changed,
    drive,
    followed,
    ids_of,
    speed_errors,
    straight,
)

TRAFFIC = [
    straight(20 - 5j),
    straight(27 - 5j),
    straight(10, 14),
    straight(90 + 4j, -25),
    straight(5 + 8j, 12, -2),
    arc(15 + 14j, 8, 20),
    straight(30 - 12j, 1.4j, label="walker", size=PERSON, score=0.5),
]
TURNING = arc(0, 10, 60)


def assert_followed(tracked, things, sensor=None, share=1.0):
    """Each thing has one id of its own, in that share of the frames, and nothing else has one."""
    ids = [ids_of(tracked.frames, thing, *[sensor] if sensor else []) for thing in things]
    assert [len(set(own)) for own in ids] == [1] * len(things)
    assert len({own[0] for own in ids}) == len(things) == len(tracked.objects)
    assert min(map(len, ids)) >= share * len(tracked.frames)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("velocities", [False, True])
def test_speeds_are_over_the_ground_with_poses(seed, velocities):
    options = {"velocities": velocities, "miss": 0.1, "clutter": 5, "seed": seed}
    tracked = track(drive(TRAFFIC, sensor=TURNING, poses=True, **options))
    assert_followed(tracked, TRAFFIC, TURNING, 0.9)
    for thing in TRAFFIC:
        errors = speed_errors(tracked.frames, thing, TURNING)
        assert np.percentile(errors, 90) < 0.3
    assert "Speeds are over the ground." in str(tracked.summary)


@pytest.mark.parametrize("velocities", [False, True])
def test_speeds_are_relative_without_poses_whatever_the_model_gives(velocities):
    sensor = straight(0, 14)
    tracked = track(drive(TRAFFIC, sensor=sensor, velocities=velocities))
    assert_followed(tracked, TRAFFIC, sensor)
    for thing in TRAFFIC:
        found = followed(tracked.frames, thing, sensor)
        errors = [abs(box.velocities[0] @ (1, 1j) - thing.velocity(t) + 14) for _, t, box in found]
        assert np.sqrt(np.mean(np.square(errors))) < 0.3
    assert "relative to the sensor" in str(tracked.summary)
    assert "Moving" not in str(tracked.summary)
    assert {(found.relative, found.moving) for found in tracked.objects} == {(True, None)}


def test_a_turns_speed_holds_to_the_ends_of_its_track():
    turning = arc(15 + 14j, 8, 25)
    tracked = track(drive([turning], poses=True, noise=0))
    assert speed_errors(tracked.frames, turning).max() < 0.3


def test_a_long_drive_has_no_seams(monkeypatch):
    for module in (offline, smoothing):
        monkeypatch.setattr(module, "BATCH", 100)
    things = [arc(10j * lane, 3 + lane, 50) for lane in range(4)]
    tracked = track(drive(things, np.arange(210) / 10, miss=0.2))
    assert_followed(tracked, things, share=0.97)


@pytest.mark.parametrize("rate", [2, 5, 40])
def test_any_frame_rate(rate):
    tracked = track(drive(TRAFFIC, np.arange(4 * rate) / rate, TURNING, poses=True))
    assert_followed(tracked, TRAFFIC, TURNING)
    assert max(np.median(speed_errors(tracked.frames, t, TURNING)) for t in TRAFFIC) < 0.3


def test_a_models_velocities_tell_apart_a_queue_that_moves_up_one_place_each_frame():
    queue = [straight(8 * place, 16) for place in range(6)]
    times = np.arange(10) / 2
    assert_followed(track(drive(queue, times, velocities=True)), queue)


def test_a_models_velocities_sharpen_those_of_short_tracks():
    things = [straight(10j * lane, 9) for lane in range(20)]

    def error(velocities):
        frames = track(drive(things, [0, 0.1, 0.2], velocities=velocities)).frames
        return np.mean([speed_errors(frames, thing) for thing in things])

    assert error(True) < 0.2 < error(False)


def test_the_velocities_of_a_model_that_saw_single_sweeps_do_no_harm():
    frames = changed(drive(TRAFFIC), lambda _, b: {"velocities": np.zeros((len(b), 2), "f4")})
    tracked = track(frames)
    assert_followed(tracked, TRAFFIC)
    assert max(np.median(speed_errors(tracked.frames, thing)) for thing in TRAFFIC) < 0.3


def test_fast_oncoming_traffic_and_a_row_of_cones_without_poses():
    sensor = straight(0, 30)
    things = [straight(200 + 4j, -35), straight(60 - 9j), straight(90 - 9j), straight(20 - 9j)]
    things += [straight(30 + 12 * n - 3j, label="cone", size=CONE) for n in range(8)]
    assert_followed(track(drive(things, sensor=sensor)), things, sensor)


def test_people_who_pass_each_other_all_round_keep_their_numbers():
    ways = np.exp(1j * np.linspace(0, 2 * np.pi, 8, endpoint=False))
    people = [straight(-3 * way + 1.2j * way, 1.5 * way, size=PERSON) for way in ways]
    assert_followed(track(drive(people, noise=0.04)), people)


@pytest.mark.parametrize(("hidden", "filled"), [(4, True), (10, True), (22, False)])
def test_a_hidden_object_keeps_its_number_and_a_short_gap_is_filled(hidden, filled):
    gap = range(15, 15 + hidden)
    car = straight(10 + 5j, 8, seen=lambda index: index not in gap)
    tracked = track(drive([car], np.arange(55) / 10))
    found = {index: bool(box.filled[0]) for index, _, box in followed(tracked.frames, car)}
    assert found == {i: i in gap for i in range(55) if filled or i not in gap}
    assert len(tracked.objects) == 1
    assert tracked.summary.filled == hidden * filled


def test_flickering_and_weak_tracks_are_no_objects():
    real = [straight(20, 5, score=0.9), straight(20j, score=0.52)]
    false = [
        straight(-20, score=0.9, seen=lambda index: index in (7, 8)),
        straight(-20j, score=0.6, seen=lambda index: index % 3 == 0),
        straight(30 + 30j, score=0.42),
    ]
    frames = drive(real + false)
    assert_followed(track(frames), real)
    assert_followed(track(frames, confident_score=0.4), [*real, false[2]])


@pytest.mark.parametrize(("order", "objects"), [(np.sort, 1), (np.array, 0)])
def test_scores_that_leap_about_speak_against_a_track(order, objects):
    scores = order(np.float32([0.99, 0.2] * 6))
    frames = changed(
        drive([straight(20)], np.arange(12) / 10), lambda i, _: {"scores": scores[[i]]}
    )
    tracked = track(frames)
    assert len(tracked.objects) == objects
    assert all(r.boxes.track_ids[0] > 0 for r in tracked.frames if r.boxes.scores[0] > 0.5)


def test_a_tracks_fate_does_not_depend_on_the_scores_of_others():
    modest = straight(20j, score=0.55)
    bold = [straight(-10j * lane, 5, score=0.99999) for lane in range(1, 6)]
    assert_followed(track(drive([modest, *bold])), [modest, *bold])


def test_a_truck_that_passes_close_by_is_one_object_though_its_boxes_are_faint_and_slide():
    frames = drive([straight(13 + 3j, -15.5, size=(5, 2, 2.1))], np.arange(21) / 10)
    slides = {7: 0.7, 8: 1.9, 9: -0.7, 10: -0.5}
    scores = {8: 0.65, 9: 0.9}

    def partly_seen(index, boxes):
        return {
            "centers": boxes.centers + np.float32([slides.get(index, 0), 0, 0]),
            "sizes": boxes.sizes * np.float32(0.85 if index in slides else 1),
            "scores": np.float32([scores.get(index, 0.25)]),
        }

    (truck,) = track(changed(frames, partly_seen)).objects
    assert (truck.boxes, truck.speed) == (21, pytest.approx(15.5, abs=0.3))


def test_a_parked_truck_whose_box_grows_as_it_comes_into_view_stands_still():
    def growing(index, boxes):
        length = min(4 + 2 * (index // 4), 10)
        return {
            "centers": boxes.centers - np.float32([(10 - length) / 2, 0, 0]),
            "sizes": np.float32([[length, 2.5, 3]]),
            "scores": np.float32([0.3 + 0.06 * length]),
        }

    frames = drive([straight(30 + 4j)], sensor=straight(0, 5), poses=True)
    (truck,) = track(changed(frames, growing)).objects
    assert (truck.boxes, truck.speed) == (40, 0)
    assert truck.size[0] == pytest.approx(10, abs=0.3)


@pytest.mark.parametrize("poses", [False, True])
def test_a_faint_box_that_travels_beside_the_sensor_is_no_object(poses):
    sensor, escort = straight(0, 4), straight(1.5 - 3.6j, 4)
    frames = drive([escort], sensor=sensor, poses=poses)
    faint = changed(frames, lambda i, _: {"scores": np.float32([0.35 if i % 15 else 0.55])})
    tracked = track(faint)
    assert (tracked.objects, tracked.summary.unconfirmed) == ([], 3)
    assert_followed(track(frames), [escort], sensor)


@pytest.mark.parametrize("rate", [0.2, 2, 5, 10])
def test_no_box_is_lost_and_every_confident_one_has_an_id(rate):
    frames = drive(TRAFFIC, np.arange(30) / rate, TURNING, miss=0.2, clutter=12)
    tracked = track(frames)
    object_ids, unconfirmed = {found.id for found in tracked.objects}, 0
    for before, after in zip(frames, tracked.frames, strict=True):
        boxes = after.boxes[~after.boxes.filled]
        assert sorted(boxes.scores) == sorted(before.boxes.scores)
        ids = boxes.track_ids[boxes.track_ids != NO_TRACK].tolist()
        assert len(set(ids)) == len(ids)
        assert (boxes.track_ids[boxes.scores >= 0.5] != NO_TRACK).all()
        assert set(boxes.objects().track_ids.tolist()) == set(ids) & object_ids
        others = boxes[~np.isin(boxes.track_ids, list(object_ids))]
        assert (others.unconfirmed == (others.scores >= 0.5)).all()
        np.testing.assert_allclose(others.iou(before.boxes).max(axis=1), 1, atol=1e-4)
        unconfirmed += others.unconfirmed.sum()
    assert tracked.summary.unconfirmed == unconfirmed > 0


def test_tracking_twice_loses_nothing(tmp_path):
    once = track(drive(TRAFFIC, sensor=TURNING, poses=True, miss=0.1, clutter=8))
    once.save(tmp_path / "once.jsonl")
    # No box is confident now, so only the first tracking speaks for the objects.
    for twice in (track(tmp_path / "once.jsonl", confident_score=score) for score in (0.5, 0.99)):
        assert_followed(twice, TRAFFIC, TURNING, 0.9)
        assert [len(r.boxes) for r in twice.frames] == [len(r.boxes) for r in once.frames]
        assert twice.summary.filled == once.summary.filled > 0
        for before, after in zip(once.frames, twice.frames, strict=True):
            np.testing.assert_allclose(after.boxes.array, before.boxes.array, atol=1e-4)


def test_key_frames_keep_their_boxes_as_they_were_detected():
    frames = drive(TRAFFIC[:3], [0, 1.5, 2, 2.5], noise=0.1)
    tracked = track(frames)
    assert tracked.objects
    for before, after in zip(frames, tracked.frames, strict=True):
        np.testing.assert_allclose(after.boxes.array, before.boxes.array, atol=1e-5)


def test_an_object_has_one_class_one_size_and_a_steady_heading():
    car = arc(10, 6, 8)  # its heading passes pi

    def confused(index, _):
        return {"classes": ("lorry" if index % 4 == 0 else "wagon",)}

    frames = changed(drive([car], np.arange(60) / 10), confused)
    flips = dict.fromkeys(range(0, 60, 5), np.pi) | {33: np.pi / 2}
    tracked = track(changed(frames, lambda i, b: {"yaws": b.yaws + flips.get(i, 0)}))
    assert_followed(tracked, [car])
    found = list(followed(tracked.frames, car))
    assert {(box.labels[0], *box.sizes[0]) for *_, box in found} == {
        ("wagon", *found[0][2].sizes[0])
    }
    np.testing.assert_allclose(found[0][2].sizes[0], car.size, rtol=0.02)
    assert max(abs(np.angle(np.exp(1j * (b.yaws[0] - car.yaw(t))))) for _, t, b in found) < 0.2


def test_a_parked_car_stands_quite_still_and_a_creeping_one_does_not():
    parked, creeping = track(drive([straight(10), straight(20, 0.35)])).objects
    assert parked.speed == 0
    assert creeping.speed == pytest.approx(0.35, abs=0.05)


def test_a_car_that_backs_up_keeps_its_front():
    frames = changed(drive([straight(10, -2)], poses=True), lambda _, b: {"yaws": b.yaws + np.pi})
    boxes = track(frames).frames[20].boxes
    assert abs(boxes.yaws[0]) < 0.1 and boxes.velocities[0, 0] < -1.7


@pytest.mark.parametrize(
    ("poses", "height", "settled"), [(True, 1.7, True), (False, 6.5, True), (False, 1.7, False)]
)
def test_motion_settles_the_heading_where_the_sensors_own_is_known(poses, height, settled):
    """From a vehicle with no poses, this is how a parked car looks. A mast does not move."""
    backwards = changed(
        drive([straight(38 + 3j, -9)], poses=poses),
        lambda _, b: {
            "yaws": b.yaws + np.pi,
            "centers": b.centers + np.float32([0, 0, 1.75 - height]),
        },
    )
    yaws = np.array([result.boxes.yaws[0] for result in track(backwards).frames])
    np.testing.assert_allclose(np.cos(yaws), -1 if settled else 1, atol=0.05)


def test_an_object_found_as_two_classes_counts_once_but_its_neighbours_count():
    things = [
        straight(10, 5),
        straight(10, 5, label="lorry", score=0.6),
        straight(10 + 1.2j, 5, label="walker", size=PERSON),
    ]
    assert sorted(found.label for found in track(drive(things)).objects) == ["wagon", "walker"]


def test_class_names_and_their_order_change_nothing():
    frames = drive(TRAFFIC, miss=0.1, clutter=3)
    names = {"wagon": "z", "walker": "Pedestrian"}
    renamed = changed(frames, lambda _, b: {"classes": tuple(map(names.get, b.classes))})
    for one, other in zip(track(frames).frames, track(renamed).frames, strict=True):
        assert np.array_equal(one.boxes.array, other.boxes.array)


@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_very_short_recording_keeps_its_sure_boxes(count):
    things = TRAFFIC[:3]
    assert_followed(track(drive([*things, straight(9j, score=0.15)])[:count]), things)


def test_boxes_with_no_size_or_on_one_spot_give_finite_numbers():
    rows = [[1, 2, 3, 0, 0, 0, 0]] * 3 + [[1e9, -1e9, 0, 1e9, 1e9, 1e9, 0]]
    tracked = track([Boxes.from_array(rows, ["a"] * 4, [1, 1, 0, 7])] * 5)
    assert tracked.objects
    assert all(np.isfinite(r.boxes.array).all() for r in tracked.frames)
    assert all(np.isfinite(r.boxes.velocities).all() for r in tracked.frames)


def test_a_parked_car_that_is_seen_briefly_is_not_moved_by_its_sliding_box():
    things = [straight(20 + 5j, 0.75), straight(20 - 5j, 2.5)]
    frames = drive(things, np.arange(6) / 10, poses=True, noise=0)
    assert sorted(found.moving for found in track(frames).objects) == [False, True]


@pytest.mark.parametrize(("rate", "poses"), [(5, False), (5, True), (10, False)])
def test_heights_follow_a_pitching_sensor_that_has_no_poses_and_slow_frames(rate, poses):
    frames = drive([straight(30)], np.arange(40) / rate, poses=poses, noise=0)
    frames = changed(frames, lambda i, b: {"centers": b.centers + np.float32([0, 0, i % 2 / 5])})
    heights = [result.boxes.centers[0, 2] for result in track(frames).frames[5:-5]]
    assert (np.ptp(heights) > 0.19) == (rate == 5 and not poses)
