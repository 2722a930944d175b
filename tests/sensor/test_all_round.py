import numpy as np

from pointdet.streaming import stream
from tests.recordings.samples import NUSCENES, MarkerDetector, marked


def test_every_side_is_found_once_with_its_heading():
    sides = [(15, 1, -1), (-1, 16, -1), (-17, 1, -1), (1, -18, -1)]
    on_borders = [(20, 20, -1), (-30, 30.5, -1)]
    [(_, boxes)] = stream(MarkerDetector(), [marked(*sides, *on_borders)], all_round=True)
    assert sorted(map(tuple, boxes.centers.tolist())) == sorted(sides + on_borders)
    assert (np.diff(boxes.scores) <= 0).all()
    for center, heading in zip(sides, [(1, 0), (0, 1), (-1, 0), (0, -1)], strict=True):
        box = boxes[(boxes.centers == center).all(axis=1)]
        np.testing.assert_allclose([*np.cos(box.yaws), *np.sin(box.yaws)], heading, atol=1e-6)
        np.testing.assert_allclose(box.velocities[0] / 3, heading, atol=1e-6)


def test_no_boxes_on_any_side():
    [(frame, boxes)] = stream(MarkerDetector(), [marked()], all_round=True)
    assert (frame.error, len(boxes)) == (None, 0)


def test_a_model_that_sees_all_round_runs_once():
    detector = MarkerDetector(NUSCENES)
    [(_, boxes)] = stream(detector, [marked((-17, 1, -1))], all_round=True)
    assert (len(detector.clouds), len(boxes)) == (1, 1)
