import numpy as np
import pytest

from tests.recordings.samples import NUSCENES, MarkerDetector, marked


class NearSighted(MarkerDetector):
    """Keeps only the boxes that `sees(x, y)` allows."""

    def __init__(self, sees):
        super().__init__()
        self.sees = sees

    def _find(self, cloud):
        boxes = super()._find(cloud)
        return boxes[self.sees(*boxes.centers.T[:2])]


def centers(detector, points, **options):
    [(_, boxes)] = detector.stream([points], **options)
    assert (np.diff(boxes.scores) <= 0).all()
    return sorted(map(tuple, boxes.centers.tolist()))


def test_a_sweep_around_the_sensor_gives_every_side_once():
    cars = [(15, 1, -1), (-1, 16, -1), (-17, 1, -1), (1, -18, -1), (20, 20, -1), (-30, 30.5, -1)]
    assert centers(MarkerDetector(), marked(*cars)) == sorted(cars)
    ahead = sorted(car for car in cars if car[0] > 0)
    assert centers(MarkerDetector(), marked(*cars), all_round=False) == ahead


@pytest.mark.parametrize("heading", [(1, 0), (0, 1), (-1, 0), (0, -1)])
def test_each_side_turns_headings_and_velocities_back(heading):
    detector = NearSighted(lambda x, y: x > abs(y))
    [(_, boxes)] = detector.stream([marked((*np.multiply(heading, 15), -1))])
    np.testing.assert_allclose([*np.cos(boxes.yaws), *np.sin(boxes.yaws)], heading, atol=1e-6)
    np.testing.assert_allclose(boxes.velocities[0] / 3, heading, atol=1e-6)


@pytest.mark.parametrize(("all_round", "passes"), [(None, 1), (True, 4)])
def test_a_forward_scan_runs_once_unless_told_otherwise(all_round, passes):
    points, detector = marked((15, 1, -1)), MarkerDetector()
    assert centers(detector, points[points[:, 0] > -1], all_round=all_round) == [(15, 1, -1)]
    assert len(detector.clouds) == passes


def test_what_only_a_pass_to_the_side_finds_is_kept():
    assert centers(NearSighted(lambda x, y: y > 5), marked((1, 9, -1))) == [(1, 9, -1)]


def test_the_own_vehicle_is_dropped_from_merged_passes_only():
    points = marked((0.5, 0.25, -1), (0.5, 1.5, -1), (6, 0, -1))
    assert centers(NearSighted(lambda x, y: x > y / 4), points) == [(6, 0, -1)]
    assert len(centers(MarkerDetector(), points, all_round=False)) == 3


def test_no_boxes_on_any_side():
    [(frame, boxes)] = MarkerDetector().stream([marked()], all_round=True)
    assert (frame.error, len(boxes)) == (None, 0)


def test_a_model_that_sees_all_round_runs_once():
    detector = MarkerDetector(NUSCENES)
    [(_, boxes)] = detector.stream([marked((-17, 1, -1))], all_round=True)
    assert (len(detector.clouds), len(boxes)) == (1, 1)
