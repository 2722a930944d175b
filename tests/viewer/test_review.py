"""Tracks, overlays and clicks, without a window."""

from dataclasses import replace

import numpy as np
import pytest

from pointdet import viewer
from pointdet.errors import ConfigError
from pointdet.results import FrameResult, encode_result
from pointdet.viewer import colors
from pointdet.viewer.outlines import outlines
from pointdet.viewer.review import details, pick, review
from pointdet.viewer.scene import Scene
from pointdet.viewer.style import Style
from tests.viewer.samples import CLASSES, GROUND, make_boxes, road, where, write_drive
from tests.viewer.test_birds_eye import NOTHING, draw

DOWN = np.array([0, 0, -1.0])


def write(path, results):
    path.write_bytes(b"".join(map(encode_result, results)))
    return path


def tracked(*rows, ids, **options):
    return replace(make_boxes(*rows, **options), track_ids=np.array(ids))


def test_misses_and_extras_are_ringed_and_named():
    boxes = make_boxes((0, 0.9, 15, 5, 0), (0, 0.8, 30, 5, 0), (1, 0.7, 40, -5, 0))
    labels = make_boxes((0, 1, 15.5, 5, 0), (0, 1, 40, -5, 0))
    picture = draw(boxes=boxes, truth=labels)
    np.testing.assert_allclose(where(picture, colors.MISSED).mean(axis=0), (800, 460), atol=15)
    assert np.ptp(where(picture, colors.EXTRA)[:, 0]) > 200
    shown = outlines(Scene("", NOTHING, boxes, labels), Style(CLASSES), walls=False)
    named = ["Extra: Car 0.80", "Extra: Pedestrian 0.70", "Missed: Car", "Car 0.90"]
    assert [box.caption for box in shown if box.caption.strip()] == named


@pytest.mark.parametrize(
    ("scene", "settings", "differs"),
    [
        ({}, {}, True),  # a box that is not shown finds no label
        ({"overlay_is_labels": False}, {}, False),  # but two runs may straddle the threshold
        ({}, {"score_threshold": 0.2}, False),
        ({}, {"hidden": {"car"}}, False),
        ({}, {"show_overlay": False}, False),
        ({"has_results": False}, {}, False),
    ],
)
def test_what_counts_as_a_difference(scene, settings, differs):
    boxes, overlay = make_boxes((0, 0.29, 15, 0, 0)), make_boxes((0, 0.31, 15, 0, 0))
    found = review(Scene("", NOTHING, boxes, overlay, **scene), Style(CLASSES, **settings))
    assert found.differs == differs


def test_labels_in_another_format_and_under_other_names(tmp_path):
    drive, results = write_drive(tmp_path, 3)
    (tmp_path / "labels").mkdir()
    for index in range(3):
        lines = f"15 {8 - 4 * index} -1 4 2 1.5 0 Van\n" + "30 0 -1 9 3 3 0 Tram\n" * (index == 1)
        (tmp_path / "labels" / f"{index:06}.txt").write_text(lines)

    def differing(**names):
        scenes = viewer.open_scenes(drive, results=results, labels=tmp_path / "labels", names=names)
        return viewer.render(scenes, tmp_path / "out", size=(480, 270)).differing

    assert len(differing()) == 3
    assert differing(Van="Car", Pedestrian="") == ["000001"]
    with pytest.raises(ConfigError, match=r"'Vann', which is no class.*Van"):
        differing(Vann="Car")


def test_a_map_may_name_a_class_that_the_frames_lack(tmp_path):
    drive, results = write_drive(tmp_path, 2)
    scenes = viewer.open_scenes(drive, results=results, labels=results, names={"Van": "Car"})
    assert not review(scenes[0], Style(CLASSES)).differs


def test_a_label_counts_whatever_score_it_was_exported_with():
    scene = Scene("", NOTHING, make_boxes(), make_boxes((0, 0.1, 15, 0, 0)))
    assert review(scene, Style(CLASSES)).missed.tolist() == [True]


def test_a_second_run_is_laid_over_the_first(tmp_path):
    drive, results = write_drive(tmp_path, 3)
    lines = results.read_text().splitlines(keepends=True)
    (second := tmp_path / "second.jsonl").write_text(lines[0] + lines[1].replace("15.0", "25.0"))
    scenes = viewer.open_scenes(drive, results=results, compare=second)
    for scene_at in (scenes.__getitem__, scenes.peek):
        found = [review(scene_at(index), Style(CLASSES)) for index in range(3)]
        assert [(one.missed.sum(), one.extra.sum()) for one in found] == [(0, 0), (1, 1), (0, 0)]
    assert scenes[2].problem == "The second run has no line for this frame."


