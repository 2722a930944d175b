"""Makes frames, with x, y and z first, from a file's bytes and typed records.

The frames that readers make have no id yet: `Inputs` gives them one.
"""

import os
import re
import stat
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pointdet.errors import InputError
from pointdet.frames.frame import XYZ, Frame, is_float_record, joined
from pointdet.recordings.limits import check_bytes, check_points

Bytes = NDArray[np.uint8]
Allocate = Callable[[int], Bytes]  # gives memory of a size, for a read to fill
_READ_BINARY = os.O_RDONLY | getattr(os, "O_BINARY", 0)
_AXIS = re.compile(r"(?:(?:pos|position|point|points)[_.]?)?([xyz])(?:1|_m)?")


class Extent(NamedTuple):
    """A run of bytes in a file."""

    path: str
    start: int = 0
    size: int | None = None  # None stands for the whole file.


def ordinary_memory(size: int) -> Bytes:
    return np.empty(size, np.uint8)


def read_bytes(
    path: str, start: int = 0, size: int | None = None, allocate: Allocate = ordinary_memory
) -> Bytes:
    """Returns `size` bytes from `start`, or the whole file."""
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        if size is None:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode):
                raise InputError("it is not a regular file")
            size = status.st_size
        else:
            file.seek(start)
        check_bytes(size)
        data, filled = allocate(size), 0
        while filled < size:
            if not (count := file.readinto(data[filled:].data)):
                raise _truncated(start + size)
            filled += count
    return data


def read_run(path: str, start: int, size: int) -> bytes:
    """Reads `bytes`, for a header or a decompressor, which would copy an array under the GIL."""
    check_bytes(size)
    file = os.open(path, _READ_BINARY)  # A file object takes as long again, for every message.
    try:
        os.lseek(file, start, os.SEEK_SET)
        data = b""
        while len(data) < size:  # A network file system may give less than is asked for.
            if not (more := os.read(file, size - len(data))):
                raise _truncated(start + size)
            data += more
        return data
    finally:
        os.close(file)


def _truncated(end: int) -> InputError:
    return InputError(f"it is truncated: it ends before byte {end:,}")


def records_in(data: Bytes, dtype: np.dtype, count: int) -> np.ndarray:
    """Returns a view of the `count` records that a header declared, or refuses a short file."""
    check_points(count, len(dtype.names or ()))
    if len(data) < (size := count * dtype.itemsize):
        raise InputError(
            f"it is truncated: {count:,} points need {size:,} bytes, but only {len(data):,} follow "
            "the header"
        )
    return np.frombuffer(data, dtype, count)


def field_name(written: str) -> str:
    """Returns a name in lower case, without quotes, units or the prefixes that viewers add."""
    name = re.sub(r"^[\s\"'#/%]*(scalar_)?|\s*[(\[].*|[\s\"']*$", "", written[:200].lower())
    axis = re.fullmatch(r"points(?:_m_xyz)?[:_]([012])", name)
    return XYZ[int(axis[1])] if axis else name


def field_names(written: Sequence[str]) -> list[str]:
    """Returns each `field_name`. Ouster's X1, pos_x or x_m stand in for a missing x, y and z."""
    names = list(map(field_name, written))
    if set(XYZ) <= set(names):
        return names
    renamed = [axis[1] if (axis := _AXIS.fullmatch(name)) else name for name in names]
    return renamed if all(renamed.count(axis) == 1 for axis in XYZ) else names


@lru_cache(maxsize=64)
def _kept_fields(written: tuple[str, ...]) -> dict[str, str]:
    """Maps each field's name to the file's spelling, without padding, whose names start with _."""
    kept: dict[str, str] = {}
    for name, original in zip(field_names(written), written, strict=True):
        kept.setdefault(name, original)
    if not set(XYZ) <= set(kept):
        raise InputError(f"it needs fields x, y and z, but has {', '.join(written):.300}")
    return {name: kept[name] for name in (*XYZ, *kept) if name[:1] not in ("", "_")}


def frame_from_columns(columns: Mapping[str, np.ndarray]) -> Frame:
    kept = _kept_fields(tuple(columns))
    sources = [columns[original] for original in kept.values()]
    check_points(len(sources[0]), len(sources))
    return Frame("", joined(sources), tuple(kept))


def frame_from_records(records: np.ndarray) -> Frame:
    """Returns a frame of a structured array's numeric fields, without copying them."""
    records = records.reshape(-1)
    fields, renamed, plain = _kept_record(records.dtype)
    check_points(len(records), len(fields))
    if plain and records.flags.contiguous:
        points = records.view(np.float32).reshape(-1, len(fields))
        if points.flags.aligned:
            return Frame("", points, fields)
    if records.dtype.hasobject:
        return frame_from_columns({name: records[name] for name in _numeric(records.dtype)})
    return Frame("", records.view(renamed), fields)


@lru_cache(maxsize=64)
def _kept_record(record: np.dtype) -> tuple[tuple[str, ...], np.dtype, bool]:
    """Returns the kept fields, a record of only those, and whether that is all plain float32."""
    kept = _kept_fields(_numeric(record))
    assert record.fields
    formats, offsets = zip(*(record.fields[name][:2] for name in kept.values()), strict=True)
    layout: Any = {"names": list(kept), "formats": formats, "offsets": offsets}
    renamed = np.dtype(layout | {"itemsize": record.itemsize})
    return tuple(kept), renamed, is_float_record(renamed)


def _numeric(record: np.dtype) -> tuple[str, ...]:
    return tuple(name for name in record.names or () if record[name].kind in "biuf")
