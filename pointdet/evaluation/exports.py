"""Readers for the tables and the MCAP files that `pointdet convert` writes."""

import csv
from array import array
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import fields, replace
from math import atan2, nan
from pathlib import Path
from sys import intern
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pointdet.boxes import NO_TRACK, Boxes
from pointdet.errors import InputError, require
from pointdet.evaluation.label_formats import checked_boxes, parsing
from pointdet.results import FrameResult, decode_result

DETECTIONS_TOPIC = "/pointdet/detections"
FRAMES_METADATA = "pointdet"  # holds a line of results, with no boxes, for each frame of an MCAP
GEOMETRY = "x", "y", "z", "length", "width", "height", "yaw"
FLAGS = tuple(field.name for field in fields(Boxes) if field.type == NDArray[np.bool_] | None)
FORMULA_STARTS = tuple("=+-@\t\r")  # a spreadsheet runs a cell that starts so
LONGEST_FORMULA_TEXT = 255  # Excel's limit
_NUMBERS = (*GEOMETRY, "score", "vx", "vy", "track_id")
_REQUIRED = ("frame", "label", *GEOMETRY)
_EXPECTED = f"a table with a row for each box, and the columns {', '.join(_REQUIRED)}"


def read_table(path: Path, is_parquet: bool) -> list[FrameResult]:
    """Reads a table with a row for each box, in any order. A box with no score gets 1."""
    numbers: dict[str, array] = defaultdict(lambda: array("d"))
    labels: dict[str, list[str]] = defaultdict(list)
    origins: dict[str, dict[str, str]] = defaultdict(dict)
    for number, row in _parquet_rows(path) if is_parquet else _csv_rows(path):
        with parsing(f"{path}, row {number}", _EXPECTED):
            if empty := [name for name in _REQUIRED if row[name] in (None, "")]:
                raise ValueError(f"its {empty[0]} is empty")
            frame = _text(row["frame"])
            labels[frame].append(intern(_text(row["label"])))
            numbers[frame].extend([_number(row.get(name)) for name in _NUMBERS])
            numbers[frame].extend([str(row.get(name)).lower() in ("true", "1") for name in FLAGS])
            for name in ("recording", "coordinate_frame"):
                text = _text(row.get(name) or "")
                if text and origins[frame].setdefault(name, text) != text:
                    raise ValueError(f"frame {frame!r} has another {name} in an earlier row")
    results = []
    for frame, names in labels.items():
        with parsing(f"{path}, frame {frame!r}", _EXPECTED):
            boxes = _table_boxes(np.reshape(numbers.pop(frame), (len(names), -1)), names)
        results.append(replace(FrameResult(frame, boxes), **origins[frame]))  # type: ignore[arg-type]
    return results


def _table_boxes(table: NDArray[np.float64], names: list[str]) -> Boxes:
    scores, vx, vy, track_ids, *flags = table[:, len(GEOMETRY) :].T
    more: dict[str, Any] = {name: on > 0 for name, on in zip(FLAGS, flags, strict=True) if on.any()}
    if np.isfinite(vx + vy).all():
        more["velocities"] = np.column_stack([vx, vy]).astype(np.float32)
    more["track_ids"] = np.nan_to_num(track_ids, nan=NO_TRACK).tolist()
    return checked_boxes(table[:, :7], names, np.where(np.isnan(scores), 1, scores), **more)


def _csv_rows(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            header = file.readline(csv.field_size_limit())
            delimiter = max(",;\t", key=header.count)
            titles = next(csv.reader([header], delimiter=delimiter), [])
            names = ["_".join(title.lower().split()) for title in titles]
            if missing := [name for name in _REQUIRED if name not in names]:
                raise csv.Error(f"its first row names no column {missing[0]!r}")
            for number, cells in enumerate(csv.reader(file, delimiter=delimiter), 2):
                if not "".join(cells).strip():
                    continue
                if len(cells) > len(names) and any(cells[len(names) :]):
                    raise csv.Error(f"row {number} has more cells than the first row")
                yield number, dict(zip(names, map(str.strip, cells), strict=False))
    except (csv.Error, UnicodeDecodeError) as error:
        raise InputError(f"{path}: {error}. Expected {_EXPECTED}, saved as UTF-8.") from None


def _parquet_rows(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    parquet = require("pyarrow.parquet", "parquet", "Reading Parquet")
    with parsing(path, _EXPECTED), parquet.ParquetFile(path) as file:
        yield from enumerate((row for rows in file.iter_batches() for row in rows.to_pylist()), 1)


def _number(cell: Any) -> float:
    """Returns a cell's number, which may have a decimal comma, or NaN if the cell is empty."""
    if isinstance(cell, str):
        return float(cell.replace(",", ".")) if cell else nan
    return nan if cell is None else float(cell)


def _text(cell: Any) -> str:
    """Returns a cell's text without the marks that keep a spreadsheet from changing it."""
    text = str(cell)
    if text.startswith('="') and text.endswith('"'):
        return text[2:-1].replace('""', '"')
    escaped = text[1:].startswith(FORMULA_STARTS) or len(text) > LONGEST_FORMULA_TEXT
    return text.removeprefix("'") if escaped or not text.isprintable() else text


def read_mcap(path: Path) -> list[FrameResult]:
    """Reads the boxes of an MCAP file that `pointdet convert` wrote."""
    mcap, rosbags = (
        require(module, "formats", "Reading MCAP")
        for module in ("mcap.reader", "rosbags.highlevel")
    )
    try:
        with path.open("rb") as file:
            records = {one.name: one.metadata for one in mcap.make_reader(file).iter_metadata()}
        if FRAMES_METADATA not in records:
            raise ValueError("it does not name the frames of any boxes")
        frames = map(decode_result, records[FRAMES_METADATA]["frames"].split("\n")[:-1])
        with rosbags.AnyReader([path]) as bag:
            messages = bag.messages(bag.topics[DETECTIONS_TOPIC].connections)
            return [
                replace(frame, boxes=_detected(bag.deserialize(data, topic.msgtype).detections))
                for frame, (topic, _, data) in zip(frames, messages, strict=True)
            ]
    except Exception as error:  # the two libraries raise many kinds for a damaged file
        raise InputError(
            f"Cannot read boxes from {path}: {str(error) or 'it is damaged'}. Expected an MCAP "
            "file that `pointdet convert` wrote, in version 0.2 or later."
        ) from None


def _detected(detections: list[Any]) -> Boxes:
    """Returns the boxes of a list of vision_msgs/Detection3D messages."""
    rows = []
    for box in (detection.bbox for detection in detections):
        center, size, turn = box.center.position, box.size, box.center.orientation
        yaw = 2 * atan2(turn.z, turn.w)
        rows.append([center.x, center.y, center.z, size.x, size.y, size.z, yaw])
    best = [detection.results[0].hypothesis for detection in detections]
    names, scores = [one.class_id for one in best], [one.score for one in best]
    track_ids = [int(detection.id or NO_TRACK) for detection in detections]
    return checked_boxes(rows, names, scores, track_ids=track_ids)
