"""A sensor's set-up on single calls, and feeds that are still arriving."""

import json
from array import array
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest

from pointdet import Detector
from pointdet.backends.building import build_engine, build_options
from pointdet.boxes.agreement import compare_boxes
from pointdet.errors import ConfigError, InputError
from pointdet.results import read_results
from pointdet.sensor import Mount
from tests.recordings.samples import MarkerDetector, marked
from tests.support.engines import run, write_model
from tests.support.kernel_runner import needs_gpu
from tests.support.networks import cloud, small_detector
from tools.point_writers import OUSTER, as_records, cloud_message

on_both = pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=needs_gpu)])
MOUNT = {"translation": [0.5, -0.25, 0.125], "rotation_deg": [0, 0, 20], "to": "model"}
SENSOR = {"mount": MOUNT, "intensity": {"full_scale": 255}}
POINTS = cloud(0, 600)


@cache
def engine(backend):
    return build_engine(small_detector(), build_options(backend, "fp32"))


def as_the_sensor_sees(points):
    to_sensor = np.linalg.inv(Mount(**MOUNT).transform())
    xyz = points[:, :3] @ to_sensor[:3, :3].T + to_sensor[:3, 3]
    return np.float32(np.column_stack([xyz, points[:, 3] * 255])), to_sensor


def assert_agree(found, expected):
    agreement = compare_boxes([found], [expected], "fp32", 0)
    assert agreement.counted > 10 and agreement.agrees


@on_both
def test_records_and_messages_give_their_fields_by_name(backend):
    detector, records = Detector.from_engine(engine(backend)), as_records(POINTS, OUSTER)
    message = cloud_message(records, 2, 0)
    stamp = SimpleNamespace(stamp=SimpleNamespace(secs=1, nsecs=0), frame_id="")
    others = {"data": array("B", records.tobytes())}, {"data": records.tobytes(), "header": stamp}
    given = [records, message, *(SimpleNamespace(**vars(message) | other) for other in others)]
    for boxes in [detector(records), *detector.map(given)]:
        np.testing.assert_array_equal(boxes.array, detector(POINTS).array)
    with pytest.raises(InputError, match=r"field intensity, but the cloud .* `layout`"):
        detector(records[["x", "y", "z"]])
    records["intensity"] *= 255
    with pytest.raises(InputError, match='sensor="auto"'):
        detector(records)


@on_both
def test_a_sensor_applies_once_to_calls_and_to_streams(backend):
    detector = Detector.from_engine(engine(backend), sensor=SENSOR)
    points, to_sensor = as_the_sensor_sees(POINTS)
    assert not len(detector(points[:0])) and detector.setup is None
    boxes = detector(points)
    assert detector.setup.to_model is not None and detector.setup.passes == 1
    assert_agree(boxes, detector.bare(POINTS).transformed(to_sensor))
    first, refusal, last = detector.map([points, points[:, :2], points])
    [(_, streamed)] = detector.stream([points])
    assert isinstance(refusal, InputError)
    for again in (first, last, streamed):
        np.testing.assert_array_equal(again.array, boxes.array)
    detector.score_threshold = 1
    assert not len(detector(points)) and not len(detector.bare(POINTS))
    interface = {"shape": (5, 4), "typestr": "<f4", "data": (0, False)}
    with pytest.raises(ConfigError, match="on a GPU"):
        detector(SimpleNamespace(__cuda_array_interface__=interface))


def test_an_engine_keeps_its_sensor(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    points, _ = as_the_sensor_sees(POINTS)
    np.save("0.npy", points)
    (tmp_path / "roof.yaml").write_text(json.dumps({"sensor": SENSOR}))
    model = write_model(tmp_path, small_detector())
    run("build", "--model", model, "--backend", "cpu", "--sensor", "roof.yaml", "--out", "e")
    (tmp_path / "roof.yaml").unlink()
    expected = Detector.from_engine(engine("cpu"), sensor=SENSOR)(points)
    assert_agree(Detector.from_engine("e")(points), expected)
    assert run("detect", "0.npy", "--engine", "e", "--out", "r.jsonl")[0] == 0
    assert_agree(read_results("r.jsonl")[0].boxes, expected)


@pytest.mark.parametrize("blank", [0, 2])
def test_a_feed_is_answered_before_its_next_cloud_is_asked_for(blank):
    answered = []

    def driver():
        for index in range(5):
            assert len(answered) == index
            yield marked((10 + index, 0, -1))[: 0 if index < blank else None] * [1, 1, 1, 255]

    for _, boxes in MarkerDetector().stream(driver()):
        answered.append(boxes.centers[:, 0].tolist())
    assert answered == [[] if index < blank else [10 + index] for index in range(5)]
