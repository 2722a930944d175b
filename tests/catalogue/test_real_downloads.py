"""Downloads each published model from its makers, and looks for cars in a real frame.

POINTDET_TEST_DOWNLOADS=1 pytest tests/catalogue/test_real_downloads.py
"""

import json
import os

import numpy as np
import pytest

from pointdet import Detector
from pointdet.catalogue import entries

pytestmark = pytest.mark.skipif(
    os.environ.get("POINTDET_TEST_DOWNLOADS") != "1",
    reason="downloads from the internet; set POINTDET_TEST_DOWNLOADS=1",
)


def assert_finds_the_cars(shared, name):
    """The cars are those near the sensor of which OpenPCDet's SECOND is sure."""
    line = json.loads((shared / "expected/second_kitti.drive.jsonl").read_text().splitlines()[-1])
    cars = [
        box
        for box in line["boxes"]
        if box["label"] == "Car" and box["score"] > 0.7 and np.hypot(*box["center"][:2]) < 30
    ]
    with Detector(name, score_threshold=0.2) as detector:
        ((_, boxes),) = detector.stream(shared / f"data/kitti_drive/{line['frame']}.bin")
    are_cars = np.array([str(label).lower() == "car" for label in boxes.labels], bool)

    def is_found(car):
        near = np.linalg.norm(boxes.centers - car["center"], axis=1) < 1
        # The wrong box convention swaps length and width, or turns the box.
        as_large = (np.abs(boxes.sizes - car["size"]) < [1.2, 0.6, 0.6]).all(axis=1)
        parallel = np.abs(np.sin(boxes.yaws - car["yaw"])) < 0.3
        return (are_cars & near & as_large & parallel).any()

    assert len(cars) >= 4
    assert sum(map(is_found, cars)) >= 0.6 * len(cars)


@pytest.mark.parametrize("name", [entry.name for entry in entries() if entry.downloads])
def test_a_published_model_finds_the_cars(shared, name):
    assert_finds_the_cars(shared, name)
