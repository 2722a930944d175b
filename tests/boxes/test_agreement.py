from dataclasses import replace

import numpy as np
import pytest

from pointdet.boxes import Boxes
from pointdet.boxes.agreement import Agreement, compare_boxes

CAR = Boxes(
    *(np.array([value], np.float32) for value in ([5, 1, -1], [4, 2, 1.5], 3.14, 0.9)),
    np.zeros(1, np.int32),
    ("Car", "Van"),
)


@pytest.mark.parametrize("field", ["centers", "sizes", "yaws", "scores"])
def test_each_bound_applies_by_precision(field):
    moved = replace(CAR, **{field: getattr(CAR, field) + 0.015})
    assert compare_boxes([CAR], [moved], "fp32") == Agreement(counted=2, missed=2)
    assert compare_boxes([CAR], [moved], "fp16") == Agreement(counted=2, missed=0)


def test_labels_count_and_yaw_wraps():
    assert compare_boxes([CAR], [replace(CAR, classes=("Van",))], "fp16").missed == 2
    assert compare_boxes([CAR], [replace(CAR, yaws=-CAR.yaws)], "fp32").missed == 0


def test_a_match_serves_one_box():
    assert compare_boxes([CAR[np.array([0, 0, 0])]], [CAR], "fp32") == Agreement(4, 2)
    assert compare_boxes([CAR], [Boxes.empty()], "fp32") == Agreement(1, 1)


def test_one_miss_or_one_in_a_hundred_is_allowed():
    verdicts = [Agreement(*counts).agrees for counts in ((3, 1), (150, 2), (200, 2), (200, 3))]
    assert verdicts == [True, False, True, False]
