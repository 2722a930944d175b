"""Runs mixed frames for a long time: memory must stay flat and every result must repeat.

python -m tools.bench.soak [--frames 100000] [--data ../shared]
"""

import argparse
import sys

import numpy as np
import psutil

from pointdet import Boxes, Detector
from pointdet.backends.cuda.driver import memory_in_use
from tools.bench.inputs import inputs
from tools.data import add_data_option


def bits(boxes: Boxes) -> bytes:
    return np.column_stack(
        [boxes.centers, boxes.sizes, boxes.yaws, boxes.scores, boxes.class_ids]
    ).tobytes()


def megabytes() -> tuple[float, float]:
    return round(psutil.Process().memory_info().rss / 1e6, 1), round(memory_in_use() / 1e6, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=100_000)
    add_data_option(parser)
    options = parser.parse_args()
    files = sorted(options.data.glob("data/kitti*/**/*.bin"))
    clouds = [np.fromfile(file, "<f4").reshape(-1, 4) for file in files]
    clouds += [cloud for cloud in inputs(options.data / "data").values() if len(cloud) < 500_000]
    clouds += [clouds[0] + np.float32([1000, 0, 0, 0]), np.where(clouds[1] > 40, np.nan, clouds[1])]
    clouds.append(np.vstack(clouds[:20]))  # large enough for several threads to upload it

    detector, rng, changed = Detector(backend="cuda"), np.random.default_rng(0), 0
    first = [bits(detector(cloud)) for cloud in clouds]
    for part in range(1, 11):
        order = rng.integers(len(clouds), size=options.frames // 10)
        for index, boxes in zip(order, detector.map(clouds[i] for i in order), strict=True):
            changed += not isinstance(boxes, Boxes) or bits(boxes) != first[index]
        host, device = megabytes()
        print(f"{part * len(order):,} frames: host {host} MB, GPU {device} MB, {changed} changed")
    sys.exit(changed > 0)


if __name__ == "__main__":
    main()
