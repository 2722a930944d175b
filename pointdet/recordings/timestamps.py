"""When a file of one frame was recorded, from its name or from KITTI's list beside its folder."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

from pointdet.errors import PointdetError
from pointdet.recordings.records import read_bytes

# Seconds since 1970, from 2001 to 2065, with a fraction or in milli-, micro- or nanoseconds.
_IN_NAME = re.compile(
    r"(?<![\d.])([12]\d{9})(?:\.(\d{1,9})|_(\d{3,9})|(\d{3}|\d{6}|\d{9}))(?:\.pcd)?$"
)


class Timestamps:
    def __init__(self) -> None:
        self._lists: dict[str, list[float | None]] = {}

    def of(self, path: str) -> float | None:
        folder, _, name = path.rpartition("/")
        stem = name.rpartition(".")[0]
        if len(stem) > 11:
            return _in_name(stem)
        if folder not in self._lists:
            self._lists[folder] = _listed(Path(path).absolute().parent)
        times = self._lists[folder]
        return times[int(stem)] if stem.isdecimal() and int(stem) < len(times) else None


def _in_name(stem: str) -> float | None:
    if not (match := _IN_NAME.search(stem)):
        return None
    seconds, decimals, counted, joined = match.groups()
    if counted and len(counted) > 6:  # nanoseconds, perhaps without their leading zeros
        counted = counted.zfill(9)
    return float(f"{seconds}.{decimals or counted or joined}")


def _listed(folder: Path) -> list[float | None]:
    """Returns the times in KITTI's list for a folder: line n is the time of the file numbered n."""
    try:
        if folder.name == "data":  # raw drives
            return _times(folder.parent / "timestamps.txt", _from_date)
        if folder.name == "velodyne":  # odometry sequences
            return _times(folder.parent / "times.txt", float)
    except (OSError, ValueError, PointdetError):
        pass
    return []


def _times(path: Path, parse: Callable[[str], float]) -> list[float | None]:
    """Returns the time on each line of a file. A blank line is a lost frame, and gives None."""
    text = str(read_bytes(str(path)).data, "utf-8-sig").strip()
    return [parse(line.strip()) if line.strip() else None for line in re.split(r"\r*\n|\r", text)]


def _from_date(line: str) -> float:
    time = datetime.fromisoformat(line)
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
