"""Time tracking, in CPU time, on generated drives with poses, missed boxes and false ones.

python -m tools.bench.tracking [FRAMES] [BOXES]
"""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from pointdet.results import iter_results
from pointdet.tracking import Tracker, track
from tests.tracking.drives import arc, drive, write

LAP = 500  # frames, after which the drive repeats
LARGEST_IN_MEMORY = 1_000_000  # boxes


def generate(path: Path, frames: int, boxes: int) -> None:
    """Objects go round circles, one lap in `LAP` frames, with the same room each at any count."""
    rng = np.random.default_rng(0)
    starts = rng.uniform(-11, 11, (boxes, 2)) @ (1, 1j) * boxes**0.5
    radii = rng.uniform(5, 60, boxes)
    things = [arc(at, 2 * np.pi * r / (LAP / 10), r) for at, r in zip(starts, radii, strict=True)]
    lap = drive(things, np.arange(LAP) / 10, poses=True, miss=0.1, clutter=boxes // 10)
    write(path, (replace(lap[i % LAP], frame=f"{i:06}", timestamp=i / 10) for i in range(frames)))


def time_command(source: Path, frames: int) -> None:
    out = source.with_name("out.jsonl")
    command = [sys.executable, "-m", "pointdet", "track", source, "--out", out, "--overwrite"]
    _, status, used = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit("The command failed.")
    rate = frames / (used.ru_utime + used.ru_stime)
    print(f"{'the command, with its start':32}{rate:7,.0f} frames/s, {used.ru_maxrss >> 10:,} MiB")


def main() -> None:
    frames = int(sys.argv[1]) if len(sys.argv) > 1 else 20_000
    boxes = int(sys.argv[2]) if len(sys.argv) > 2 else 20
    track(drive([arc(0, 5, 30)], poses=True))  # fills Numba's cache
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "in.jsonl")
        generate(source, frames, boxes)
        time_command(source, frames)
        tracker, seconds = Tracker(), []
        for result in iter_results(source):
            began = time.process_time()
            tracker.update(result.boxes, result.timestamp, result.pose)
            seconds.append(time.process_time() - began)
        usual, slow = np.percentile(seconds, [50, 99]) * 1e3
        print(f"{'Tracker.update':32}{usual:7.3f} ms, and {slow:.3f} at the 99th percentile")
        if frames * boxes > LARGEST_IN_MEMORY:
            return
        whole = list(iter_results(source))
    clips = [replace(result, recording=str(index // 200)) for index, result in enumerate(whole)]
    for name, results in {"track": whole, "track, in recordings of 200": clips}.items():
        began = time.process_time()
        track(results)
        print(f"{name:32}{frames / (time.process_time() - began):7,.0f} frames/s")


if __name__ == "__main__":
    main()
