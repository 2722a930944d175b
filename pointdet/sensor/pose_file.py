"""Reads files that have a pose in each row: text, NumPy arrays, and Feather or Parquet tables."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pointdet.errors import InputError
from pointdet.recordings.formats import FORMATS, suffix, unreadable, without_suffix
from pointdet.recordings.formats.npy import parse_array
from pointdet.recordings.records import Bytes, read_bytes
from pointdet.sensor.rotations import is_rotation, rotations_from_quaternions
from pointdet.sensor.trajectory import LONGEST_GAP, Trajectory

_POSE = ("x", "y", "z", "qx", "qy", "qz", "qw")
_MATRIX_WIDTHS = (12, 16)
_LATEST = 1e10  # seconds since 1970; a larger time is in a finer unit
_NAMES = {
    "nanoseconds": r"(.*[._/])?n(ano)?secs?",  # within the second that another column gives
    "stamp": r".*header.stamp.*",  # A ROS message's own comes before the time of its receipt.
    "time": r"t|ts|sec(ond)?s?|.*(time|stamp).*",
    "number": r"frame(_?id)?|index",
    **{a: rf"(t|p|p_.*|pos|.*position|.*translation)?[._/]?{a}(_m)?" for a in "xyz"},
    **{f"q{a}": rf"(q|q_.*|quat.*|rot|.*orientation|.*rotation)[._/]?{a}" for a in "xyzw"},
}

_Table = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Poses:
    path: str
    transforms: NDArray[np.float64]  # (rows, 4, 4) from the sensor's frame to a fixed one
    times: NDArray[np.float64] | None = None  # (rows,) seconds
    trajectory: Trajectory | None = None  # where there are times
    rows: dict[str | float, int] | None = None  # by the name or number that each gives its frame

    def row_of(self, frame: str) -> int | None:
        """Returns the row that names a frame's id, or the number that the id ends in."""
        rows, number = self.rows or {}, re.search(r"\d+$", frame)
        return rows.get(frame, rows.get(int(number[0])) if number else None)


def read_poses(path: Path | str) -> Poses:
    """Reads the columns that a header names, or else KITTI's matrices or TUM's eight values."""
    try:
        table, header, names = _read_table(str(path))
        columns = _columns(header, table.shape[1])
        transforms = np.tile(np.eye(4), (len(table), 1, 1))
        quaternions = None
        if "matrix" in columns:
            transforms[:, :3] = table[:, columns["matrix"] :][:, :12].reshape(-1, 3, 4)
        else:
            transforms[:, :3, 3] = table[:, [columns[name] for name in _POSE[:3]]]
            quaternions = table[:, [columns[name] for name in _POSE[3:]]]
            with np.errstate(all="ignore"):
                transforms[:, :3, :3] = rotations_from_quaternions(quaternions)
        valid = is_rotation(transforms[:, :3, :3]) & np.isfinite(transforms).all(axis=(1, 2))
        if not valid.all():
            raise InputError(f"pose {valid.argmin() + 1} is not a rotation and a translation")
        clocks = [table[:, columns[name]] for name in ("stamp", "time") if name in columns]
        if clocks and "nanoseconds" in columns:
            clocks[0] = clocks[0] + table[:, columns["nanoseconds"]] / 1e9
        times = next((found for found in map(_seconds, clocks) if found is not None), None)
    except Exception as error:
        raise unreadable(str(path), error) from None
    counter = columns.get("number", columns.get("time"))  # the column that may count frames
    if times is None and not names and counter is not None:
        names = table[:, counter].tolist()
    rows = {name: row for row, name in enumerate(names)}
    trajectory = None if times is None else _trajectory(times, transforms, quaternions)
    return Poses(
        str(path), transforms, times, trajectory, rows if len(rows) == len(table) else None
    )


