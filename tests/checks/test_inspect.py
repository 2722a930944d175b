import json

import numpy as np
import pytest
from typer.testing import CliRunner

from pointdet.cli import make_app
from pointdet.errors import InputError
from pointdet.sensor import read_sensor
from tests.recordings.samples import MarkerDetector, marked, street
from tools.point_writers import as_records, write_mcap, write_ros1


def inspect(*arguments):
    return CliRunner().invoke(make_app(("inspect",)), ["inspect", *map(str, arguments)])


def test_the_findings_and_a_yaml_that_makes_the_recording_suit_the_model(tmp_path):
    points = (marked((12, 2, -1)) - np.float32([0, 0, 1, 0])) * np.float32([1e3, 1e3, 1e3, 255])
    write_mcap(bag := tmp_path / "a.mcap", {"/lidar": [as_records(points)] * 3})
    result = inspect(bag, "--model", "second_kitti", "--json", "--out", tmp_path / "s.yaml")
    found = json.loads(result.stdout)
    assert result.exit_code == 0
    assert (found["frames"], found["topics_read"]) == (3, ["/lidar"])
    assert found["rate_hz"] == pytest.approx(10, abs=1e-3)
    assert found["ground_height"] == pytest.approx(2.73, abs=0.05)
    assert found["fields"]["intensity"][2] == 255
    x, y, z, _ = street().T
    inside = (np.minimum(abs(x), abs(y)) < 40) & (np.maximum(abs(x), abs(y)) < 70.4) & (z < 1)
    assert found["covered_share"] == pytest.approx(inside.mean(), abs=0.01)
    assert read_sensor(tmp_path / "s.yaml").as_dict() == found["sensor"]
    _, boxes = next(MarkerDetector().stream(bag, sensor=tmp_path / "s.yaml"))
    np.testing.assert_allclose(boxes.centers, [[12, 2, -2]], atol=1e-4)
    text = inspect(bag, "--model", "second_kitti").stdout
    assert all(part in text for part in ("3 at 10 Hz", "four sides", "units: mm", "/lidar"))


def test_several_lidars_are_listed_as_plain_text_and_the_choice_is_saved(tmp_path):
    clouds = [as_records(street())]
    write_ros1(bag := tmp_path / "a.bag", {"/front": clouds, "/rear\x1b[2J": clouds})
    result = inspect(bag)
    assert result.exit_code == 0
    assert all(part in result.stdout for part in ("/speed", r"/rear\x1b[2J", "--topic"))
    assert inspect(bag, "--out", tmp_path / "s.yaml").exit_code == 1
    assert inspect(bag, "--topic", "/front", "--out", tmp_path / "s.yaml").exit_code == 0
    assert read_sensor(tmp_path / "s.yaml").topic == "/front"


def test_points_out_of_the_models_range_are_still_described(tmp_path):
    (street() + np.float32([5000, 0, 0, 0])).tofile(tmp_path / "0.bin")
    result = inspect(tmp_path)
    assert result.exit_code == 0
    assert all(part in result.stdout for part in ("0% of points", "would refuse", "map coord"))


def test_an_unreadable_frame_is_reported_beside_the_findings(tmp_path):
    street().tofile(tmp_path / "0.bin")
    (tmp_path / "1.bin").write_bytes(street().tobytes()[:-1])
    result = inspect(tmp_path)
    assert "Ground" in result.stdout
    assert isinstance(result.exception, InputError)
    assert "1.bin" in str(result.exception)
