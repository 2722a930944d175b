import json
import tracemalloc

import numpy as np
import pytest

from pointdet.boxes import Boxes
from pointdet.errors import ConfigError, InputError
from pointdet.evaluation import evaluate, frames, match_boxes, open_labels
from tests.evaluation.samples import box, crowded_frames, run, write_lines

# From nuscenes-devkit 1.2.0's DetectionEval.evaluate, with its detection_cvpr_2019 settings, on
# `crowded_frames`: AP at 0.5, 1, 2 and 4 m and their mean, then the errors that it measures.
DEVKIT = {
    "car": ([22.6667, 47.4235, 57.5148, 61.3815, 47.2466], [0.41435, 0.25955, 0.93377, 0.75192]),
    "pedestrian": (
        [35.5081, 47.0873, 51.5078, 59.2365, 48.3349],
        [0.28462, 0.26059, 0.67606, 0.30789],
    ),
    "barrier": ([22.4463, 37.3954, 50.5743, 59.1833, 42.3998], [0.41985, 0.24255, 0.11516]),
    "traffic_cone": ([25.4364, 46.5927, 48.5998, 52.7084, 43.3343], [0.28122, 0.22634]),
    "bus": ([0.0, 0.0, 0.0, 0.0, 0.0], [1.0, 1.0, 1.0, 1.0]),
    "bicycle": ([0.0, 0.0, 0.0, 0.0, 0.0], [1.0, 1.0, 1.0, 1.0]),
}


@pytest.fixture
def score(tmp_path):
    def figures(truth, found, **options):
        files = write_lines(tmp_path / "r.jsonl", found), write_lines(tmp_path / "l.jsonl", truth)
        return evaluate(*files, **options).as_dict()

    return figures


def test_centre_distance_figures_equal_the_devkits(score):
    figures = score(*crowded_frames())
    for label, (aps, errors) in DEVKIT.items():
        keys = [f"{label}_center{end}" for end in ("_0.5m", "_1m", "_2m", "_4m", "")]
        assert [figures[key] for key in keys] == pytest.approx(aps, abs=1e-4)
        assert list(figures[f"{label}_errors"].values()) == pytest.approx(errors, abs=1.1e-5)


@pytest.mark.parametrize("metric", ["3d", "bev"])
def test_ap_at_an_iou_and_the_best_threshold_equal_a_plain_count(score, tmp_path, metric):
    figures = score(*crowded_frames(), iou=0.3)
    truth, found = open_labels(tmp_path / "l.jsonl"), open_labels(tmp_path / "r.jsonl")
    outcomes, objects = [], 0
    for frame in truth:
        cars, ours = (boxes[boxes.labels == "car"] for boxes in (truth[frame], found[frame]))
        overlaps, objects = ours.iou(cars, bev=metric == "bev"), objects + len(cars)
        for row in np.argsort(ours.scores, kind="stable")[::-1]:
            if hit := overlaps[row].max() >= 0.3:
                overlaps[:, overlaps[row].argmax()] = 0
            outcomes.append((ours.scores[row], hit))
    scores, hits = np.array(outcomes).T
    curve = {t: (hits[scores >= t].mean(), hits[scores >= t].sum() / objects) for t in set(scores)}
    best = [max((p for p, r in curve.values() if r >= n / 40), default=0) for n in range(1, 41)]
    assert 20 < figures[f"car_{metric}"] == pytest.approx(100 * np.mean(best), abs=1e-4)
    if metric == "3d":
        f1, threshold = max((2 * p * r / (p + r), t) for t, (p, r) in curve.items() if r)
        expected = [threshold, f1, *curve[threshold]]
        assert list(figures["car_best_f1"].values()) == pytest.approx(expected, abs=1e-5)


def test_batches_do_not_change_the_figures(score, monkeypatch):
    whole = score(*crowded_frames())
    monkeypatch.setattr(frames, "BATCH", 50)
    assert score(*crowded_frames()) == whole


def test_a_long_run_takes_few_bytes_a_box_and_the_pair_limit_is_for_a_batch(tmp_path, monkeypatch):
    """6,000,000 boxes in 1.5 GB leaves each 250 bytes."""
    monkeypatch.setattr(frames, "BATCH", 2000)
    monkeypatch.setattr("pointdet.evaluation.matching.MAX_PAIRS", 2000)
    peaks = []
    for count in (20, 120):
        path = write_lines(tmp_path / "r.jsonl", [[box("Car", 9 * n) for n in range(100)]] * count)
        tracemalloc.start()
        assert evaluate(path, path).as_dict()["Car_3d"] == 100
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert (peaks[1] - peaks[0]) / 10_000 < 150


def test_a_map_may_name_a_class_that_these_frames_lack(score):
    assert score([[box("Car", 0)]], [[box("Car", 0)]], names={"Van": "Car"})["Car_3d"] == 100


