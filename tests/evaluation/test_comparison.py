import json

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
