"""Points as rows of numbers: text and CSV files, and the bodies of ASCII PCD and PLY files."""

import csv
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pointdet.errors import InputError, LimitError
from pointdet.frames import XYZ, Frame
from pointdet.recordings.formats import suffix
from pointdet.recordings.layouts import XYZI, frame_from_table, is_colour
from pointdet.recordings.limits import MAX_FILE_POINTS, check_points
from pointdet.recordings.records import Bytes, field_names, frame_from_columns

_LINES_ABOVE = 200  # titles, comments and blank rows before the first point
_ROWS_SAMPLED = 50
_NUMERIC = (*XYZI, "reflectance", "reflectivity")  # words in these columns are an error
_LONGEST_LINE = 1 << 14
_OUSTER_FRAME = b"# frame num:"  # ouster-cli begins each frame so
_PTS_COLUMNS = [*XYZI, "red", "green", "blue"]  # the format fixes this order
_BLANK = ',;|" \t'


def decode(data: Bytes, path: str, layout: str | None) -> Frame:
    if data[:12].tobytes() == _OUSTER_FRAME and (frames := data.tobytes().count(_OUSTER_FRAME)) > 1:
        raise InputError(f"it holds {frames:,} frames. Save one to a file, or save PCD or a bag")
    table, names = read_table(data)
    if not len(table):
        return Frame("", np.zeros((0, 4), np.float32), XYZI)
    if not names and suffix(path) == ".pts" and table.shape[1] == len(_PTS_COLUMNS):
        names = _PTS_COLUMNS if is_colour(table[:, -3:]) else None
    if layout or not names:
        return frame_from_table(table, layout)
    if not set(XYZ) <= set(names):
        raise InputError(
            f"its header ({', '.join(names):.200}) does not name x, y and z. Name the columns of "
            "numbers in order, as in --layout x,y,z,intensity"
        )
    return frame_from_columns({name: table[:, names.index(name)] for name in names})


def read_table(data: Bytes) -> tuple[NDArray[np.float64], list[str] | None]:
    """Returns the columns that hold numbers, and their names if a header gives them."""
    lines = text_lines(data)
    first, delimiter = _first_row(lines)
    if first == len(lines):
        return np.zeros((0, 0)), None
    rows = lines[first:]
    if delimiter != "," and (data == ord(",")).any():
        rows = [row.replace(",", ".") for row in rows]  # decimal commas
    cells = _cells(rows[0], delimiter)
    width = max(index for index, cell in enumerate(cells) if cell) + 1
    header = _header(lines[:first], delimiter, width)
    sample = [_cells(row, delimiter) for row in rows[:_ROWS_SAMPLED] if _is_data(row)]
    if header is None:
        used = [index for index in range(width) if _is_numeric(sample, index) or not cells[index]]
    elif width > len(header):
        raise InputError(
            f"its header names {len(header)} columns, but line {first + 1} has {width}. "
            "With decimal commas, separate the columns with semicolons"
        )
    else:
        named = enumerate(header[: len(cells)])
        used = [index for index, name in named if _is_numeric(sample, index) or name in _NUMERIC]
    table = parse_rows(rows, delimiter, None if len(used) == len(cells) else used, first)
    return table, header and [header[index] for index in used]


def text_lines(data: Bytes) -> list[str]:
    if 0 in data[:1000]:
        raise InputError("it is not UTF-8 text. Save it as UTF-8 (not UTF-16)")
    _check_line_count(data)
    text = str(data.data, "utf-8-sig", "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n").split("\n")


