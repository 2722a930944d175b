"""Recordings through the shipped model."""

import numpy as np
import pytest

from pointdet import Detector
from pointdet.boxes.agreement import compare_boxes
from pointdet.boxes.overlap import bev_iou
from pointdet.checks.inspection import inspect_recording
from pointdet.recordings import open_recording
from pointdet.sensor import Mount, write_sensor
from tests.recordings.samples import seen_from
from tools.point_writers import WRITERS


@pytest.fixture(scope="module")
def detector():
    with Detector("second_kitti", backend="cpu") as detector:
        yield detector


@pytest.fixture(scope="module")
def points(shared):
    return open_recording(shared / "data/kitti/velodyne/000008.bin")[0].points


def cars(boxes, score=0.5):
    return boxes[(boxes.scores > score) & (boxes.labels == "Car")]


def nearest(boxes, expected):
    found = cars(boxes, 0.3)
    return found[np.linalg.norm(found.centers - expected.centers[:, None], axis=2).argmin(1)]


def footprints(boxes):
    return np.column_stack([boxes.centers[:, :2], boxes.sizes[:, :2], boxes.yaws])


def with_inspects_settings(detector, path, folder, **options):
    write_sensor(inspect_recording(path, detector.info).sensor, folder / "sensor.yaml")
    [(_, boxes)] = detector.stream(path, sensor=folder / "sensor.yaml", **options)
    return boxes


def test_a_format_that_rounds_and_rescales_gives_the_same_boxes(detector, points, tmp_path):
    WRITERS["points.laz"](tmp_path / "a.laz", points)
    [(_, boxes)] = detector.stream(tmp_path / "a.laz")
    agreement = compare_boxes([boxes], [detector(points)], "fp16")
    assert agreement.agrees
    assert agreement.counted >= 10


def test_a_raised_tilted_sensor_gives_the_same_cars_with_inspects_yaml(detector, points, tmp_path):
    mount = Mount(translation=(0, 0, 1.5), rotation_deg=(-4, 12, 0))
    (seen_from(mount, points) * np.float32([1, 1, 1, 255])).tofile(tmp_path / "a.bin")
    expected = cars(detector(points))
    assert len(expected) >= 5
    [(_, exact)] = detector.stream(tmp_path / "a.bin", sensor={"mount": mount})
    matches = nearest(exact.transformed(mount.transform()), expected)
    np.testing.assert_allclose(matches.centers, expected.centers, atol=0.01)
    # The estimate takes in this road's camber, so the bound is KITTI's overlap for the same car.
    estimated = with_inspects_settings(detector, tmp_path / "a.bin", tmp_path)
    matches = nearest(estimated.transformed(mount.transform()), expected)
    assert bev_iou(footprints(matches), footprints(expected)).min() > 0.7


def test_waymos_frame_has_cars_on_its_ground_ahead_and_behind(detector, shared, tmp_path):
    found = cars(with_inspects_settings(detector, shared / "data/waymo", tmp_path, all_round=True))
    assert min((found.centers[:, 0] > 0).sum(), (found.centers[:, 0] < 0).sum()) >= 3
    assert np.median(found.centers[:, 2] - found.sizes[:, 2] / 2) == pytest.approx(0, abs=0.3)
