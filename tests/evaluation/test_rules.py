"""Each rule of the benchmark, on scenes whose AP can be worked out on paper."""

import numpy as np
import pytest

from pointdet.errors import LimitError
from pointdet.evaluation import kitti_rules, matching
from pointdet.evaluation.kitti_rules import Overlaps
from pointdet.evaluation.matching import greedy_matches
from pointdet.recordings.kitti import Objects


def thing(name="Car", place=0, *, score=0.5, pixels=50, shift=(0, 0), turn=0, hidden=0, cut=0):
    """4 m long across the view, 2 m wide and high. Things in different places do not touch."""
    image_box = [100 * place, 0, 100 * place + 80, pixels]
    bottom = [10 * place + shift[0], shift[1], 20]
    return Objects(
        [name], np.array([[cut, hidden, turn, *image_box, 2, 2, 4, *bottom, turn, score]])
    )


def precision_curves(truth, found, batch=30):
    steps = (slice(start, start + batch) for start in range(0, len(truth), batch))
    return kitti_rules.precision_curves([Overlaps(truth[step], found[step]) for step in steps])


def scores(truth, found, label="Car"):
    """AP at 40 points by metric and IoU, over 41 frames that are all alike."""
    curves = precision_curves([Objects.joined(truth)] * 41, [Objects.joined(found)] * 41)
    return {(c.metric, c.min_iou): c.ap40.round(6).tolist() for c in curves if c.label == label}


ALL, NONE = [100] * 3, [0] * 3


def test_perfect_and_empty_results():
    assert list(scores([thing()], [thing("car")]).values()) == [ALL] * 6
    assert list(scores([thing()], []).values()) == [NONE] * 6
    assert list(scores([], [thing()]).values()) == [NONE] * 6


def test_a_false_detection_costs_only_when_it_outscores_a_true_one():
    assert scores([thing()], [thing(), thing(place=1, score=0.9)])["3d", 0.7] == [50] * 3
    assert scores([thing()], [thing(), thing(place=1, score=0.1)])["3d", 0.7] == ALL
    assert scores([thing()], [thing(), thing()])["3d", 0.7] == [50] * 3


def test_half_recall_at_11_and_40_points():
    truth, found = Objects.joined([thing(), thing(place=1)]), thing()
    curves = precision_curves([truth] * 80, [found] * 80)[0]
    assert curves.objects == (160, 160, 160)
    assert (curves.ap40[0], curves.ap11[0]) == pytest.approx((50, 600 / 11))


def test_each_metric_has_its_own_overlap():
    along = scores([thing()], [thing(shift=(1, 0))])  # IoU 3/5
    assert [along[key] for key in along] == [ALL, ALL, NONE, NONE, ALL, ALL]
    sunk = scores([thing()], [thing(shift=(0, 1))])  # IoU 1/3 in space
    assert (sunk["bev", 0.7], sunk["3d", 0.5]) == (ALL, NONE)
    assert scores([thing()], [thing(pixels=100)])["2d", 0.7] == NONE
    turned = scores([thing()], [thing(turn=np.pi / 2)])
    assert (turned["aos", 0.7], turned["bev", 0.5]) == ([50] * 3, NONE)


def test_rotation_is_about_the_camera_y_axis():
    truth, found = thing(turn=np.pi / 4), thing(turn=np.pi / 4)
    found.bottoms[0] += [0.4, 0, -0.4]  # along the heading
    assert scores([truth], [found])["bev", 0.7] == ALL


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"pixels": 40}, [0, 100, 100]),
        ({"pixels": 25}, NONE),
        ({"hidden": 1}, [0, 100, 100]),
        ({"hidden": 2}, [0, 0, 100]),
        ({"hidden": 3}, NONE),
        ({"cut": 0.15}, ALL),
        ({"cut": 0.3}, [0, 100, 100]),
        ({"cut": 0.5}, [0, 0, 100]),
        ({"cut": 0.51}, NONE),
    ],
)
def test_difficulty(options, expected):
    assert scores([thing(**options)], [thing()])["3d", 0.7] == expected


def test_what_is_neither_right_nor_wrong():
    found = [thing(), thing(place=1, score=0.9)]
    assert scores([thing(), thing("Van", 1)], found)["3d", 0.7] == ALL
    assert scores([thing(), thing(place=1, hidden=3)], found)["3d", 0.7] == ALL
    assert scores([thing(), thing("Truck", 1)], found)["3d", 0.7] == [50] * 3
    region = scores([thing(), thing("DontCare", 1, pixels=300)], found)
    assert (region["2d", 0.7], region["3d", 0.7]) == (ALL, [50] * 3)
    small = [thing(), thing(place=1, score=0.9, pixels=30)]
    assert scores([thing()], small)["3d", 0.7] == [100, 50, 50]
    people = [thing("Pedestrian"), thing("Pedestrian", 1, score=0.9)]
    assert scores([people[0], thing("Person_sitting", 1)], people, "Pedestrian")["3d", 0.5] == ALL


def test_results_without_headings_get_no_orientation_score():
    assert ("aos", 0.7) not in scores([thing()], [thing(turn=-10)])


def test_batches_do_not_change_the_result(monkeypatch):
    scene = [thing(), thing(place=1)], [thing(place=2, score=0.9), thing(place=1), thing()]
    whole = scores(*scene)
    monkeypatch.setattr(kitti_rules, "PAIRS_AT_ONCE", 7)
    assert scores(*scene) == whole


def test_pair_limit(monkeypatch):
    monkeypatch.setattr(matching, "MAX_PAIRS", 30)
    assert scores([thing()], [thing()])["3d", 0.7] == ALL
    with pytest.raises(LimitError, match="30 pairs"):
        scores([thing()], [thing(), thing()])


@pytest.mark.parametrize("seed", range(5))
def test_matching_equals_a_plain_loop(seed):
    random = np.random.default_rng(seed)
    truth = np.sort(random.integers(0, 60, 200))
    frames = truth // 6
    found = frames * 4 + random.integers(0, 4, 200)
    allowed = random.random((200, 3)) < 0.7
    expected = np.zeros_like(allowed)
    for column in range(3):
        served, taken = set(), set()
        for row in np.flatnonzero(allowed[:, column]):
            if truth[row] not in served and found[row] not in taken:
                expected[row, column] = True
                served.add(truth[row])
                taken.add(found[row])
    np.testing.assert_array_equal(greedy_matches(frames, truth, found, allowed), expected)
