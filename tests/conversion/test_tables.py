import csv
import tracemalloc

import pandas as pd
import pytest

from pointdet.conversion import export_results, tables
from pointdet.errors import ConfigError, InputError
from tests.evaluation.samples import box, run, write_lines

READERS = {"csv": lambda path: pd.read_csv(path, dtype={"frame": str}), "parquet": pd.read_parquet}


@pytest.mark.parametrize("suffix", READERS)
def test_pandas_reads_the_same_boxes(tracked, tmp_path, suffix, monkeypatch):
    monkeypatch.setattr(tables, "_CSV_ROWS", 2)
    monkeypatch.setattr(tables, "_ROW_GROUP", 2)
    last = {"frame": "000010", "boxes": [box('Piéton, "tall"', 1, velocity=[1.5, -2])]}
    failed = {"frame": "x", "boxes": [], "error": "cut short"}
    out = tmp_path / f"boxes.{suffix}"
    said = run("convert", tracked.save([*tracked.lines, failed, last]), "--out", out).stdout
    assert "4 boxes in 4 frames; left out 1 frame that failed" in said
    table = READERS[suffix](out)
    assert table.frame.tolist() == ["drive_000000", "drive_000000", "drive_000002", "000010"]
    assert table.label.tolist() == ["Car", "traffic cone", "Car", 'Piéton, "tall"']
    assert table.loc[:2, "x":"yaw"].to_numpy().tolist() == [r for f in tracked.arrays() for r in f]
    assert table.score.tolist() == [0.91, 0.4, 0.5, 1]
    assert table.timestamp[2] == tracked.lines[2]["timestamp"]
    assert table.track_id.fillna(-1).tolist() == [0, -1, 0, -1]
    assert table.filled[:3].tolist() == [False, False, True]
    assert table.vy.fillna(9).tolist() == [9, 9, 9, -2]
    with pytest.raises(ConfigError, match="--overwrite"):
        export_results(tracked.results, out)
    export_results(tracked.results, out, score_threshold={"": 0.5, "Car": 0.91}, overwrite=True)
    assert READERS[suffix](out).score.tolist() == [0.91, 0.5, 1]  # the track stays whole


@pytest.mark.parametrize(
    ("to", "cells"),
    [("csv", ["007", '\'=1+"a"']), ("spreadsheet", ['="007"', '="=1+""a"""'])],
)
def test_text_is_never_run_as_a_formula(tmp_path, to, cells):
    results = write_lines(tmp_path / "r.jsonl", {"007": [box('=1+"a"', -3)]})
    for _ in range(2):
        export_results(results, tmp_path / "r.csv", to, overwrite=True)
    with (tmp_path / "r.csv").open(encoding="utf-8-sig", newline="") as file:
        [row] = csv.DictReader(file)
    assert [row["frame"], row["label"], row["x"]] == [*cells, "-3.0"]


@pytest.mark.parametrize("suffix", READERS)
def test_memory_does_not_grow_with_the_run(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(tables, "_CSV_ROWS", 100)
    monkeypatch.setattr(tables, "_ROW_GROUP", 100)
    peaks = []
    for frames in (1, 40, 400):
        results = write_lines(tmp_path / "r.jsonl", [[box("Car", 1)] * 10] * frames)
        tracemalloc.start()
        export_results(results, tmp_path / f"{frames}.{suffix}")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


@pytest.mark.parametrize(
    ("out", "options", "message"),
    [
        ("r.xlsx", {}, "does not say what to write"),
        ("r.csv", {"to": "cvat"}, "a folder or a .zip"),
        ("r.csv", {"to": "parquet"}, "ends in .parquet"),
        ("r", {"to": "cvta"}, "Did you mean 'cvat'"),
        ("r.csv", {"clouds": "drive"}, "holds no clouds"),
        ("r.csv", {"score_threshold": 50}, "from 0 to 1"),
        ("r.csv", {"score_threshold": {"car": 0.5}}, "Did you mean 'Car'"),
        ("drive.mcap", {"overwrite": True}, "not marked as pointdet's own"),
    ],
)
def test_a_mistake_writes_nothing(tracked, tmp_path, out, options, message):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(ConfigError, match=message):
        export_results(tracked.results, tmp_path / out, **options)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_run_with_no_frames_is_refused(tracked, tmp_path):
    with pytest.raises(InputError, match="nothing to convert"):
        export_results(tracked.save([]), tmp_path / "r.csv")
