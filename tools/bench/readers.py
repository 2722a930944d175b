"""Time each reader on one frame, the streaming loop, and peak memory over long recordings.

python -m tools.bench.readers [FRAME.bin]

The frame is a KITTI sweep, or by default a synthetic one, cut to 120,000 points. Files are in the
page cache. No network runs: a detector that finds nothing stands in for it.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import repeat
from pathlib import Path

import numpy as np

from pointdet.boxes import Boxes
from pointdet.host.head_start import keep_freed_memory
from pointdet.recordings import open_recording
from pointdet.scenes import street_drive
from pointdet.specs import ModelInfo
from tools.stub_detector import StubDetector

POINTS = 120_000


def no_detector() -> StubDetector:
    info = ModelInfo("none", (), ("x", "y", "z", "intensity"), (0, -40, -3, 70.4, 40, 1), -1.73)
    return StubDetector(info, lambda _: Boxes.empty())


def median_ms(work: Callable[[], object], repeats: int = 21) -> float:
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - started)
    return float(np.median(seconds)) * 1e3


def read_ms(path: Path) -> float:
    recording = open_recording(path)
    assert recording[0].error is None, recording[0].error

    def read() -> None:
        # Five openings in turn, so that no decompressed chunk is still cached when read again.
        for each in recordings:
            _ = each[0].points

    recordings = [open_recording(path) for _ in range(5)]
    return median_ms(read) / len(recordings)


def linked_folder(folder: Path, points: np.ndarray, frames: int) -> Path:
    folder.mkdir()
    points.tofile(folder / "0.bin")
    for index in range(1, frames):
        os.link(folder / "0.bin", folder / f"{index}.bin")
    return folder


def peak_megabytes(path: Path) -> float:
    """Of a new process that streams the recording."""
    code = "import sys, tools.bench.readers as bench; bench.stream_and_print_peak(sys.argv[1])"
    return float(subprocess.check_output([sys.executable, "-c", code, path]))


def stream_and_print_peak(path: str) -> None:
    assert not any(frame.error for frame, _ in no_detector().stream(path, all_round=False))
    # Not getrusage, whose peak is inherited from the parent process.
    status = Path("/proc/self/status").read_text()
    print(int(status.partition("VmHWM:")[2].split()[0]) / 1e3)


def main(folder: Path) -> None:
    keep_freed_memory()  # as `detect` does
    from tools import point_writers as writers

    points = open_recording(sys.argv[1])[0].points if sys.argv[1:] else next(street_drive(1))[0]
    points = points[:POINTS]
    print(f"Reading one frame of {len(points):,} points, median ms")
    for name, write in writers.WRITERS.items():
        write(folder / name, points)
        print(f"  {name:20}{read_ms(folder / name):8.2f}")
    packets = writers.velodyne_packets(POINTS // 384, 10, model=0x21, period_us=318)
    writers.write_capture(folder / "velodyne.pcap", packets)
    print(f"  {'velodyne.pcap':20}{read_ms(folder / 'velodyne.pcap'):8.2f}")

    small = points[np.abs(points[:, 1]) < 0.8 * points[:, 0]][:19_000]
    many = linked_folder(folder / "many", small, 20_000)
    total = median_ms(lambda: sum(1 for _ in no_detector().stream(many)), repeats=3)
    print(f"Streaming 20,000 .bin files of {len(small):,} points: {total / 20:.0f} us a frame")

    print("Peak memory in MB over 500 and 5,000 frames")
    records = writers.as_records(small[::4])
    kinds: dict[str, Callable[[Path, int], object]] = {
        "bin": lambda path, n: linked_folder(path, points, n),
        "bag": lambda path, n: writers.write_ros1(path, {"/points": repeat(records, n)}),
        "sqlite": lambda path, n: writers.write_ros2(path, {"/points": repeat(records, n)}),
        "mcap": lambda path, n: writers.write_mcap(
            path, {"/points": repeat(records, n)}, 2, "ZSTD"
        ),
    }
    for kind, write_frames in kinds.items():
        peaks = []
        for frames in (500, 5000):
            write_frames(path := folder / f"{frames}.{kind}", frames)
            peaks.append(peak_megabytes(path))
        print(f"  {kind:20}{peaks[0]:8.1f}{peaks[1]:8.1f}{peaks[1] / peaks[0] - 1:+8.1%}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
