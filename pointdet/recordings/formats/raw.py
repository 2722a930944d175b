"""Headerless .bin files.

Their size does not give the record's width: 20 floats are five points or four. The values do. A
float's top byte holds its sign and magnitude, and it repeats most often a whole record apart.
"""

import math
import re
from contextlib import suppress
from pathlib import Path

import numpy as np

from pointdet.errors import InputError
from pointdet.frames import Frame
from pointdet.recordings.formats import FORMATS
from pointdet.recordings.layouts import LAYOUTS, XYZI, frame_from_table, parse_layout
from pointdet.recordings.limits import check_points
from pointdet.recordings.records import Bytes, frame_from_records, read_bytes

_WIDEST = 16
# By a float's size, the top bytes that a point's values have, without the sign: zero, NaN, about
# 1e-12 to 1e10, and the time since 1970 in milli-, micro- or nanoseconds.
_USUAL = {
    4: np.isin(np.arange(128), [0, 0x7F, *range(0x2C, 0x50), 0x53, 0x58, 0x5D]),
    8: np.isin(np.arange(128), [0, 0x7F, *range(0x3C, 0x44)]),
}


def decode(data: Bytes, path: str, layout: str | None) -> Frame:
    if layout:
        return _as_declared(data, parse_layout(layout))
    if len(data) % 16 == 0 and _plainly_four_floats(data):
        check_points(len(data) // 16, 4)
        return Frame("", data.view("<f4").reshape(-1, 4), XYZI)
    size = _float_size(data)
    width = _evident_width(data, size) or _usual_width(data, size)
    _check_whole(data, width * size)
    return frame_from_table(data.view(f"<f{size}").reshape(-1, width), None)


def advice_for(path: str) -> str:
    """Returns advice on how to make a file of unknown suffix readable."""
    start = read_bytes(path, 0, min(Path(path).stat().st_size, 1 << 16))
    with suppress(InputError):
        if _evident_width(start, _float_size(start)):
            return "If it is bare records, name their fields, as in --layout x,y,z,intensity"
    if re.fullmatch(rb"[-+.,;0-9eE\s]{32,}", start[-256:].tobytes()):
        return "If it has a point on each line, give it the suffix .txt"
    return f"Convert it to one of {' '.join(FORMATS)}"


def _as_declared(data: Bytes, record: np.dtype) -> Frame:
    if record.itemsize % 4 or len(data) % 16 or not _plainly_four_floats(data):
        floats = all(record[name] == np.float32 for name in record.names or ())
        found = 4 * (_evident_width(data, 4) or 0) if floats else 0
    else:
        found = 16
    # One may be a multiple of the other, as with two returns a beam.
    if found and record.itemsize % found and found % record.itemsize:
        raise InputError(
            f"the layout has {record.itemsize} bytes a point, but the values repeat every {found}. "
            "Correct the layout, or leave it out"
        )
    _check_whole(data, record.itemsize)
    return frame_from_records(np.frombuffer(data, record))


def _check_whole(data: Bytes, record_size: int) -> None:
    if spare := len(data) % record_size:
        raise InputError(
            f"it is truncated: its {len(data):,} bytes are {len(data) // record_size:,} points of "
            f"{record_size} bytes and {spare} bytes more"
        )


def _top_bytes(data: Bytes, size: int, runs: int, length: int) -> Bytes:
    """Returns (runs, length) the top bytes of runs of floats. A short file gives one run."""
    top = data[size - 1 :: size]
    if (step := len(top) // runs) < length:
        return top.reshape(1, -1)
    return top[: step * runs].reshape(runs, step)[:, :length].copy()


def _plainly_four_floats(data: Bytes) -> bool:
    """Returns whether a quick test shows four floats a point, as in a scan in firing order."""
    if len(data) < 4096:
        return False
    top = _top_bytes(data, 4, 8, 128).ravel()
    four_apart = np.count_nonzero(top[4:] == top[:-4])
    return bool(four_apart > 700 and four_apart - np.count_nonzero(top[1:] == top[:-1]) > 450)


def _float_size(data: Bytes) -> int:
    for size, usual in _USUAL.items():
        top = _top_bytes(data, size, 16, 128) & 0x7F
        if top.size - np.count_nonzero(usual.take(top)) <= 0.03 * top.size:
            return size
    raise InputError(
        "its bytes are not plain float32 or float64 values. If it holds points, declare their "
        "record, as in --layout x,y,z,intensity:u1,ring:u2"
    )


def _evident_width(data: Bytes, size: int) -> int | None:
    """Returns the fewest floats after which values clearly repeat, or None."""
    top = _top_bytes(data, size, 32, 512)
    if top.size < 64:
        return None
    repeats = _repeats(top)
    for width in range(3, _WIDEST + 1):
        others = repeats.copy()
        del others[width - 1 :: width]
        best, chance = repeats[width - 1], max(others)
        # Both more than chance would give, and most of what any multiple of the width gives.
        lead = best - chance
        if lead > 3 * math.sqrt(best) and 2 * lead > max(repeats[width - 1 :: width]) - chance:
            return width
    return None


def _repeats(top: Bytes) -> list[int]:
    """Counts, for each lag from 1 to `_WIDEST`, the values that recur at that lag in their run."""
    line = top.tobytes() + bytes(_WIDEST)  # Runs are compared in one go, and their ends left out.
    lagged = np.ndarray((_WIDEST + 1, top.size), np.uint8, line, strides=(1, 1))
    same = lagged[1:] == lagged[0]
    same.reshape(_WIDEST, *top.shape)[:, :, -_WIDEST:] = False
    return [int(np.count_nonzero(row)) for row in same]


def _usual_width(data: Bytes, size: int) -> int:
    """Returns KITTI's four for a file that shows no width, or refuses it if another may fit."""
    fitting = [width for width in (3, 4, 5, 6) if len(data) % (width * size) == 0]
    if fitting in ([], [4]):
        return 4
    if 4 in fitting:
        rows = data.view(f"<f{size}").reshape(-1, 4)
        if not ((rows[:, 3] < 0) | (rows[:, 3] > 1)).any() or (rows == rows[0, 0]).all():
            return 4
    names = [name for name, fields in LAYOUTS.items() if fields.count(",") + 1 in fitting]
    widths, layouts = " or ".join(map(str, fitting)), ", ".join([*names, "a list such as x,y,z"])
    raise InputError(
        f"its values do not show how many make a point, and its size fits {widths}. Unless it is "
        f"truncated, say which with --layout: {layouts}"
    )
