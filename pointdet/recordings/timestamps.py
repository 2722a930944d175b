"""When a file of one frame was recorded, from its name or from KITTI's list beside its folder."""

import re
from datetime import UTC, datetime
from pathlib import Path

from pointdet.errors import PointdetError
from pointdet.recordings.records import read_bytes

# Seconds since 1970, from 2001 to 2065, with a fraction or in milli-, micro- or nanoseconds.
_IN_NAME = re.compile(r"(?<![\d.])([12]\d{9})(?:[._](\d{3,9})|(\d{3}|\d{6}|\d{9}))(?:\.pcd)?$")


class Timestamps:
    def __init__(self) -> None:
        self._lists: dict[str, list[float]] = {}

    def of(self, path: str) -> float | None:
        folder, _, name = path.rpartition("/")
        stem = name.rpartition(".")[0]
        if len(stem) > 12:
            match = _IN_NAME.search(stem)
            return float(f"{match[1]}.{match[2] or match[3]}") if match else None
        if folder not in self._lists:
            self._lists[folder] = _listed(Path(path).absolute().parent)
        times = self._lists[folder]
        return times[int(stem)] if stem.isdecimal() and int(stem) < len(times) else None


def _listed(folder: Path) -> list[float]:
    """Line n is the time of the file numbered n. A list in any other form is not KITTI's."""
    try:
        if folder.name == "data":  # raw drives
            times = map(datetime.fromisoformat, _lines(folder.parent / "timestamps.txt"))
            return [time.replace(tzinfo=UTC).timestamp() for time in times]
        if folder.name == "velodyne":  # odometry sequences
            return [float(line) for line in _lines(folder.parent / "times.txt")]
    except (OSError, ValueError, PointdetError):
        pass
    return []


def _lines(path: Path) -> list[str]:
    return str(read_bytes(str(path)).data, "utf-8-sig").strip().splitlines()
