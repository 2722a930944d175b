import json
import os
import pty
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from pointdet.errors import ConfigError, InputError
from pointdet.evaluation import evaluate
from pointdet.recordings.kitti import boxes_from_objects, find_calibration, read_labels
from pointdet.results import read_results
from pointdet.specs import RecordingSpec
from tests.results.samples import CALIBRATION
from tests.runs.fakes import command_line, detect, fake_job, write_frames


def test_a_failed_frame_is_recorded_and_sets_the_exit_status(frames, undisturbed):
    with (frames / "000030.bin").open("ab") as file:
        file.write(b"\0")
    process = subprocess.run(command_line(frames), capture_output=True, text=True)
    lines = [json.loads(line) for line in process.stdout.splitlines()]
    failed = lines.pop(30)
    assert process.returncode == 3
    assert failed["boxes"] == [] and "000030.bin" in failed["error"]
    assert lines == [json.loads(line) for line in undisturbed.splitlines() if b"000030" not in line]
    assert "Frame 000030 failed" in process.stderr
    assert "40 frames, 39 boxes from a score of 0.1 (Car 39); 1 frame FAILED" in process.stderr


def test_on_a_terminal_results_go_to_a_new_file(frames, tmp_path, undisturbed):
    (tmp_path / "results.jsonl").write_text("mine")
    screen, terminal = pty.openpty()
    subprocess.run(command_line(frames), stdout=terminal, stderr=terminal, cwd=tmp_path, check=True)
    shown = os.read(screen, 1 << 16)
    os.close(screen)
    os.close(terminal)
    assert b"Results: results-2.jsonl" in shown
    assert (tmp_path / "results.jsonl").read_text() == "mine"
    assert (tmp_path / "results-2.jsonl").read_bytes() == undisturbed


def earlier_run(frames, out):
    out.unlink(missing_ok=True)
    detect(fake_job(frames / "00000?.bin"), out)
    return out.read_text()


def test_results_are_replaced_only_when_asked_and_by_a_run_that_starts(frames, out, undisturbed):
    out.write_text('{"my": "annotations"}')
    with pytest.raises(ConfigError, match="pointdet's own"):
        detect(fake_job(frames), out, overwrite=True)
    earlier = earlier_run(frames, out)
    with pytest.raises(ConfigError, match="--overwrite"):
        detect(fake_job(frames), out)
    with pytest.raises(InputError):
        detect(fake_job(frames / "mistyped"), out, overwrite=True)
    assert out.read_text() == earlier
    detect(fake_job(frames), out, overwrite=True)
    assert out.read_bytes() == undisturbed


def test_options_that_contradict(frames, out):
    for path, options, message in [
        (out, {"resume": True, "overwrite": True}, "not both"),
        (None, {"resume": True}, "--out"),
        (frames, {}, "is a folder"),
        (out, {"calib": frames}, "--kitti-out"),
        (out, {"kitti_out": out.parent / "labels"}, "--calib"),
    ]:
        with pytest.raises(ConfigError, match=message):
            detect(fake_job(frames), path, **options)
    on_the_map = replace(fake_job(frames), recording=RecordingSpec(frame="map"))
    with pytest.raises(ConfigError, match="Leave out --frame or --kitti-out"):
        detect(on_the_map, out, kitti_out=out.parent / "labels")


@pytest.fixture
def calib(frames):
    folder = frames.parent / "calib"
    folder.mkdir()
    for path in frames.iterdir():
        (folder / f"{path.stem}.txt").write_text(CALIBRATION)
    return folder


def test_label_files_hold_the_same_boxes(frames, out, calib):
    labels = out.parent / "labels"
    detect(fake_job(frames), out, kitti_out=labels)
    results = read_results(out)
    assert len(results) == len(list(labels.iterdir())) == 40
    for result in results:
        objects = read_labels(labels / f"{result.frame}.txt")
        boxes = boxes_from_objects(objects, find_calibration(calib, result.frame))
        assert boxes.centers == pytest.approx(result.boxes.centers, abs=1e-4)
    assert evaluate(labels, labels).coverage.scored == 40


def test_resume_completes_its_own_label_folder_and_spares_others(frames, out, calib):
    labels, truth = out.parent / "labels", out.parent / "label_2"
    detect(fake_job(frames), out, kitti_out=labels)
    whole = {path: path.read_bytes() for path in labels.iterdir()}
    out.write_bytes(out.read_bytes()[:1000])
    for name in ("000001.txt", "000039.txt"):
        (labels / name).write_bytes(b"")
    truth.mkdir()
    (truth / "000020.txt").write_text("ground truth")
    with pytest.raises(ConfigError, match=r"000020\.txt exists"):
        detect(fake_job(frames), out, resume=True, kitti_out=truth)
    detect(fake_job(frames), out, resume=True, kitti_out=labels)
    assert {path: path.read_bytes() for path in labels.iterdir()} == whole
    assert [path.read_text() for path in truth.iterdir()] == ["ground truth"]


def test_a_missing_calibration_stops_the_run_before_it_starts(frames, out, calib):
    (calib / "000039.txt").unlink()
    earlier = earlier_run(frames, out)
    with pytest.raises(InputError, match=r"000039\.txt"):
        detect(fake_job(frames), out, overwrite=True, kitti_out=out.parent / "labels")
    assert out.read_text() == earlier


