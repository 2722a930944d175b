"""The vertices of PLY files, ASCII or binary."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pointdet.errors import InputError
from pointdet.frames import Frame
from pointdet.recordings.formats.text import declared_columns, values_in
from pointdet.recordings.limits import MAX_HEADER_BYTES
from pointdet.recordings.records import (
    Bytes,
    frame_from_columns,
    frame_from_records,
    records_in,
)

_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_TYPES = {
    **{"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"},
    **{"float": "f4", "double": "f8", "float32": "f4", "float64": "f8"},
    **{f"{sign}int{8 * n}": f"{sign or 'i'}{n}" for sign in ("", "u") for n in (1, 2, 4, 8)},
}
_LENGTH = "_length"  # begins the name of a list's length; the underscore keeps it out of a frame
_UNEVEN = "it has lists of changing length among its points. Save it without them"
_PADDING = ["list", "uint", "uchar", "_"]


@dataclass
class _Element:
    name: str
    count: int
    properties: list[list[str]] = field(default_factory=list)  # the words after "property"

    def record(self, byte_order: str, length_at: Callable[[np.dtype, str], int]) -> np.dtype:
        """Returns the type of one row. A list, as in PCL's padding, has its first row's length.

        `length_at` reads that length, given the fields before it and its own type.
        """
        fields: list[tuple[str, str, tuple[int, ...]]] = []
        for index, words in enumerate(self.properties):
            match words:
                case ["list", counter, kind, _] if counter in _TYPES and kind in _TYPES:
                    length = length_at(np.dtype(fields), byte_order + _TYPES[counter])
                    if not 0 <= length < MAX_HEADER_BYTES:
                        raise InputError(_UNEVEN)
                    fields.append((f"{_LENGTH}{index}", byte_order + _TYPES[counter], ()))
                    fields.append((f"_{index}", _TYPES[kind], (length,)))
                case [kind, name, *_] if kind in _TYPES:
                    fields.append(
                        (f"_{index}" if name == "_" else name, byte_order + _TYPES[kind], ())
                    )
                case _:
                    raise InputError(f"its header has the unknown property {' '.join(words):.80}")
        return np.dtype(fields)


def decode(data: Bytes, path: str, layout: str | None) -> Frame:
    start = data[:MAX_HEADER_BYTES].tobytes()
    if not (end := re.search(rb"^end_header[ \t\r]*(\n|\Z)", start, re.MULTILINE)):
        raise InputError("it has no PLY header that ends in end_header")
    lines = start[: end.start()].decode("utf-8-sig", "replace").splitlines()
    encoding, (*earlier, vertices) = _parse_header(lines)
    order, body = _BYTE_ORDERS[encoding], data[end.end() :]
    if encoding == "ascii":
        skip = sum(element.count for element in earlier)
        return frame_from_columns(_text_columns(body, vertices, len(lines) + 1, skip))
    for element in earlier:
        body = body[_binary_records(body, element, order).nbytes :]
    try:
        return frame_from_records(_binary_records(body, vertices, order))
    except InputError:
        if _PADDING not in vertices.properties:
            raise
        return frame_from_records(_before_padding(body, vertices, order))


def _before_padding(body: Bytes, vertices: _Element, order: str) -> np.ndarray:
    """Returns the fields before the padding, in a file from PCL's faulty binary writer.

    PCL writes a padding's length without its bytes, and takes each later field from the wrong place
    in memory.
    """
    record = vertices.record(order, lambda *_: 0)
    records = records_in(body, record, vertices.count)
    _check_lists(records)
    names = list(record.names or ())
    return records[names[: names.index(f"{_LENGTH}{vertices.properties.index(_PADDING)}")]]


def _binary_records(body: Bytes, element: _Element, order: str) -> np.ndarray:
    def length_at(before: np.dtype, kind: str) -> int:
        return int(np.frombuffer(body, kind, 1, before.itemsize)[0]) if element.count else 0

    record = element.record(order, length_at)
    if not record.itemsize:
        return np.zeros(0, record)
    _check_lists(np.frombuffer(body, record, min(element.count, len(body) // record.itemsize)))
    return records_in(body, record, element.count)


def _text_columns(body: Bytes, vertices: _Element, above: int, skip: int) -> dict[str, np.ndarray]:
    def length_at(before: np.dtype, kind: str) -> int:
        rows = [row for row in body[:MAX_HEADER_BYTES].tobytes().splitlines() if row.strip()]
        return int(rows[skip].split()[values_in(before)]) if vertices.count else 0

    record = vertices.record("=", length_at)
    columns = declared_columns(body, record, vertices.count, above, skip)
    _check_lists(columns)
    return columns


def _check_lists(columns: Any) -> None:
    """Refuses lists of changing length. `columns` is a record array or a dictionary."""
    for name in columns if isinstance(columns, dict) else columns.dtype.names:
        if name.startswith(_LENGTH) and (columns[name] != columns[name][:1]).any():
            raise InputError(_UNEVEN)


def _parse_header(lines: list[str]) -> tuple[str, list[_Element]]:
    """Returns the encoding, and the elements up to and including the vertices."""
    encoding = ""
    elements: list[_Element] = []
    for line in lines:
        match line.split():
            case ["format", name, *_]:
                encoding = name
            case ["element", *_] if elements and elements[-1].name == "vertex":
                break
            case ["element", name, count] if count.isdecimal():
                elements.append(_Element(name, int(count)))
            case ["property", *words] if elements and len(words) > 1:
                elements[-1].properties.append(words)
            case ["element" | "property", *_]:
                raise InputError(f"its header has the malformed line {line!r:.80}")
    if encoding not in _BYTE_ORDERS:
        raise InputError(f"its format is {encoding!r:.40}; expected {', '.join(_BYTE_ORDERS)}")
    if not elements or elements[-1].name != "vertex":
        raise InputError("it has no vertex element")
    return encoding, elements