def _read_table(path: str) -> tuple[_Table, Sequence[str], Sequence[str | float]]:
    """Returns a file's numbers, their columns' names, and any names that begin its rows."""
    from pointdet.recordings.formats import arrow, text

    data, kind = read_bytes(path), FORMATS.get(suffix(path))
    if kind == "npy":
        array = parse_array(data)
        return array.reshape(len(array), -1).astype(float), (), ()
    if kind == "arrow":
        columns = arrow.numeric_columns(data, path)
        return np.column_stack([*columns.values()]).astype(float), [*map(str.lower, columns)], ()
    table, header = text.read_table(data)
    first_cells = (re.match(r'\s*"?([^\s,;|"#]+)', line) for line in text.text_lines(data))
    cells = [cell[1] for cell in first_cells if cell][-len(table) :]
    named = not any(re.fullmatch(r"[-+.\deE]+", cell) for cell in cells)
    names = [without_suffix(c) if suffix(c) in FORMATS else c for c in cells] if named else []
    return table, header or _commented_header(data, table.shape[1]), names


def _commented_header(data: Bytes, width: int) -> list[str]:
    """Returns the last comment above the rows that names a quaternion, as in TUM and EuRoC."""
    top = str(data[: 1 << 14].data, "utf-8-sig", "replace").lower()
    for line in reversed(re.findall(r"(?m)^[#%](.*)", top)):
        names = re.findall(r"[\w.]+", re.sub(r"\[.*?\]|\(.*?\)", "", line))[-width:]
        if len(names) == width and any(re.fullmatch(_NAMES["qw"], name) for name in names):
            return names
    return []


def _columns(header: Sequence[str], width: int) -> dict[str, int]:
    """Returns the column of each of `_NAMES` that the table has, or of its matrix's first value."""
    columns: dict[str, int] = {}
    for index, written in enumerate(header):
        name = next((name for name, form in _NAMES.items() if re.fullmatch(form, written)), "")
        columns.setdefault(name, index)
    if set(_POSE) <= set(columns):
        return columns
    if width in _MATRIX_WIDTHS and "qw" not in columns:
        return {"matrix": 0}
    if width - 1 in _MATRIX_WIDTHS and "qw" not in columns:
        return {"time": 0, "matrix": 1}
    if header:
        raise InputError(
            f"its header is {', '.join(header):.200}. Expected the names time, {', '.join(_POSE)} "
            "in any order, of which time may be left out"
        )
    if width != 1 + len(_POSE):
        raise InputError(
            f"its rows have {width} values; expected 12 or 16 (a matrix, as in KITTI), "
            f"8 (time {' '.join(_POSE)}, as in TUM), or a header with those names"
        )
    return {name: index for index, name in enumerate(("time", *_POSE))}


def _seconds(times: NDArray[np.float64]) -> NDArray[np.float64] | None:
    """Returns times in the unit that gives a sensor's rate, or None if they only count frames."""
    if not np.isfinite(times).all():
        raise InputError(f"pose {np.isfinite(times).argmin() + 1} has no time")
    step = float(np.median(np.diff(times))) if len(times) > 1 else 0
    if step == 0 or (0 < step < 5 and (times == times.round()).all() and times[0] < _LATEST):
        return None
    for per_second in (1, 1e3, 1e6, 1e9):
        if 0 < step / per_second < LONGEST_GAP and times[0] / per_second < _LATEST:
            return times / per_second
    raise InputError(f"its times go by steps of {step:g}. Expected rising s, ms, µs or ns")


def _trajectory(times: NDArray, transforms: NDArray, quaternions: _Table | None) -> Trajectory:
    if quaternions is None:
        from scipy.spatial.transform import Rotation  # It is slow to import.

        quaternions = Rotation.from_matrix(transforms[:, :3, :3]).as_quat()
    poses, trajectory = np.column_stack([transforms[:, :3, 3], quaternions]), Trajectory()
    for row in np.argsort(times, kind="stable"):
        trajectory.add(times[row], poses[row].tolist())
    return trajectory
