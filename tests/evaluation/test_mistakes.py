"""Each frame's misses and false boxes, and the way from `compare --labels` to pictures of them."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from pointdet import viewer
from pointdet.evaluation import evaluate
from pointdet.viewer.review import review
from tests.evaluation.samples import box, crowded_frames, run, write_lines
from tests.viewer.samples import road
from tools.point_writers import as_records, write_mcap

VANS = [box("Van", 10), box("Van", 20), box("Van", 30)]
CARS = [box("Car", 10, score=0.9), box("Car", 21, score=0.8), box("Car", 30, score=0.7)]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_clouds(folder, names):
    Path(folder).mkdir(parents=True)
    for name in names:
        road(50).tofile(Path(folder, f"{name}.bin"))


def test_each_frame_has_its_counts_and_the_worst_are_listed():
    found = {
        "fine": CARS,
        "weak": [CARS[0], CARS[1] | {"score": 0.2}, CARS[2] | {"score": 0.2, "track_id": 4}],
        "wrong": [box("Bus", 10), box("Car", 23), CARS[2], box("Car", 50, score=0.1)],
    }
    arguments = [write_lines(Path("r.jsonl"), found), "--map", "Van=Car", "--labels"]
    arguments.append(write_lines(Path("l.jsonl"), dict.fromkeys(found, VANS)))
    mistakes = json.loads(run("eval", *arguments, "--json").stdout)["mistakes"]
    counts = {id: (one["missed"], one["false"]) for id, one in mistakes["by_frame"].items()}
    assert counts == {"fine": (0, 0), "weak": (1, 0), "wrong": (2, 2)}
    text = " ".join(run("eval", *arguments).stdout.split())
    assert "All frames 9 3 2 Worst frames wrong 3 2 2 weak 3 1 0 Frames scored" in text
    text = " ".join(run("eval", *arguments, "--score-threshold", 0.1).stdout.split())
    assert "All frames 9 2 3" in text


def test_the_viewer_rings_as_many_as_eval_counts():
    truth, found = crowded_frames()
    files = write_lines(Path("r.jsonl"), found), write_lines(Path("l.jsonl"), truth)
    write_clouds("drive", range(len(truth)))
    counted = evaluate(*files).mistakes
    scenes = viewer.open_scenes("drive", results=files[0], labels=files[1])
    ringed = {scene.id: review(scene, viewer.Style(scenes.classes)) for scene in scenes}
    ringed = {id: (len(r.overlay), r.missed.sum(), r.extra.sum()) for id, r in ringed.items()}
    assert ringed == counted.frames and min(counted.overall) > 50


def write_runs(ids, recording):
    """B is better than A in the first frame, and worse in the second and, most, in the fourth."""
    a = [CARS[:2], CARS, CARS, CARS]
    b = [CARS, CARS[1:], CARS, [box("Car", 40), *CARS[1:]]]
    for name, frames in (("a.jsonl", a), ("it's b.jsonl", b), ("$true (1).jsonl", [VANS] * 4)):
        lines = (
            {"frame": id, "boxes": boxes, "recording": recording}
            for id, boxes in zip(ids, frames, strict=True)
        )
        Path(name).write_text("".join(json.dumps(line) + "\n" for line in lines))
    return "a.jsonl", "it's b.jsonl", "--labels", "$true (1).jsonl", "--map", "Van=Car"


def test_compare_ends_with_a_command_that_a_shell_runs_and_that_shows_the_worse_frames():
    ids = ["0", "-1 `x`", "2", "3;"]
    write_clouds("data/my [drive]", ids)
    result = run("compare", *write_runs(ids, "my [drive]"))
    text = " ".join(result.stdout.split())
    assert "All frames 12 1 2 0 1 Where B is worse 3; 3 0 1 0 1 -1 `x` 3 0 1 0 0" in text
    assert result.exit_code == 1 and "B is worse in 2 of 4 frames, and better in 1." in text
    command = f"{shlex.quote(sys.executable)} -m {result.stdout.splitlines()[-1]} --out pictures"
    drawn = subprocess.run(command, shell=True, check=True, capture_output=True, text=True)
    assert "Misses or extras in 2 of them: 3;, -1 `x`" in drawn.stdout
    assert sorted(path.stem for path in Path("pictures").iterdir()) == ["-1 `x`", "3;"]


def test_clouds_that_are_not_nearby_are_asked_for(tmp_path_factory):
    bag = tmp_path_factory.mktemp("far") / "away" / "drive.mcap"
    bag.parent.mkdir()
    clouds = [as_records(road(50))] * 4
    write_mcap(bag.with_name("other.mcap"), {"/a": clouds})
    write_mcap(bag, {"/a": clouds, "/b": clouds})
    arguments = write_runs([f"drive_00000{n}" for n in range(4)], "drive")
    *_, hint, command = run("compare", *arguments).stdout.splitlines()
    assert "--clouds" in hint and command.startswith("pointdet view RECORDING ")
    figures = json.loads(
        run("compare", *arguments, "--clouds", bag, "--topic", "/b", "--json").stdout
    )
    assert figures["worse_frames"] == ["drive_000003", "drive_000001"]
    drawn = run(*shlex.split(figures["view_command"])[1:], "--out", "pictures")
    assert drawn.exit_code == 0 and "Drew 2 of 2" in drawn.stdout


def test_a_run_that_is_no_worse_passes_and_frames_that_one_run_lacks_are_left_out():
    a, b, *options = write_runs("0123", "drive")
    Path(b).write_text(Path(b).read_text().splitlines()[0])
    result = run("compare", a, b, *options)
    assert result.exit_code == 0 and "only in a.jsonl: 3" in result.stdout
    assert result.stdout.endswith("B is worse in 0 of 1 frame, and better in 1.\n")
