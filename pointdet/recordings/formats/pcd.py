"""PCL's point cloud files: ascii, binary and binary_compressed."""

import re
import struct
from codecs import BOM_UTF8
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

_LAST_LINE = re.compile(rb"\nDATA[ \t]+(\w+)[ \t\r]*(\n|\Z)")
_SIZE_LINE = re.compile(rb"\n[ \t]*(WIDTH|HEIGHT|POINTS)[ \t]+(\S+)")


def decode(data: Bytes, path: str, layout: str | None) -> Frame:
    if not (end := _LAST_LINE.search(data.data, 0, MAX_HEADER_BYTES)):
        raise InputError("it has no PCD header that ends in a DATA line")
    header = data.data[: end.start()].tobytes()
    record, count = _parse_header(header)
    encoding, body = end[1].decode().lower(), data[end.end() :]
    if encoding == "binary" or count == 0:
        return frame_from_records(records_in(body, record, count))
    if encoding == "binary_compressed":
        return _decompress(body, record, count)
    if encoding != "ascii":
        raise InputError(f"its DATA is {encoding:.40}; expected ascii, binary or binary_compressed")
    return frame_from_columns(declared_columns(body, record, count, header.count(b"\n") + 2))


def _parse_header(header: bytes) -> tuple[np.dtype, int]:
    """Returns the type of one point and their number. Only the number varies among sweeps."""
    parts = _SIZE_LINE.split(b"\n" + header.removeprefix(BOM_UTF8))
    record, sizes = _record(b"".join(parts[::3])), dict(zip(parts[1::3], parts[2::3], strict=True))
    if b"POINTS" in sizes:
        count = int(sizes[b"POINTS"])
    elif b"WIDTH" in sizes:
        count = int(sizes[b"WIDTH"]) * int(sizes.get(b"HEIGHT", 1))
    else:
        raise InputError("its header has no POINTS or WIDTH line")
    check_points(count, len(record.names or ()))
    return record, count


@lru_cache(maxsize=16)
def _record(text: bytes) -> np.dtype:
    """Returns the type of one point, by a header's FIELDS, TYPE, SIZE and COUNT lines."""
    lines = text.decode(errors="replace").splitlines()
    header = {words[0]: words[1:] for line in lines if (words := line.split())}
    if missing := [key for key in ("FIELDS", "SIZE", "TYPE") if key not in header]:
        raise InputError(f"its header has no {missing[0]} line")
    names = header["FIELDS"]
    repeats = header.get("COUNT", ["1"] * len(names))
    if not len(names) == len(header["SIZE"]) == len(header["TYPE"]) == len(repeats):
        raise InputError("its FIELDS, SIZE, TYPE and COUNT lines differ in length")
    check_points(0, len(names))
    fields = zip(names, header["TYPE"], header["SIZE"], repeats, strict=True)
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
