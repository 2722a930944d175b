import json
import os
import random
import resource
import signal
import subprocess
import time
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

from pointdet.errors import ConfigError, EngineError, InputError
from pointdet.host.record import read_record, record_path, write_record
from pointdet.recordings.provenance import format_1_digest
from pointdet.runs import Output, open_run
from pointdet.specs import RecordingSpec
from tests.results.samples import make_boxes
from tests.runs.fakes import FakeDetector, command_line, detect, fake_job, write_frames


def cut(job, out, size):
    detect(job, out, overwrite=True)
    out.write_bytes(out.read_bytes()[:size])


@pytest.mark.parametrize("sweeps", [1, 3])
def test_a_file_cut_at_any_byte_is_finished_as_if_undisturbed(frames, out, sweeps):
    job = replace(fake_job(frames, sweeps=sweeps), recording=RecordingSpec(static=sweeps > 1))
    whole = detect(job, out).tally, out.read_bytes()
    size, line = len(whole[1]), whole[1].index(b"\n")
    for end in [0, line, line + 1, size - 1, size, *random.Random(0).sample(range(size), 10)]:
        out.write_bytes(whole[1][:end])
        run = detect(job, out, resume=True)
        assert (run.tally, out.read_bytes()) == whole
        assert run.resumed == whole[1][:end].count(b"\n")


@pytest.mark.parametrize(("number", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_process_stopped_at_a_random_moment(frames, out, undisturbed, number, status):
    process = subprocess.Popen(
        command_line(frames, "--out", out, seconds=0.1),
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while process.poll() is None and not (out.exists() and out.stat().st_size):
        time.sleep(0.01)
    time.sleep(random.Random(int(number)).uniform(0, 0.5))
    process.send_signal(number)
    message = process.communicate()[1]
    assert process.returncode == status
    assert (b"--resume" in message) == (number == signal.SIGINT)
    assert 0 < detect(fake_job(frames), out, resume=True).resumed < 40
    assert out.read_bytes() == undisturbed


def test_a_full_disk(frames, out, undisturbed):
    process = subprocess.run(
        command_line(frames, "--out", out),
        capture_output=True,
        text=True,
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},  # The limit would cut .pyc files.
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000)),
    )
    assert process.returncode == 1
    assert "--resume" in process.stderr and "Traceback" not in process.stderr
    assert out.read_bytes() == undisturbed[:3000]
    detect(fake_job(frames), out, resume=True)
    assert out.read_bytes() == undisturbed


@pytest.mark.parametrize(
    ("detector", "recording", "message"),
    [
        ({"fingerprint": "retrained"}, {}, "model_fingerprint changed"),
        ({"precision": "fp16"}, {}, "precision was fp32, is fp16"),
        ({"backend": "cuda"}, {}, "backend"),
        ({"score_threshold": ["0.5"]}, {}, "score_threshold"),
        ({}, {"all_round": True}, "all_round"),
        ({}, {"layout": "y,x,z,intensity"}, "layout"),
    ],
)
def test_another_model_or_setting_is_refused(frames, out, detector, recording, message):
    cut(fake_job(frames), out, 1000)
    job = replace(fake_job(frames, **detector), recording=RecordingSpec(**recording))
    with pytest.raises(ConfigError, match=message):
        detect(job, out, resume=True)
    assert out.stat().st_size == 1000


def test_moved_data_resumes_and_other_data_of_the_same_shape_does_not(frames, out, undisturbed):
    cut(fake_job(frames), out, 1000)
    with pytest.raises(ConfigError, match="inputs changed"):
        detect(fake_job(write_frames(out.parent / "other", 40, seed=1)), out, resume=True)
    detect(fake_job(frames.rename(out.parent / "moved")), out, resume=True)
    assert out.read_bytes() == undisturbed


@pytest.mark.parametrize("sweeps", [1, 3])
@pytest.mark.parametrize("stop_after", [None, 1, 5, 6])
def test_failed_frames_are_tried_again(frames, out, sweeps, stop_after):
    job = replace(fake_job(frames, sweeps=sweeps), recording=RecordingSpec(static=sweeps > 1))
    whole = detect(job, out).tally, out.read_bytes()
    away = [frames / f"{index:06d}.bin" for index in (*range(5, 10), 20, 39)]
    with open_run(job, Output(out, overwrite=True)) as run:
        for path in away:
            path.rename(path.with_suffix(".away"))
        assert sum("error" in line for line in run) == 7
    for path in away:
        path.with_suffix(".away").rename(path)
    with open_run(job, Output(out, resume=True)) as run:
        assert run.retried == 7 + 2 * (sweeps - 1)
        list(islice(run, stop_after))
    assert out.read_bytes().count(b'"error"') <= 7 - (stop_after or 7) * (sweeps == 1)
    assert (detect(job, out, resume=True).tally, out.read_bytes()) == whole


def test_a_gpus_lines_are_kept_up_to_a_fault_within_their_batch(
    frames, out, undisturbed, monkeypatch
):
    job, answers = fake_job(frames, backend="cuda"), FakeDetector.find

    def faulty(self, cloud):
        if self.seen == 13:
            raise EngineError("The GPU fell off the bus.")
        return answers(self, cloud)

    with monkeypatch.context() as patch, pytest.raises(EngineError):
        patch.setattr(FakeDetector, "find", faulty)
        patch.setattr("pointdet.backends.loaded_engine.IN_FLIGHT", 1)
        detect(job, out)
    run = detect(job, out, resume=True)
    assert (run.resumed, run.tally.frames, out.read_bytes()) == (13, 40, undisturbed)