@pytest.mark.parametrize(
    "text",
    [
        CALIBRATION,
        "Car 0.00 0 1.85 387.63 181.54 423.81 203.12 1.67 1.87 3.69 -16.53 2.39 58.49 1.57\n",
        "Car -1 -1" + " 1.0000" * 13 + "\n",
    ],
    ids=["calibration", "ground truth", "another detector's"],
)
def test_overwrite_spares_label_files_that_are_not_ours(frames, out, calib, text):
    (folder := out.parent / "label_2").mkdir()
    files = {folder / "000003.txt": "", folder / "000020.txt": text}
    for path, content in files.items():
        path.write_text(content)
    with pytest.raises(ConfigError, match=r"000020\.txt .* no record lists it"):
        detect(fake_job(frames), out, overwrite=True, kitti_out=folder)
    assert {path: path.read_text() for path in folder.iterdir()} == files


@pytest.mark.parametrize("made_by_user", [False, True])
@pytest.mark.parametrize("option", ["overwrite", "resume"])
def test_a_corrected_label_file_is_never_replaced(frames, out, calib, option, made_by_user):
    labels = out.parent / "labels"
    if made_by_user:
        labels.mkdir()
    detect(fake_job(frames), out, kitti_out=labels)
    detect(fake_job(frames), out, kitti_out=labels, **{option: True})
    path, results = labels / "000007.txt", out.read_bytes()
    path.write_text(corrected := "Van " + path.read_text().split(" ", 1)[1])
    with pytest.raises(ConfigError, match=r"000007\.txt .* has changed since it was written"):
        detect(fake_job(frames), out, kitti_out=labels, **{option: True})
    assert path.read_text() == corrected and out.read_bytes() == results


def test_a_run_resumes_into_label_files_that_have_no_checksums(frames, out, calib):
    labels = out.parent / "labels"
    detect(fake_job(frames), out, kitti_out=labels)
    whole = {path: path.read_bytes() for path in labels.glob("*.txt")}
    (out.parent / ".labels.checksums").unlink()  # as release 0.1 left them
    with pytest.raises(ConfigError, match="no record lists it"):
        detect(fake_job(frames), out, overwrite=True, kitti_out=labels)
    out.write_bytes(out.read_bytes()[:1000])
    detect(fake_job(frames), out, resume=True, kitti_out=labels)
    assert {path: path.read_bytes() for path in labels.glob("*.txt")} == whole


def test_overwrite_leaves_no_label_file_of_an_earlier_run(frames, out, calib):
    labels = out.parent / "labels"
    detect(fake_job(frames), out, kitti_out=labels)
    with pytest.raises(ConfigError, match="--overwrite"):
        detect(fake_job(frames), out.with_stem("other"), kitti_out=labels)
    detect(fake_job(frames / "00000?.bin"), out, overwrite=True, kitti_out=labels)
    assert sorted(path.stem for path in labels.iterdir()) == [f"{n:06d}" for n in range(10)]
    shard = detect(fake_job(frames / "00001?.bin"), out.with_stem("other"), kitti_out=labels)
    assert "another run's files (10)" in str(shard.labels)


def test_overwrite_clears_the_subfolders_of_an_earlier_runs_drives(tmp_path, out):
    (calibration := tmp_path / "calib.txt").write_text(CALIBRATION)
    drives = [write_frames(tmp_path / name, 2) for name in "ab"]
    labels, job = tmp_path / "labels", fake_job(drives[0])
    detect(replace(job, paths=drives), out, kitti_out=labels, calib=calibration)
    assert (labels / "b/000001.txt").exists()
    detect(job, out, kitti_out=labels, calib=calibration, overwrite=True)
    assert sorted(labels.rglob("*.txt")) == [labels / "000000.txt", labels / "000001.txt"]


def test_the_summary_counts_what_was_left_out(frames, out, calib):
    behind = np.fromfile(frames / "000003.bin", np.float32).reshape(-1, 4) * [-1, 1, 1, 1]
    behind.astype(np.float32).tofile(frames / "000003.bin")
    (frames / "000005.bin").write_bytes(b"")
    options = "--out", out, "--kitti-out", out.parent / "labels", "--no-all-round"
    summary = subprocess.run(command_line(frames, *options), capture_output=True, text=True).stderr
    assert "1 frame had no points" in summary
    assert "with 38 of 39 boxes; the rest lie outside the camera's image" in summary


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("r.csv", r"pointdet convert \S+r\.jsonl --out \S+r\.csv"),
        ("r.MCAP", "pointdet convert"),
        ("r.parquet", "pointdet convert"),
        ("r.json", r"--out \S+r\.jsonl\.$"),
        ("r.jsonl.gz", r"--out \S+/r\.jsonl\.$"),
    ],
)
def test_a_name_that_promises_another_format_is_refused(frames, tmp_path, name, advice):
    with pytest.raises(ConfigError, match=advice):
        detect(fake_job(frames), tmp_path / name)
    assert not (tmp_path / name).exists()
