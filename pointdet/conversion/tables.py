"""Writes results as a table with a row for each box."""

import csv
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from pointdet.boxes import NO_TRACK
from pointdet.conversion.frames import ExportedFrames
from pointdet.errors import require
from pointdet.evaluation.exports import FLAGS, FORMULA_STARTS, GEOMETRY, LONGEST_FORMULA_TEXT
from pointdet.results import rounded

_NUMBERS = "score", *GEOMETRY, "vx", "vy"
# The same for every run, with Arrow's types. What a run does not have is left empty.
COLUMNS = {
    "frame": "string",
    "timestamp": "float64",
    "label": "string",
    **dict.fromkeys(_NUMBERS, "float64"),
    "track_id": "int64",
    "filled": "bool",
    "recording": "string",
    "coordinate_frame": "string",
    **dict.fromkeys(FLAGS, "bool"),  # any besides `filled` come last, so that no column moves
}
_CSV_ROWS, _ROW_GROUP = 2_000, 65_536  # held at once


def write_csv(frames: ExportedFrames, path: Path) -> None:
    _write_text(frames, path, _inert, "utf-8")


def write_spreadsheet(frames: ExportedFrames, path: Path) -> None:
    """Writes CSV for a spreadsheet, which reads `"000001"` as 1 and needs a byte-order mark."""
    _write_text(frames, path, _as_formula, "utf-8-sig")


def write_parquet(frames: ExportedFrames, path: Path) -> None:
    arrow, parquet = (require(m, "parquet", "Parquet") for m in ("pyarrow", "pyarrow.parquet"))
    schema = arrow.schema(COLUMNS.items())
    with parquet.ParquetWriter(path, schema, compression="zstd") as writer:
        for batch in _batches(frames, _ROW_GROUP):
            writer.write_table(arrow.table(batch, schema))


def _write_text(
    frames: ExportedFrames, path: Path, cell: Callable[[str], str], encoding: str
) -> None:
    cell = lru_cache(_CSV_ROWS)(cell)
    with path.open("w", encoding=encoding, newline="") as file:
        file.write(",".join(COLUMNS) + "\r\n")
        writer = csv.writer(file)
        for batch in _batches(frames, _CSV_ROWS):
            for name in (name for name, kind in COLUMNS.items() if kind == "string"):
                batch[name] = [text and cell(text) for text in batch[name]]
            writer.writerows(zip(*batch.values(), strict=True))


def _inert(text: str) -> str:
    """Returns text that a spreadsheet will not run as a formula."""
    return f"'{text}" if text.startswith(FORMULA_STARTS) else text


def _as_formula(text: str) -> str:
    """Returns a formula whose value is the text, which a spreadsheet then leaves as it is."""
    if len(text) > LONGEST_FORMULA_TEXT or not text.isprintable():
        return f"'{text}"
    return '="' + text.replace('"', '""') + '"'


def _batches(frames: ExportedFrames, rows: int) -> Iterator[dict[str, list[Any]]]:
    """Yields the table's columns, about `rows` rows at a time."""
    batch: dict[str, list[Any]] = {name: [] for name in COLUMNS}
    for result in frames:
        own = result.boxes.columns()
        numbers = [name for name in _NUMBERS if name in own]
        lists = dict(zip(numbers, rounded([own.pop(name) for name in numbers]), strict=True))
        lists |= {name: values.tolist() for name, values in own.items()}
        if "track_id" in lists:
            lists["track_id"] = [None if id == NO_TRACK else id for id in lists["track_id"]]
        for name, column in batch.items():
            column += lists.get(name) or [getattr(result, name, None)] * len(result.boxes)
        if len(batch["frame"]) >= rows:
            yield batch
            batch = {name: [] for name in COLUMNS}
    if batch["frame"]:
        yield batch