def test_a_file_that_failed_may_be_mended_and_no_other(frames, out, undisturbed):
    path, whole = frames / "000007.bin", (frames / "000007.bin").read_bytes()
    path.write_bytes(whole[:-1])
    assert detect(fake_job(frames), out).tally.failed == 1
    run = detect(fake_job(frames), out, resume=True)
    assert (run.resumed, run.retried, run.tally.failed) == (39, 1, 1)
    path.write_bytes(whole)
    detect(fake_job(frames), out, resume=True)
    assert out.read_bytes() == undisturbed
    path.write_bytes(whole[:-16])
    with pytest.raises(ConfigError, match=r"inputs changed.*000007"):
        detect(fake_job(frames), out, resume=True)


def test_the_file_stays_locked_after_its_lines_are_replaced(frames, out):
    out_of_reach = b'{"frame":"000000","boxes":[],"error":"away"}\n'
    detect(fake_job(frames), out)
    out.write_bytes(out_of_reach)
    write_record(out, replace(read_record(out), starts_with=out_of_reach.decode()))
    with open_run(fake_job(frames), Output(out, resume=True)) as run:
        list(islice(run, 3))
        with pytest.raises(ConfigError, match="Another process"):
            detect(fake_job(frames), out, overwrite=True)


def test_a_resumed_run_keeps_the_set_up_that_it_began_with(frames, out, undisturbed, monkeypatch):
    cut(fake_job(frames), out, 1000)
    monkeypatch.setattr("pointdet.sensor.estimate.Estimator.estimate", None)
    detect(fake_job(frames), out, resume=True)
    assert out.read_bytes() == undisturbed


def test_edited_or_unrecorded_results_are_left_alone(frames, out, undisturbed):
    detect(fake_job(frames), out)
    lines = undisturbed.splitlines(keepends=True)
    for edited, message in [
        (lines[:2] + lines[3:9], "line 3 holds frame '000003'"),
        (lines + lines[-1:], "line 41 .* has ended"),
        ([lines[0], b"\0\0\n", lines[2]], "line 2"),
    ]:
        out.write_bytes(b"".join(edited))
        with pytest.raises(InputError, match=message):
            detect(fake_job(frames), out, resume=True)
        assert out.read_bytes() == b"".join(edited)
    record_path(out).unlink()
    with pytest.raises(ConfigError, match="record is missing"):
        detect(fake_job(frames), out, resume=True)


def test_resume_with_no_file_begins_the_run(frames, out, undisturbed):
    detect(fake_job(frames), out, resume=True)
    assert out.read_bytes() == undisturbed


def test_two_runs_cannot_share_a_file(frames, out, undisturbed):
    with open_run(fake_job(frames), Output(out)) as run:
        for index, _ in enumerate(run):
            if index == 5:
                with pytest.raises(ConfigError, match="Another process"):
                    detect(fake_job(frames), out, overwrite=True)
    assert out.read_bytes() == undisturbed


# As release 0.1 wrote it for two empty files. Later releases must still resume it.
FIRST_RECORD = """
{"format": 1, "pointdet": "0.1.0", "identity": {"model": "fake", "model_fingerprint": "first",
"backend": "cpu", "precision": "fp32", "score_threshold": {"Car": 0.1, "Pedestrian": 0.1,
"Cyclist": 0.1}, "sensor": {"intensity": {}}, "all_round": false, "sweeps": 1, "static": false,
"rate": 10.0, "poses": null, "frames": 2,
"inputs": "91e700b373b7f71d557634bc17f6e885493fd42848b1059524ddab04c35e25de"}, "kitti_out": null}
"""


def test_format_1_goes_on_with_frames_out_of_the_models_range(tmp_path, out, monkeypatch):
    monkeypatch.setattr(FakeDetector, "find", lambda *_: make_boxes())
    for name in ("a.bin", "b.bin"):
        behind = np.random.default_rng(0).uniform([-40, -9, -1, 0], [-5, 9, 0, 1], (20_000, 4))
        behind.astype("f4").tofile(tmp_path / name)
    record = json.loads(FIRST_RECORD)
    files = [str(tmp_path / name) for name in ("a.bin", "b.bin")]
    record["identity"]["inputs"] = format_1_digest(files, ["a", "b"])
    out.write_text('{"frame":"a","boxes":[]}\n')
    record_path(out).write_text(json.dumps(record))
    run = detect(fake_job(tmp_path), out, resume=True)
    assert (run.tally.frames, run.tally.failed) == (2, 0)


def test_the_first_record_format_resumes(tmp_path, out):
    for name in ("a.bin", "b.bin"):
        (tmp_path / name).touch()
    out.write_text('{"frame":"a","boxes":[]}\n')
    record_path(out).write_text(FIRST_RECORD)
    run = detect(fake_job(tmp_path), out, resume=True)
    assert (run.resumed, run.tally.frames) == (1, 2)
    record_path(out).write_text(FIRST_RECORD.replace('"format": 1', '"format": 3'))
    with pytest.raises(InputError, match="has format 3"):
        detect(fake_job(tmp_path), out, resume=True)
