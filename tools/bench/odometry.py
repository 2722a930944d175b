"""Time lidar odometry, in CPU time, on a simulated drive at several sizes or on a recording.

python -m tools.bench.odometry [RECORDING]
"""

import sys
import time

import numpy as np

from pointdet.frames import XYZ, Frame, Setup
from pointdet.recordings import open_recording
from pointdet.scenes import street_drive
from pointdet.sensor.odometry import Odometry

FRAMES = 30
SIZES = 15_000, 125_000, 500_000, 2_000_000  # points


def report(frames: list[Frame]) -> None:
    odometry, seconds, posed = Odometry(Setup()), [], 0
    for index, frame in enumerate(frames):
        began = time.process_time()
        posed += odometry.add(frame, index / 10) is not None
        seconds.append(time.process_time() - began)
    milliseconds = np.array(seconds[2:]) * 1e3  # The second sweep imports KISS-ICP.
    print(
        f"{len(frames[0].records):9,} points: mean {milliseconds.mean():4.1f} ms, most "
        f"{milliseconds.max():4.1f} ms; {posed} of {len(frames)} sweeps have a pose"
    )


def main() -> None:
    if len(sys.argv) > 1:
        report(list(open_recording(sys.argv[1])))
        return
    rng = np.random.default_rng(0)
    clouds = [points[:, :3] for points, _ in street_drive(FRAMES)]
    for size in SIZES:
        drawn = (
            cloud[np.sort(rng.choice(len(cloud), size, size > len(cloud)))] for cloud in clouds
        )
        report([Frame("", points, XYZ) for points in drawn])


if __name__ == "__main__":
    main()
