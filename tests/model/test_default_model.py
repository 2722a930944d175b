"""Which model runs when none is named, and what is particular to the default one."""

import numpy as np
import pytest

from pointdet import Boxes, Detector
from pointdet.errors import ConfigError, WeightsError
from pointdet.model import CONFIGS, load_model, model_for_weights, model_info, read_config
from pointdet.results import read_results
from pointdet.weights import read_weights, write_wts
from tests.recordings.samples import street
from tests.support.engines import run
from tests.support.networks import seeded_weights
from tools.stub_detector import StubDetector


@pytest.mark.parametrize("name", ["second_kitti", "centerpoint_street"])
def test_weights_alone_pick_their_model(name):
    assert read_config(None, CONFIGS / f"{name}.wts.gz").name == name
    assert read_config(None).name == "centerpoint_street"


def test_weights_that_fit_two_models_ask_and_those_that_fit_none_name_the_nearest(tmp_path):
    write_wts(tmp_path / "ssd.wts", seeded_weights(read_config("se_ssd_kitti")))
    with pytest.raises(ConfigError, match=r"cia_ssd_kitti and se_ssd_kitti alike.*--model"):
        model_for_weights(tmp_path / "ssd.wts")
    tensors = seeded_weights(read_config("pointpillars_kitti"))
    del tensors["dense_head.conv_cls.bias"]
    write_wts(tmp_path / "pillars.wts", tensors)
    with pytest.raises(WeightsError, match=r"(?s)fit pointpillars_kitti.*missing: dense_head"):
        load_model(None, tmp_path / "pillars.wts")


def test_a_run_of_the_earlier_default_resumes_with_it(tmp_path):
    points = street()
    for index in range(2):
        points[(points[:, 0] > 5) & (points[:, 0] < 20)].tofile(tmp_path / f"{index}.bin")
    out = tmp_path / "out" / "results.jsonl"
    out.parent.mkdir()
    _, printed = run("detect", tmp_path, "--model", "second_kitti", "--out", out)
    whole = out.read_bytes()
    assert "from a score of 0.1 (Car" in printed and len(read_results(out)[1].boxes)
    out.write_bytes(whole[: whole.index(b"\n") + 1])
    assert "second_kitti on" in run("detect", tmp_path, "--out", out, "--resume")[1]
    assert out.read_bytes() == whole


@pytest.mark.parametrize(("model", "kept"), [("centerpoint_street", 2), ("pointpillars_kitti", 3)])
@pytest.mark.parametrize("height", [0, 5])
def test_only_the_vehicle_that_carries_the_sensor_is_dropped(model, kept, height):
    cars = [[0.5, 0, -1, 4, 2, 1.5, 0], [0, 2.5, -1, 4, 2, 1.5, 0], [12, 0, -1, 4, 2, 1.5, 0]]
    detector = StubDetector(model_info(model), lambda _: Boxes.from_array(cars, ["Car"] * 3))
    mount = {"translation": [0, 0, height], "to": "model"}
    points = street() - np.float32([0, 0, height, 0])
    [(_, boxes)] = detector.stream([points], sensor={"mount": mount}, all_round=False)
    assert len(boxes) == (3 if height else kept)  # A car under a pole stays.
    assert len(detector(street())) == kept


def test_the_default_model_finds_cars_behind_the_sensor_in_one_pass(shared):
    tensors = read_weights(shared / "street/centerpoint_street.pth")
    bundled = read_weights(CONFIGS / "centerpoint_street.wts.gz")
    assert all(np.array_equal(bundled[name], tensors[name].ravel()) for name in tensors)
    sweep = np.fromfile(min((shared / "data/kitti_drive").glob("*.bin")), "f4").reshape(-1, 4)
    with Detector() as detector:
        boxes = detector(sweep)
    ahead = boxes[(boxes.labels == "Car") & (boxes.scores > 0.5)].centers[:, 0] > 0
    assert min(ahead.sum(), (~ahead).sum()) >= 3