def _check_line_count(data: Bytes) -> None:
    """Refuses too many lines. It counts newlines, because splitting takes far more memory."""
    if len(data) < MAX_FILE_POINTS:
        return
    filled = ends = 0
    for start in range(0, len(data), 1 << 20):
        piece = data[start : start + (1 << 20) + 1]
        is_end = (piece == ord("\n")) | (piece == ord("\r"))
        filled += int(np.count_nonzero(is_end[1:] & ~is_end[:-1]))
        ends += int(np.count_nonzero(is_end[1:]))
    if (lines := max(filled, ends // 4)) > MAX_FILE_POINTS + _LINES_ABOVE:  # 4: double-spaced CRLF
        raise LimitError(f"it has {lines:,} lines; a frame may have {MAX_FILE_POINTS:,}. Split it")


def parse_rows(
    rows: list[str], delimiter: str | None, used: Sequence[int] | None = None, above: int = 0
) -> NDArray[np.float64]:
    """Returns the table of the rows that are not blank. `above` lines precede them in the file."""

    def load(rows: list[str], **options: Any) -> NDArray[np.float64]:
        check_points(len(rows), len(_cells(rows[0], delimiter)))
        return np.loadtxt(
            rows, float, None, delimiter, usecols=used, ndmin=2, quotechar='"', **options
        )

    if used is None and rows and _is_data(rows[0]):
        with suppress(ValueError, LimitError):  # Most files have nothing to leave out.
            return load(rows)
    if not (filled := [row for row in rows if _is_data(row)]):
        return np.zeros((0, 0))
    with suppress(ValueError):
        return load(filled)
    try:  # pandas writes NaN as nothing
        return load(filled, converters=lambda cell: float(cell.strip() or "nan"))
    except ValueError as error:
        raise InputError(_first_fault(rows, delimiter, used, above) or str(error)) from None


def values_in(record: np.dtype) -> int:
    return sum(prod(record[name].shape) for name in record.names or ())


def declared_columns(
    data: Bytes, record: np.dtype, count: int, header_lines: int, skip: int = 0
) -> dict[str, np.ndarray]:
    """Returns the single-valued fields of a header's `count` rows, which follow `skip` others."""
    width = values_in(record)
    check_points(count, width)
    rows = [*filter(str.strip, text_lines(data))][skip : skip + count]
    if len(rows) < count:
        raise InputError(f"it is truncated: it declares {count:,} points but has {len(rows):,}")
    table = parse_rows(rows, None, None, header_lines + skip) if count else np.zeros((0, width))
    if table.shape[1] != width:
        raise InputError(f"its header declares {width} values a point; rows have {table.shape[1]}")
    names = record.names or ()
    starts = accumulate((prod(record[name].shape) for name in names), initial=0)
    return {n: table[:, at] for n, at in zip(names, starts, strict=False) if not record[n].shape}


def _first_row(lines: list[str]) -> tuple[int, str | None]:
    """Returns the first line that has three numbers, and its delimiter, or None for spaces."""
    for index, line in enumerate(lines[:_LINES_ABOVE]):
        delimiter = next((mark for mark in ";\t|," if mark in line.strip()), None)
        if _is_spaced(line[:_LONGEST_LINE]):
            delimiter = None
        cells = _cells(line if delimiter == "," else line.replace(",", "."), delimiter)
        numbers = sum(map(_is_number, cells))
        words = sum(map(bool, cells)) - numbers
        no_echo = len(cells) > 3 and not any(cells[:3]) and numbers and not words
        if (no_echo or numbers >= max(3, words)) and _is_data(line) and line[:2] != "//":
            return index, delimiter
    filled = [line for line in lines[:_LINES_ABOVE] if line.strip(_BLANK)]
    if len(lines) <= _LINES_ABOVE and (not filled or _header(filled[-1:], None, 0)):
        return len(lines), None
    raise InputError("no line near its start has three numbers. Expected a point on each line")


def _is_data(line: str) -> bool:
    """Returns whether a line is neither blank nor a comment. A spreadsheet's #N/A is data."""
    line = line.lstrip(_BLANK)
    return bool(line) and (line[0] != "#" or bool(re.match(r"#[A-Z]+(/A|/0!|!|\?)", line)))


def _is_spaced(line: str) -> bool:
    """Returns whether a line is numbers aligned by spaces or tabs, so that commas are decimal."""
    words = line.split()
    numbers = all(word[-1] != "," and _is_number(word.replace(",", ".")) for word in words)
    return numbers and len(words) > 2 and (" " in line.strip() or "\t\t" in line.strip())


def _header(lines: list[str], delimiter: str | None, width: int) -> list[str] | None:
    """Returns the names in the last line that has x, y and z, or else one for each column."""
    filled = [line for line in lines if line.strip(_BLANK)]
    for line in reversed(filled):
        for mark in (delimiter, ",", ";", None):
            if set(XYZ) <= set(names := _names(line, mark)):
                return names
    if filled and not filled[-1].startswith("#"):
        names = _names(filled[-1], delimiter)
        if len(names) >= width > 0 and sum(map(bool, names)) >= width - 1:
            return names
    return None


def _names(line: str, delimiter: str | None) -> list[str]:
    line = line[:_LONGEST_LINE].lstrip("#/% ")
    without_units = re.sub(r"\([^()]*\)|\[[^\[\]]*\]", "", line)
    return field_names(_cells(without_units, delimiter))


def _cells(line: str, delimiter: str | None) -> list[str]:
    line = line[:_LONGEST_LINE]
    cells = next(csv.reader([line], delimiter=delimiter), []) if delimiter else line.split()
    return [cell.strip(' "') for cell in cells]


def _is_numeric(rows: list[list[str]], column: int) -> bool:
    """Returns whether most of a column's cells are numbers, so that a stray one loses nothing."""
    cells = [row[column] for row in rows if column < len(row) and row[column]]
    return bool(cells) and 2 * sum(map(_is_number, cells)) >= len(cells)


def _is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True


def _first_fault(
    rows: list[str], delimiter: str | None, used: Sequence[int] | None, above: int
) -> str | None:
    width = max(used) + 1 if used else len(_cells(rows[0], delimiter))
    for number, row in enumerate(rows, above + 1):
        if not _is_data(row):
            continue
        cells = _cells(row, delimiter)
        if len(cells) < width or (not used and len(cells) > width):
            return f"line {number} has {len(cells)} values; expected {width}"
        for index in used or range(width):
            if cells[index] and not _is_number(cells[index]):
                return f"line {number} has {cells[index]!r:.40} in column {index + 1}, not a number"
    return None
