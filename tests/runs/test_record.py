"""The record beside an output says who wrote it, whether its run finished, and from what."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from itertools import islice

import numpy as np
import psutil
import pytest

from pointdet.conversion import export_results
from pointdet.errors import ConfigError, InputError
from pointdet.host.outputs import output_file, output_folder
from pointdet.host.record import read_record, record_path
from pointdet.runs import Output, open_run
from pointdet.specs import RecordingSpec
from pointdet.tracking import track_file
from pointdet.viewer import open_scenes, render
from tests.runs.fakes import command_line, detect, fake_job, write_frames

LABELS = '{"frame":"000000","boxes":[]}\n'


def pointdet(*arguments):
    return [sys.executable, "-m", "pointdet", *map(str, arguments)]


def stopped(frames, out, after=8):
    with open_run(fake_job(frames), Output(out)) as run:
        list(islice(run, after))


def names_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


def test_users_files_that_look_like_ours_are_never_replaced(frames, out, tmp_path):
    detect(fake_job(frames), out)
    (table := tmp_path / "weather.csv").write_text("frame,weather\n1,rain\n")
    (labels := tmp_path / "labels.jsonl").write_text(LABELS)
    with pytest.raises(ConfigError, match="no record lists it"):
        export_results(out, table, overwrite=True)
    with pytest.raises(ConfigError, match="no record lists it"):
        track_file(out, labels, overwrite=True)
    with pytest.raises(ConfigError, match="no record lists it"):
        detect(fake_job(frames), labels, overwrite=True)
    assert (table.read_text(), labels.read_text()) == ("frame,weather\n1,rain\n", LABELS)


@pytest.mark.parametrize("finished", [False, True])
@pytest.mark.parametrize("text", [LABELS, "my notes"])
def test_a_record_that_was_left_behind_vouches_for_no_other_file(frames, out, finished, text):
    stopped(frames, out, after=None if finished else 8)
    out.write_text(text)
    with pytest.raises(ConfigError, match="pointdet's own"):
        detect(fake_job(frames), out, overwrite=True)
    with pytest.raises(ConfigError, match="does not start as its record"):
        detect(fake_job(frames), out, resume=True)
    assert out.read_text() == text


def test_results_piped_over_an_earlier_runs_are_not_taken_for_that_runs(frames, out, tmp_path):
    other = write_frames(tmp_path / "other", 40, seed=1)
    detect(fake_job(frames), out)
    detect(fake_job(other), piped := out.with_name("piped.jsonl"))
    piped.replace(out)
    assert len(open_scenes(other, results=out)) == 40
    track_file(out, tracks := out.with_name("tracks.jsonl"))
    assert not read_record(tracks).paths
    with pytest.raises(ConfigError, match="does not start as its record"):
        detect(fake_job(frames), out, resume=True)


def test_results_that_lost_a_line_by_hand_are_not_replaced(frames, out):
    detect(fake_job(frames), out)
    lines = out.read_text().splitlines(True)
    out.write_text(edited := "".join(lines[:5] + lines[6:]))
    with pytest.raises(ConfigError, match="it has changed"):
        detect(fake_job(frames), out, overwrite=True)
    assert out.read_text() == edited


def test_results_that_were_corrected_in_place_are_not_replaced(frames, out):
    detect(fake_job(frames), out)
    out.write_text(corrected := "Van".join(out.read_text().rsplit("Car", 1)))
    detect(fake_job(frames), out, resume=True)
    with pytest.raises(ConfigError, match="it has changed"):
        detect(fake_job(frames), out, overwrite=True)
    assert out.read_text() == corrected


def test_a_stopped_run_is_refused_unless_asked_for_and_so_is_all_made_from_it(frames, out):
    stopped(frames, out)
    tracks, table = out.with_name("tracks.jsonl"), out.with_name("boxes.csv")
    for convert, source, target in [
        (track_file, out, tracks),
        (export_results, tracks, table),
        (export_results, table, table.with_suffix(".parquet")),
    ]:
        with pytest.raises(InputError, match=r"only 8 of its run's 40 frames.*--resume.*--partial"):
            convert(source, target)
        assert not target.exists()
        convert(source, target, partial=True)
    detect(fake_job(frames), out, resume=True)
    track_file(out, tracks, overwrite=True)
    assert export_results(tracks, table, overwrite=True).frames == 40


def test_a_stopped_run_may_be_replaced(frames, out, undisturbed):
    stopped(frames, out)
    detect(fake_job(frames), out, overwrite=True)
    assert out.read_bytes() == undisturbed


def test_tracks_and_exports_know_their_recording(frames, out, tmp_path):
    other = write_frames(tmp_path / "other", 40, seed=1)
    tracks, table, folder = (tmp_path / name for name in ("tracks.jsonl", "boxes.csv", "scene"))
    detect(fake_job(frames), out)
    track_file(out, tracks)
    export_results(tracks, table)
    export_results(tracks, folder, "sustechpoints", clouds=frames)
    for boxes in (tracks, table, folder):
        assert read_record(boxes).confident_score == 0.5
        assert len(open_scenes(frames, labels=boxes)) == 40
        for refused in ({"results": boxes}, {"labels": boxes}):
            with pytest.raises(InputError, match="made from other data"):
                open_scenes(other, **refused)
        with pytest.raises(InputError, match="made from other data"):
            export_results(boxes, tmp_path / "wrong.zip", "cvat", clouds=other)
    copy = shutil.copytree(folder, tmp_path / "copy", copy_function=shutil.copyfile)
    assert export_results(copy, tmp_path / "custom", "openpcdet").frames == 40  # its own clouds
    export_results(tracks, copy, "cvat", overwrite=True)


@pytest.mark.parametrize("keeps_the_runs_record", [False, True])
def test_tracks_do_not_pass_for_a_finished_run(frames, out, keeps_the_runs_record):
    detect(fake_job(frames), first := out.with_name("first.jsonl"))
    detect(fake_job(frames), out)
    record = json.loads(record_path(out).read_text())
    del record["starts_with"], record["checksums"]
    track_file(first, out, overwrite=True)
    if keeps_the_runs_record:  # as release 0.1 left it
        record_path(out).write_text(json.dumps(record))
    with pytest.raises(ConfigError, match="holds tracks"):
        detect(fake_job(frames), out, resume=True)


@pytest.mark.parametrize("sweeps", [1, 3])
def test_a_frame_that_changed_but_kept_its_size_is_detected_again(frames, out, sweeps, monkeypatch):
    monkeypatch.setattr("pointdet.recordings.provenance._SAMPLED_FILES", 4)
    job = replace(fake_job(frames, sweeps=sweeps), recording=RecordingSpec(static=sweeps > 1))
    detect(job, out)
    before, path = out.read_bytes(), frames / "000007.bin"
    (np.fromfile(path, "f4").reshape(-1, 4) + np.float32([1, 0, 0, 0])).tofile(path)
    with open_run(job, Output(out, resume=True)) as run:  # Stopping here must hide nothing.
        assert run.retried == sweeps
    assert detect(job, out, resume=True).retried == sweeps
    detect(job, fresh := out.with_name("fresh.jsonl"))
    assert before != out.read_bytes() == fresh.read_bytes()
    assert detect(job, out, resume=True).retried == 0
    copy = shutil.copytree(frames, out.parent / "copy", copy_function=shutil.copyfile)
    assert detect(replace(job, paths=[copy]), out, resume=True).resumed == 40


@pytest.mark.parametrize("workers", [None, 2])
def test_start_and_stop_give_those_lines_of_the_whole_run(frames, out, workers):
    whole = replace(fake_job(frames, sweeps=3), recording=RecordingSpec(static=True))
    detect(whole, everything := out.with_name("all.jsonl"))
    lines, job = everything.read_bytes().splitlines(True)[25:33], replace(whole, start=25, stop=33)
    detect(job, out, workers)
    assert out.read_bytes() == b"".join(lines)
    assert track_file(out).frames == 8  # It is a finished run.
    out.write_bytes(b"".join(lines[:3]))
    with pytest.raises(ConfigError, match="start was 25, is not given"):
        detect(whole, out, resume=True)
    assert detect(job, out, resume=True).resumed == 3 and out.read_bytes() == b"".join(lines)
    with pytest.raises(ConfigError, match="leave no frame: the recording has 40"):
        detect(replace(whole, start=40), None)


@pytest.mark.parametrize(("name", "to"), [("a.csv", None), ("a", "cvat"), ("a.zip", "cvat")])
def test_a_second_writer_is_refused(frames, out, name, to):
    detect(fake_job(frames), out)
    path = out.with_name(name)
    with (output_file if path.suffix else output_folder)(path, overwrite=False) as draft:
        with pytest.raises(ConfigError, match="Another process is writing"):
            export_results(out, path, to, overwrite=True)
        (draft if path.suffix else draft / "one").write_text("the first")
    assert (path if path.suffix else path / "one").read_text() == "the first"


@pytest.mark.parametrize("name", ["a", "a.zip"])
def test_the_next_export_clears_what_a_killed_one_left(frames, out, tmp_path, name):
    detect(fake_job(frames), out)
    script = (
        "import os, sys; from pointdet.conversion import cvat, export_results; "
        "cvat._meta = lambda *_, **__: os.kill(os.getpid(), 9); export_results(*sys.argv[1:])"
    )
    killed, clean = tmp_path / "killed", tmp_path / "clean"
    status = subprocess.run([sys.executable, "-c", script, out, killed / name, "cvat"]).returncode
    assert status == -signal.SIGKILL and len(names_in(killed)) > 40
    for folder in (killed, clean):
        export_results(out, folder / name, "cvat")
    assert names_in(killed) == names_in(clean)


@pytest.mark.parametrize("name", ["v.mp4", "p.png", "pictures"])
def test_a_full_disk_is_reported_with_the_users_path(frames, tmp_path, name):
    (folder := tmp_path / "out").mkdir()
    process = subprocess.run(
        pointdet("view", frames, "--points-only", "--stop", 3, "--out", folder / name),
        capture_output=True,
        text=True,
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},  # The limit would cut .pyc files.
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000)),
    )
    assert process.stderr == f"error: Cannot use {folder / name}: File too large.\n"
    assert process.returncode == 1 and not names_in(folder)


@pytest.mark.parametrize("output", [output_file, output_folder])
def test_a_read_only_folder_is_reported_with_the_users_path(tmp_path, output):
    tmp_path.chmod(0o555)
    if os.access(tmp_path, os.W_OK):
        pytest.skip("the superuser may write anywhere")
    with pytest.raises(PermissionError) as caught, output(tmp_path / "a", overwrite=False):
        pass
    assert caught.value.filename == str(tmp_path / "a")


def test_pictures_join_a_folder_with_other_files(frames, tmp_path):
    (folder := tmp_path / "report").mkdir()
    (folder / "notes.txt").write_text("mine")
    for start in (0, 1, 0):
        render(open_scenes(frames, start=start, stop=start + 1), folder)
    assert names_in(folder) == [".pointdet", "000000.png", "000001.png", "notes.txt"]


def test_workers_end_with_a_killed_run_even_in_the_middle_of_a_frame(frames, out, tmp_path):
    (log := tmp_path / "log").mkdir()
    process = subprocess.Popen(
        command_line(frames, "--out", out, "--workers", 2, seconds=600, log=log)
    )
    while process.poll() is None and len(names_in(log)) < 2:
        time.sleep(0.05)
    workers = psutil.Process(process.pid).children()
    time.sleep(0.5)
    process.kill()
    process.wait()
    deadline = time.monotonic() + 20
    while (alive := list(filter(is_working, workers))) and time.monotonic() < deadline:
        time.sleep(0.05)
    for worker in alive:
        worker.kill()
    assert len(workers) == 2 and not alive


def is_working(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_record_of_release_0_1_still_shows_a_stopped_run(frames, out, undisturbed):
    stopped(frames, out)
    record = json.loads(record_path(out).read_text())
    old = ("format", "identity", "kitti_out", "setups", "files")
    record_path(out).write_text(json.dumps({key: record[key] for key in old}))
    with pytest.raises(InputError, match="only 8 of"):
        export_results(out, out.with_suffix(".csv"))
    assert detect(fake_job(frames), out, resume=True).resumed == 8
    assert out.read_bytes() == undisturbed