@pytest.mark.parametrize("posed", [False, True])
def test_a_track_has_its_number_speed_and_trail_whatever_its_score(tmp_path, posed):
    drive, _ = write_drive(tmp_path, 3)
    results = []
    for index in range(3):
        pose = np.eye(4)
        pose[0, 3] = index  # the sensor goes a metre a frame, past a parked car and beside another
        rows = (0, 0.9, 20 - index, 5, 0), (0, 0.2, 10, -5, 0)
        boxes = tracked(*rows, ids=[4, 9], velocities=[(0, 0), (10, 0)])
        poses = {"pose": pose} if posed else {}
        if posed and index == 2:  # the map's frame jumps
            poses = {"pose": np.eye(4), "smooth_pose": pose}
        results.append(FrameResult(f"{index:06}", boxes, **poses))
    scene = viewer.open_scenes(drive, results=write(tmp_path / "t.jsonl", results), start=2)[0]
    expected = {4: [18] * 3, 9: [10, 9, 8]} if posed else {4: [18, 19, 20], 9: [10] * 3}
    assert {id: path[:, 0].round(6).tolist() for id, path in scene.trails.items()} == expected
    assert scene.relative != posed
    shown = outlines(scene, Style(CLASSES), walls=True)
    assert [one.caption for one in shown] == ["Car #4", "Car #9  10.0 m/s", "", ""]
    assert (
        len(outlines(scene, Style(CLASSES, score_threshold=0.3, show_trails=False), walls=True))
        == 1
    )


def test_a_click_picks_the_nearest_box_along_its_ray():
    boxes = make_boxes((0, 0.9, 20, 0, 0), (1, 0.8, 10, 0, np.pi / 2), (0, 0.1, 5, 0, 0))
    scene = Scene("a", NOTHING, boxes, make_boxes((0, 1, 19.8, 0, 0), (0, 1, 30, 9, 0)))

    def picked(eye, ray):
        found = pick(scene, Style(CLASSES), np.array(eye), np.array(ray))
        return found and (found.box.centers[0, 0], found.in_overlay)

    assert picked((0, 0, -1), (1, 0, 0)) == (10, False)
    assert picked((15, 0, -1), (1, 0, 0)) == (20, False)  # before its own label
    assert picked((10, 1.8, 9), DOWN) == (10, False)
    assert picked((11.8, 0, 9), DOWN) is None
    assert picked((30, 9, 9), DOWN) == (30, True)
    assert picked((0, 0, -1), (-1, 0, 0)) is None


def test_an_unconfirmed_box_is_dim_and_a_weak_one_is_hidden():
    boxes = tracked((0, 0.9, 12, 5, 0), (0, 0.6, 20, 5, 0), (0, 0.4, 30, 5, 0), ids=[1, 2, -1])
    boxes = replace(boxes, unconfirmed=np.array([False, True, False]))
    scene = Scene("a", np.zeros((0, 4), np.float32), boxes)
    sure, unsure = outlines(scene, Style(CLASSES), walls=True)
    assert (sure.caption, unsure.caption) == ("Car #1", "Car?")
    assert sum(unsure.color) < sum(sure.color)
    assert len(outlines(scene, Style(CLASSES, score_threshold=0.3), walls=True)) == 3


def test_a_clicked_box_has_a_card_and_only_a_track_is_followed():
    style, eye = Style(CLASSES), np.array([12, 5, 9])
    points = np.vstack([road(50) * (1, 0, 1, 1), [(12, 5, GROUND + 1, 0)] * 3])
    boxes = tracked((0, 0.9, 12, 5, 0), ids=[7], velocities=[(3, 4)])
    scene = Scene("a", points, replace(boxes, filled=np.array([True])))
    selection = pick(scene, style, eye, DOWN)
    assert dict(details(scene, selection.found(scene, style), False)) == {
        "Class": "Car",
        "Score": "0.90, filled in",
        "Size": "4.00 x 2.00 x 1.50 m",
        "Range": "13.0 m",
        "Points inside": "3",
        "Track": "#7",
        "Speed": "5.0 m/s",
    }
    later = Scene("b", points, tracked((0, 0.9, 12, 5, 0), (0, 0.8, 14, 9, 0), ids=[3, 7]))
    assert selection.found(later, style).centers[0, 0] == 14
    untracked = pick(replace(scene, boxes=make_boxes((0, 0.9, 12, 5, 0))), style, eye, DOWN)
    assert untracked.found(later, style) is None
