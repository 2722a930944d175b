"""What the command does with a new user's usual mistakes."""

import gzip
import os
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from pointdet import __version__
from pointdet.cli import main
from pointdet.scenes import street_drive
from pointdet.weights import write_wts
from tests.backends.test_engine_files import file_of, saved
from tests.support.engines import write_model
from tests.support.networks import small_detector


@pytest.fixture
def pointdet(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder with a frame and weights; gives the status and output."""
    monkeypatch.chdir(tmp_path)
    next(street_drive(1))[0][::20].tofile("frame.bin")
    write_wts("small.wts", {"conv.weight": np.ones(3, np.float32)})

    def run(line):
        monkeypatch.setattr(sys, "argv", ["pointdet", *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, "".join(capsys.readouterr())

    return run


def test_version_and_short_help(pointdet):
    assert pointdet("--version") == (0, f"pointdet {__version__}\n")
    assert pointdet("detect -h") == pointdet("detect --help")


@pytest.mark.parametrize(
    ("line", "name", "foreign"),
    [
        ("convert small.wts --out a.wts", "a.wts", b"1\nconv.weight 1  3f800000\n"),
        ("convert small.wts --out a.wts.gz", "a.wts.gz", gzip.compress(b"1\n", mtime=1)),
        ("inspect frame.bin --out sensor.yaml", "sensor.yaml", b"sensor: {units: mm}"),
        ("view frame.bin --points-only --out a.png", "a.png", b"\x89PNG, a photograph"),
        ("view frame.bin --points-only --out .", "frame.png", b"\x89PNG, a photograph"),
        ("view frame.bin --points-only --out a.mp4", "a.mp4", b"\0\0\0 ftypisom"),
    ],
)
def test_only_our_own_file_is_replaced_and_only_when_asked(pointdet, line, name, foreign):
    assert pointdet(line)[0] == 0
    status, text = pointdet(line)
    assert status == 1 and "--overwrite" in text
    assert pointdet(f"{line} --overwrite")[0] == 0
    Path(name).write_bytes(foreign)
    status, text = pointdet(f"{line} --overwrite")
    assert (status, Path(name).read_bytes()) == (1, foreign)
    assert "pointdet's own" in text


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("--layout kitti --layout waymo", 2, "--layout is given 2 times"),
        ("--out a.jsonl --out=b.jsonl", 2, "--out is given 2 times"),
        ("--score-threshold 0.2 --score-threshold 0.5", 1, "twice for all classes"),
        ("--score-threshold Car=0.2 --score-threshold Car=0.5", 1, "twice for Car"),
    ],
)
def test_an_option_given_twice_is_refused(pointdet, options, status, message):
    found, text = pointdet(f"detect frame.bin {options}")
    assert found == status and message in text


def test_escape_codes_in_a_name_are_printed_as_text(pointdet):
    Path("frame.bin").rename(name := "a\x1b]0;b\x07\x9b.bin")
    for line in (f"inspect {name}x", f"view {name} --points-only --out {name}.png"):
        text = pointdet(line)[1]
        assert r"a\u001b]0;b\u0007\u009b.bin" in text and "\x1b" not in text


def test_a_gpu_engine_is_not_sent_back_to_the_cpu_backend(pointdet):
    file_of(saved("cuda"), Path("gpu.engine"))
    status, text = pointdet("detect frame.bin --engine gpu.engine --backend cpu")
    assert status == 1 and "built with --backend cuda" in text and "--model" in text


@pytest.mark.parametrize(
    "line",
    [
        "view frame.bin --points-only --out a.png",
        "view frame.bin --points-only --out a.mp4",
        "inspect frame.bin --out a.yaml",
        "build --model mine.yaml --backend cpu --out a.engine",
    ],
)
def test_a_full_disk_is_reported_with_the_path(pointdet, line):
    write_model(Path(), small_detector())
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10, limits[1]))
    try:
        status, text = pointdet(line)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 1 and f"Cannot use {line.split()[-1]}: File too large" in text


def test_results_never_replace_an_input(pointdet):
    before = Path("frame.bin").read_bytes()
    status, text = pointdet("detect frame.bin --out frame.bin --overwrite")
    assert (status, Path("frame.bin").read_bytes()) == (1, before)
    assert "pointdet's own" in text


def test_weights_given_as_the_model_are_pointed_to_their_option(pointdet):
    status, text = pointdet("detect frame.bin --model small.wts")
    assert status == 1
    assert "--weights" in text


def test_an_unwritable_output_goes_by_its_own_name(pointdet, monkeypatch):
    def refuse(path, target):
        raise PermissionError(13, "Permission denied", str(path))

    monkeypatch.setattr(Path, "replace", refuse)  # a folder's mode would not stop root
    status, text = pointdet("convert small.wts --out mine.wts")
    assert (status, text) == (1, "error: Cannot use mine.wts: Permission denied.\n")


def test_importing_pointdet_turns_onnx_runtimes_telemetry_off():
    switch = "ORT_DISABLE_TELEMETRY"
    environment = {name: value for name, value in os.environ.items() if name != switch}
    command = [sys.executable, "-c", f"import os, pointdet; print(os.environ[{switch!r}])"]
    assert subprocess.check_output(command, env=environment, text=True) == "1\n"
