"""Resuming with a real model: what may change between the two halves of a run, and what not."""

import json
from dataclasses import replace

import pytest
import yaml

from pointdet.errors import ConfigError
from pointdet.host.record import record_path
from pointdet.runs import Job
from pointdet.specs import DetectorSpec, RecordingSpec
from tests.backends.test_engine_files import file_of, saved
from tests.results.samples import CALIBRATION
from tests.runs.fakes import detect
from tests.support.engines import run, write_model
from tests.support.networks import cloud, small_detector

# As release 0.1.0 wrote them for `job`, which it found in a folder that has since gone.
FIRST_RECORD = """
{"format": 1, "pointdet": "0.1.0", "identity": {"model": "small", "model_fingerprint":
"426d6a66843a28dddc2618499c72b5f2ddfbc76973e3ed5eacd1ca5933ff89d2", "backend": "cpu", "precision":
"fp32", "score_threshold": {"a": 0.5, "b": 0.5}, "sensor": {"intensity": {"full_scale": 255.0},
"crop": {"camera_view": "/gone/calib.cal"}}, "all_round": false, "sweeps": 1, "static": false,
"rate": 10.0, "poses": null, "frames": 3, "inputs":
"539e958e5bc8e3bb979bd63ad987e28146234e284a0f93821785aa93a5c58377"}, "kitti_out": null}
"""
FIRST_SCORES = [0.7607, 0.83548, 0.69482]  # each frame's best


@pytest.fixture
def job(tmp_path):
    (data := tmp_path / "data").mkdir()
    for index in range(3):
        (cloud(index, clusters=12) * [1, 1, 1, 255]).astype("f4").tofile(data / f"{index}.bin")
    (data / "calib.cal").write_text(CALIBRATION)
    model = DetectorSpec(str(write_model(tmp_path, small_detector())), backend="cpu")
    return Job([data], model, RecordingSpec(camera_view=data / "calib.cal"))


def begin(job, out):
    detect(job, out)
    whole = out.read_bytes()
    out.write_bytes(whole[: whole.index(b"\n") + 1])
    return whole


def begin_as_released(out, camera_view="/gone/calib.cal"):
    out.write_text('{"frame":"0","boxes":[]}\n')
    record_path(out).write_text(FIRST_RECORD.replace("/gone/calib.cal", str(camera_view)))


def edit_model(path, **settings):
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | settings))


def test_the_data_and_the_model_may_move_and_capacities_change(job, out, tmp_path):
    whole = begin(job, out)
    data = (tmp_path / "data").rename(tmp_path / "moved")
    edit_model(model := (tmp_path / "mine.yaml").rename(tmp_path / "b.yaml"), max_points=7, name="")
    detector = replace(job.detector, model=str(model))
    detect(Job([data], detector, RecordingSpec(camera_view=data / "calib.cal")), out, resume=True)
    assert out.read_bytes() == whole


def test_another_intensity_scale_is_refused(job, out, tmp_path):
    begin(job, out)
    edit_model(tmp_path / "mine.yaml", intensity_max=255)
    with pytest.raises(ConfigError, match=r"intensity_max was 1\.0, is 255"):
        detect(job, out, resume=True)


@pytest.mark.parametrize("as_folder", [False, True])
def test_another_calibration_under_the_same_name_is_refused(job, out, tmp_path, as_folder):
    (folder := tmp_path / "calib").mkdir()
    for index in range(3):
        (changed := folder / f"{index}.txt").write_text(CALIBRATION)
    job = replace(job, recording=RecordingSpec(camera_view=folder if as_folder else changed))
    begin(job, out)
    changed.write_text(CALIBRATION + "\nimage_size: 600 300\n")
    with pytest.raises(ConfigError, match="camera_view changed"):
        detect(job, out, resume=True)


@pytest.mark.parametrize("from_engine", [False, True])
def test_a_released_run_goes_on_as_it_began(job, out, tmp_path, from_engine):
    if from_engine:
        run("build", "--model", job.detector.model, "--backend", "cpu", "--out", tmp_path / "e")
        job = replace(job, detector=DetectorSpec(engine=tmp_path / "e"))
    begin_as_released(out)
    assert detect(job, out, resume=True).resumed == 1
    lines = [json.loads(line) for line in out.read_text().splitlines()[1:]]
    assert [line["boxes"][0]["score"] for line in lines] == pytest.approx(
        FIRST_SCORES[1:], abs=2e-5
    )
    assert detect(job, out, resume=True).resumed == 3


def test_a_released_run_refuses_other_weights_and_another_calibration(job, out, tmp_path):
    (other := tmp_path / "other.cal").write_text(CALIBRATION + "\nimage_size: 600 300\n")
    begin_as_released(out, other)
    with pytest.raises(ConfigError, match="camera_view changed"):
        detect(job, out, resume=True)
    begin_as_released(out)
    parts = saved("cpu")
    parts["json"]["/header"]["info"]["fingerprint"] = "0" * 64
    retrained = DetectorSpec(engine=file_of(parts, tmp_path / "e"))
    with pytest.raises(ConfigError, match="model_fingerprint changed"):
        detect(replace(job, detector=retrained), out, resume=True)
