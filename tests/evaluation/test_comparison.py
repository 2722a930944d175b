import json
from contextlib import nullcontext

import pytest

from pointdet.errors import InputError
from tests.evaluation.samples import box, run, write_lines

FRAMES = {f"f{n}": [box("Car", 10 * i, score=0.8) for i in range(5)] for n in range(40)}


@pytest.fixture
def compare(tmp_path):
    def against(frames, *options):
        files = write_lines(tmp_path / "a.jsonl", FRAMES), write_lines(tmp_path / "b.jsonl", frames)
        return run("compare", *files, *options)

    return against


def moved(frame, metres):
    return [{**entry, "center": [entry["center"][0], metres, 0]} for entry in FRAMES[frame]]


def test_runs_agree_in_any_order_and_within_the_precisions_bounds(compare):
    near = {frame: moved(frame, 0.03) for frame in reversed(FRAMES)}
    result = compare(near)
    assert result.exit_code == 0 and "400 (100.00%" in result.stdout
    assert "center (m) 0.03000 0.03000 0.05" in " ".join(result.stdout.split())
    assert compare(near, "--precision", "fp32").exit_code == 1


def test_the_share_the_errors_and_the_worst_frames_are_given(compare):
    changed = FRAMES | {"f3": FRAMES["f3"][1:], "f9": moved("f9", 0.5)}
    result = compare(changed, "--json")
    figures = json.loads(result.stdout)
    assert (result.exit_code, figures["counted"], figures["missed"]) == (1, 399, 11)
    assert figures["errors"]["center"] == {"median": 0, "max": 0.5}
    assert [(f["frame"], f["missed"]) for f in figures["worst_frames"]] == [("f9", 10), ("f3", 1)]
    assert "'f9': 10 of 10 without a match" in compare(changed).stdout


def test_faint_boxes_need_no_match(compare):
    faint = {frame: [*boxes, box("Car", 99, score=0.2)] for frame, boxes in FRAMES.items()}
    assert [compare(faint, *more).exit_code for more in ([], ["--min-score", 0.1])] == [0, 1]


def test_a_missing_or_failed_frame_is_a_disagreement(compare, tmp_path):
    result = compare(FRAMES | {"extra": []})
    assert result.exit_code == 1 and "b.jsonl: 1 ('extra')" in result.stdout
    (tmp_path / "a.jsonl").write_text('{"frame": "x", "boxes": [], "error": "cut short"}\n')
    result = run("compare", tmp_path / "a.jsonl", write_lines(tmp_path / "b.jsonl", {"x": []}))
    assert result.exit_code == 1 and f"failed only in {tmp_path / 'a.jsonl'}" in result.stdout
    with pytest.raises(InputError, match="no frame in common"):
        compare({"other": []})


def test_frames_that_failed_in_both_runs_are_no_agreement(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"frame": "x", "boxes": [], "error": "cannot read"}\n')
    result = run("compare", tmp_path / "a.jsonl", tmp_path / "a.jsonl")
    assert result.exit_code == 1 and "failed in both files: 1 ('x')" in result.stdout


@pytest.mark.parametrize(("velocity", "missed"), [([3, 0.4], 0), ([3, 0.6], 400), (None, 400)])
def test_velocities_must_agree_too(tmp_path, velocity, missed):
    files = [
        write_lines(
            tmp_path / name, {id: [b | {"velocity": v} for b in FRAMES[id]] for id in FRAMES}
        )
        for name, v in (("a.jsonl", [3, 0]), ("b.jsonl", velocity))
    ]
    figures = json.loads(run("compare", *files, "--json").stdout)
    assert (figures["missed"], figures["agrees"]) == (missed, not missed)


def test_an_accent_spelt_two_ways_is_one_class(tmp_path):
    a = write_lines(tmp_path / "a.jsonl", [[box("V\u00e9hicule", 9), box("V\u00e9hicule", 19)]])
    b = write_lines(tmp_path / "b.jsonl", [[box("Ve\u0301hicule", 9), box("Ve\u0301hicule", 19)]])
    assert run("compare", a, b).exit_code == 0
    figures = json.loads(run("eval", a, "--labels", b, "--json").stdout)
    assert (figures["objects"], figures["mean"]["3d"]) == ({"V\u00e9hicule": 2}, 100)


@pytest.mark.parametrize(
    ("ours", "theirs", "refused"),
    [
        ("lidar", "base_link", True),
        ("sensor", "base_link", True),
        ("front", "rear", True),
        ("sensor", "lidar", False),
        ("/lidar", "lidar", False),
        (None, "base_link", False),
    ],
)
def test_boxes_in_different_coordinate_frames_are_refused(tmp_path, ours, theirs, refused):
    for name, frame in (("a", ours), ("b", theirs)):
        line = {"frame": "0", "boxes": [box("Car", 9)], "coordinate_frame": frame}
        (tmp_path / name).write_text(json.dumps(line))
    for verb, *between in (["eval", "--labels"], ["compare"]):
        with pytest.raises(InputError) if refused else nullcontext() as caught:
            assert run(verb, tmp_path / "a", *between, tmp_path / "b").exit_code == 0
        assert not refused or (
            repr(ours) in str(caught.value) and repr(theirs) in str(caught.value)
        )
