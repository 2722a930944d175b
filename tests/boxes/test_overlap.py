import numpy as np
import pytest
from shapely import affinity, box

from pointdet.boxes.overlap import bev_intersection, bev_iou, rotated_nms


def polygon(footprint):
    x, y, length, width, yaw = footprint
    shape = box(-length / 2, -width / 2, length / 2, width / 2)
    return affinity.translate(affinity.rotate(shape, yaw, use_radians=True), x, y)


def test_intersection_equals_shapely():
    a, b = np.random.default_rng(0).uniform([-3, -3, 0.2, 0.2, -7], [3, 3, 6, 3, 7], (2, 500, 5))
    expected = [polygon(p).intersection(polygon(q)).area for p, q in zip(a, b, strict=True)]
    assert 100 < np.count_nonzero(expected) < 400
    np.testing.assert_allclose(bev_intersection(a, b), expected, atol=1e-4)


@pytest.mark.parametrize("yaw", [0, 0.3, np.pi / 2, np.pi])
@pytest.mark.parametrize(
    ("shift", "size", "iou"),
    [(0, (4, 2), 1), (4, (4, 2), 0), (2, (4, 2), 1 / 3), (0, (2, 1), 0.25), (1, (2, 2), 0.5)],
)
def test_identical_touching_and_nested_boxes(yaw, shift, size, iou):
    a = np.array([50, -20, 4, 2, yaw])
    b = np.array([50 + shift * np.cos(yaw), -20 + shift * np.sin(yaw), *size, yaw])
    assert bev_iou(a, b) == pytest.approx(iou, abs=1e-9)
    assert bev_iou(b, a) == pytest.approx(iou, abs=1e-9)


def test_a_suppressed_box_suppresses_nothing():
    chain = np.array([[3.0 * index, 0, 4, 2, 0] for index in range(5)])
    assert rotated_nms(chain, 0.01).tolist() == [0, 2, 4]
    assert rotated_nms(chain, 0.2).tolist() == [0, 1, 2, 3, 4]
