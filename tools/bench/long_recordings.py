"""Long recordings made from a few real frames, most of their files being links."""

from collections.abc import Callable, Iterator
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from tools.point_writers import as_records, write_mcap

COPIES = 96  # distinct files, so that they outgrow the processor's caches
BAG_FRAMES = 1000
# As ROS's Velodyne driver publishes them: 22 bytes a point.
DRIVER = np.dtype(
    [(n, "<f4") for n in ("x", "y", "z", "intensity")] + [("ring", "<u2"), ("time", "<f4")]
)
SENSOR = """sensor:
  mount: {translation: [0.2, 0, 0.05], rotation_deg: [0, 0.3, 2]}
  crop: {min_range: 2.5, max_range: 80}
"""
HALVES = """sensor:
  lidars:
    /front: {mount: {translation: [0, 0, 1.73]}}
    /rear: {mount: {translation: [0, 0, 1.73]}}
"""


def clouds(data: Path, pattern: str, width: int = 4) -> list[np.ndarray]:
    return [np.fromfile(file, "<f4").reshape(-1, width) for file in sorted(data.glob(pattern))]


def sweeps(data: Path, count: int) -> Iterator[np.ndarray]:
    return islice(cycle(clouds(data, "kitti_drive/*.bin")), count)


def driver_records(points: np.ndarray) -> np.ndarray:
    return as_records(points * np.float32([1, 1, 1, 255]), DRIVER)


def pcd_bytes(points: np.ndarray) -> bytes:
    header = (
        "VERSION 0.7\nFIELDS x y z intensity ring time\nSIZE 4 4 4 4 2 4\nTYPE F F F F U F\n"
        f"COUNT 1 1 1 1 1 1\nWIDTH {len(points)}\nHEIGHT 1\nPOINTS {len(points)}\nDATA binary\n"
    )
    return header.encode() + driver_records(points).tobytes()


def write_originals(data: Path, scratch: Path, bag_frames: int = BAG_FRAMES) -> None:
    """A folder for each kind of recording, and `sensor.yaml`."""
    [nuscenes] = clouds(data, "nuscenes/*.pcd.bin", 5)
    contents: dict[str, tuple[str, Iterator[np.ndarray], Callable]] = {
        "bin": (".bin", sweeps(data, COPIES), np.ndarray.tobytes),
        "pcd": (".pcd", sweeps(data, COPIES), pcd_bytes),
        "nuscenes": (".bin", iter([nuscenes] * COPIES), np.ndarray.tobytes),
    }
    for kind, (suffix, frames, encode) in contents.items():
        (scratch / kind).mkdir()
        for index, points in enumerate(frames):
            (scratch / kind / f"{index:06}{suffix}").write_bytes(encode(points))
    (scratch / "mcap").mkdir()
    messages = islice(cycle(map(driver_records, sweeps(data, 6))), bag_frames)
    write_mcap(scratch / "mcap/000000.mcap", {"/points": messages}, enable_crcs=False)
    (scratch / "halves").mkdir()
    halves = {}
    for topic, side in (("/front", np.greater), ("/rear", np.less_equal)):
        parts = [driver_records(points[side(points[:, 0], 0)]) for points in sweeps(data, 6)]
        halves[topic] = islice(cycle(parts), bag_frames)
    write_mcap(scratch / "halves/000000.mcap", halves, enable_crcs=False)
    (scratch / "sensor.yaml").write_text(SENSOR)
    (scratch / "halves.yaml").write_text(HALVES)


def linked(originals: Path, files: int) -> Path:
    """A folder of so many files. Its poses, of 5 m/s at 20 Hz, lie beside it as FOLDER.txt."""
    folder = originals.with_name(f"{originals.name}_{files}")
    if not folder.exists():
        folder.mkdir()
        for index, file in zip(range(files), cycle(sorted(originals.iterdir()))):
            (folder / f"{index:06}{file.suffix}").symlink_to(file)
        rows = (f"1 0 0 {index / 4} 0 1 0 0 0 0 1 0\n" for index in range(files))
        folder.with_suffix(".txt").write_text("".join(rows))
    return folder
