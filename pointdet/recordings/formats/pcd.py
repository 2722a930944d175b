"""PCL's point cloud files: ascii, binary and binary_compressed."""

import re
import struct
from functools import lru_cache

import numpy as np

from pointdet.errors import InputError
from pointdet.frames import Frame
from pointdet.recordings.formats.text import declared_columns
from pointdet.recordings.limits import MAX_HEADER_BYTES, check_bytes, check_points
from pointdet.recordings.records import (
    Bytes,
    frame_from_columns,
    frame_from_records,
    records_in,
)

_LAST_LINE = re.compile(rb"^DATA[ \t]+(\w+)[ \t\r]*(\n|\Z)", re.MULTILINE)


def decode(data: Bytes, path: str, layout: str | None) -> Frame:
    if not (end := _LAST_LINE.search(data.data, 0, MAX_HEADER_BYTES)):
        raise InputError("it has no PCD header that ends in a DATA line")
    lines = data[: end.start()].tobytes().decode("utf-8-sig", "replace").splitlines()
    record, count = _parse_header(lines)
    encoding, body = end[1].decode().lower(), data[end.end() :]
    if encoding == "binary" or count == 0:
        return frame_from_records(records_in(body, record, count))
    if encoding == "binary_compressed":
        return _decompress(body, record, count)
    if encoding != "ascii":
        raise InputError(f"its DATA is {encoding:.40}; expected ascii, binary or binary_compressed")
    return frame_from_columns(declared_columns(body, record, count, len(lines) + 1))


def _parse_header(lines: list[str]) -> tuple[np.dtype, int]:
    header = {words[0]: words[1:] for line in lines if (words := line.split())}
    if missing := [key for key in ("FIELDS", "SIZE", "TYPE") if key not in header]:
        raise InputError(f"its header has no {missing[0]} line")
    names = header["FIELDS"]
    repeats = header.get("COUNT", ["1"] * len(names))
    if not len(names) == len(header["SIZE"]) == len(header["TYPE"]) == len(repeats):
        raise InputError("its FIELDS, SIZE, TYPE and COUNT lines differ in length")
    if "POINTS" in header:
        count = int(header["POINTS"][0])
    else:
        count = int(header["WIDTH"][0]) * int(header.get("HEIGHT", ["1"])[0])
    check_points(count, len(names))
    fields = zip(names, header["TYPE"], header["SIZE"], repeats, strict=True)
    return _record(tuple(fields)), count


@lru_cache(maxsize=16)
def _record(fields: tuple[tuple[str, str, str, str], ...]) -> np.dtype:
    """Returns the type of one point, given each field's name, TYPE, SIZE and COUNT."""
    record = []
    for index, (name, letter, size, count) in enumerate(fields):
        kind = f"<{letter.lower()}{size}"
        if not re.fullmatch(r"<([iu][1248]|f[248])", kind) or not 0 <= int(count) < 1 << 16:
            raise InputError(f"its field {name!r:.40} has an impossible TYPE, SIZE or COUNT")
        if int(count) == 0:  # it takes no room
            continue
        shape = () if int(count) == 1 else (int(count),)
        record.append((f"_{index}" if name == "_" else name, kind, shape))
    return np.dtype(record)


def _decompress(body: Bytes, record: np.dtype, count: int) -> Frame:
    import lzf

    if len(body) < 8 or len(body) - 8 < (sizes := struct.unpack_from("<II", body.data))[0]:
        raise InputError("it is truncated: its compressed data is shorter than declared")
    names = list(record.names or ())
    if sizes[1] != count * record.itemsize:
        names = [name for name in names if not name.startswith("_")]  # PCL leaves padding out
    size = count * sum(record[name].itemsize for name in names)
    check_bytes(size)
    plain = lzf.decompress(body[8 : 8 + sizes[0]].tobytes(), size) if sizes[1] == size else None
    if plain is None or len(plain) != size:
        raise InputError(f"its compressed data does not hold the {count:,} points declared")
    columns, offset = {}, 0
    for name in names:
        if not record[name].shape:
            columns[name] = np.frombuffer(plain, record[name], count, offset)
        offset += count * record[name].itemsize
    return frame_from_columns(columns)
