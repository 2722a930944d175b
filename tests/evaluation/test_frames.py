import json

import pytest
from typer.testing import CliRunner

from pointdet.cli import make_app
from pointdet.errors import InputError, LimitError
from pointdet.evaluation import evaluate
from pointdet.results import FrameResult, encode_result
from tests.results.samples import CALIBRATION, make_boxes

CAR = make_boxes(("Car", 0.75, 11.5, -2, -0.75, 4, 2, 1.5, 0))
LABEL = "Car 0 0 -1.736 535.7 200 650 275 1.5 2 4 2 1.5 12 -1.571\n"


@pytest.fixture
def data(tmp_path):
    """Frames 0 to 159 are labelled. 0 to 79 have results, and so has one without labels."""
    for folder, text in (("labels", LABEL), ("calib", CALIBRATION)):
        (tmp_path / folder).mkdir()
        for frame in range(160):
            (tmp_path / folder / f"{frame}.txt").write_text(text)
    lines = [encode_result(FrameResult(str(frame), CAR)) for frame in [*range(80), "stray"]]
    (tmp_path / "r.jsonl").write_bytes(b"".join(lines))
    return tmp_path


def run(data, *options):
    arguments = ["eval", data / "r.jsonl", "--labels", data / "labels", *options]
    return CliRunner().invoke(make_app(("eval",)), map(str, arguments), catch_exceptions=False)


def test_json_states_which_frames_were_scored(data):
    figures = json.loads(run(data, "--json").stdout)
    assert figures["Car_3d"] == figures["Car_aos"] == figures["Car_bev_loose_r11"] == [100] * 3
    assert figures["objects"]["Car"] == [80] * 3
    frames = figures["frames"]
    assert (frames["scored"], frames["without_labels"]) == (80, ["stray"])
    assert sorted(map(int, frames["without_results"])) == list(range(80, 160))


def test_a_split_counts_missing_results_as_misses(data):
    (data / "val.txt").write_text("\r\n".join(map(str, range(40, 120))))
    table = run(data, "--split", data / "val.txt").stdout
    assert "3D        0.70     50.00     50.00     50.00" in table
    assert "Frames scored: 80" in table
    assert "without results (scored as all missed): 40" in table
    assert "outside the split (not scored): 40" in table


def test_failed_frames_count_as_misses(data):
    with (data / "r.jsonl").open("ab") as file:
        for frame in range(80, 160):
            file.write(encode_result(FrameResult(str(frame), CAR[:0], error="unreadable")))
    figures = evaluate(data / "r.jsonl", data / "labels").as_dict()
    assert (figures["Car_3d"], len(figures["frames"]["failed"])) == ([50] * 3, 80)


def test_classes_that_are_not_scored_are_named(data):
    (data / "r.jsonl").write_text((data / "r.jsonl").read_text().replace("Car", "Vehicle", 3))
    assert "other classes (not scored): 'Vehicle' 3\n" in run(data).stdout


def test_plot(data):
    pytest.importorskip("matplotlib")
    run(data, "--plot", data / "curves.svg")
    picture = (data / "curves.svg").read_text()
    assert "Car, 3D at IoU 0.7" in picture and "moderate 100.0" in picture


def test_mistakes(data):
    results, labels = data / "r.jsonl", data / "labels"
    with pytest.raises(InputError, match="no score"):
        evaluate(labels, labels)
    with pytest.raises(InputError, match="absent: No such file"):
        evaluate(results, data / "absent")
    with pytest.raises(InputError, match="--calib"):
        evaluate(results, labels, data / "absent")
    (labels / "0.txt").write_text(LABEL * 1001)
    with pytest.raises(LimitError, match="1,001 labels"):
        evaluate(results, labels)
    results.write_bytes(results.read_bytes() * 2)
    with pytest.raises(InputError, match="frame '0' twice"):
        evaluate(results, labels)
    results.write_bytes(encode_result(FrameResult("000000", CAR)))
    with pytest.raises(InputError, match="No frame has both"):
        evaluate(results, labels)