def test_one_object_found_is_a_full_score_and_height_counts_in_3d_only(score):
    figures = score([[box("Ute", 9), box("Emu", 20)]], [[box("Ute", 9), box("Emu", 20, z=1)]])
    assert [figures[f"Ute_{metric}"] for metric in ("3d", "bev", "center")] == [100] * 3
    assert [figures[f"Emu_{metric}"] for metric in ("3d", "bev", "center")] == [0, 100, 100]
    assert (figures["mean"]["3d"], figures["Emu_best_f1"]) == (50, None)


def test_vehicles_need_a_higher_iou_unless_one_is_given(score):
    truth = [[box("Ute", 0), box("Emu", 20, size=(1, 1, 2))]]
    found = [[box("Ute", 1), box("Emu", 20.25, size=(1, 1, 2))]]  # both at an IoU of 0.6
    assert [score(truth, found)[key] for key in ("Ute_3d", "Emu_3d")] == [0, 100]
    figures = score(truth, found, iou={"": 0.65, "ute": 0.55})
    assert (figures["Ute_3d"], figures["Emu_3d"]) == (100, 0)


def test_a_pair_across_a_range_boundary_counts_where_its_label_lies(score):
    found = [[box("Car", 30.1, score=0.5), box("Car", 40, score=0.9)]]
    ranges = score([[box("Car", 29.9), box("Car", 0, -60)]], found)["Car_by_range"]
    assert {name: (part["objects"], part["3d"]) for name, part in ranges.items()} == {
        "0-30": (1, 100),
        "30-50": (0, None),
        "50+": (1, 0),
    }


def test_names_are_mapped_on_both_sides_whatever_their_case(score):
    truth = [[box("Van", 0), box("Traffic cone", 10), box("Bush", 20)]]
    found = [[box("car", 0), box("traffic_cone", 10), box("Dog", 30)]]
    figures = score(truth, found, names={"van": "Vehicle", "Car": "Vehicle", "Bush": ""})
    assert figures["objects"] == {"Traffic cone": 1, "Vehicle": 1}
    assert (figures["mean"]["3d"], figures["other_classes"]) == (100, {"Dog": 1})


def test_no_detections_score_nothing(score):
    assert score([[box("Car", 0)]], [[]])["mean"] == {"3d": 0, "bev": 0, "center": 0}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"names": {"Vehicel": "Car"}}, "Did you mean 'Vehicle'"),
        ({"names": {"Vehicle": "Car"}, "iou": {"Bus": 0.5}}, "--iou names 'Bus'"),
        ({"names": {"Vehicle": "Car"}, "iou": 70}, "at most 1"),
        ({"ranges": [50, 30]}, "must rise"),
        ({"rules": "kitti"}, "KITTI's format"),
        ({"calib": "calib"}, "Leave --calib out"),
        ({}, "no name in common.*--map"),
    ],
)
def test_mistakes(score, options, message):
    with pytest.raises((ConfigError, InputError), match=message):
        score([[box("Vehicle", 0)]], [[box("Car", 0)]], **options)


def test_the_command_prints_tables_or_json_and_plots(tmp_path):
    write_lines(tmp_path / "l.jsonl", [[box("Van", 5), box("Van", 25), box("$\x1b[2J$", 9)]])
    write_lines(tmp_path / "r.jsonl", [[box("Car", 5.5, score=0.4567)]])
    arguments = [tmp_path / "r.jsonl", "--labels", tmp_path / "l.jsonl", "--map", "Van=Car"]
    text = run("eval", *arguments, "--ranges", "20", "--plot", tmp_path / "pr.svg").stdout
    rows = [" ".join(line.split()) for line in text.splitlines()]
    assert {"Car 0.500 0.000 0.000", "Car 0.456 0.667 1.000 0.500"} < set(rows)
    assert "0-20 m 1 100.00 100.00 75.00" in rows
    assert "never detected" in text and "\x1b" not in text
    assert "Car, BEV at IoU 0.7" in (tmp_path / "pr.svg").read_text()
    assert json.loads(run("eval", *arguments, "--iou", "Car=0.9", "--json").stdout)["Car_3d"] == 0


def test_one_frames_boxes_are_matched_best_first():
    def cars(xs, scores=None, labels=None):
        return Boxes.from_array([(x, 0, 0, 4, 2, 2, 0) for x in xs], labels or ["Car"] * 3, scores)

    truth = cars([0, 10, 20])
    found = cars([1.5, 0, 20, 10.2], [0.9, 0.8, 0.7, 0.6], ["car", "car", "Bus", "car"])
    assert match_boxes(truth, found).tolist() == [0, -1, -1, 1]
    assert match_boxes(truth, found, iou=0.7).tolist() == [-1, 0, -1, 1]
    assert match_boxes(Boxes.empty(), found).tolist() == [-1] * 4
