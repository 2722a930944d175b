"""Prints an engine's median latency in ms, or its frames a second in `Detector.map`.

python latency.py ENGINE DATA PATTERN latency|map

It uses only API that every release has, so that `recordings` can run it on an earlier one.
"""

import sys
import time
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from pointdet import Detector

CALLS = 600


def main(engine: str, data: str, pattern: str, measure: str) -> float:
    detector = Detector.from_engine(engine)
    width = len(detector.info.point_features)
    files = sorted(Path(data).glob(pattern))
    clouds = [np.fromfile(file, "<f4").reshape(-1, width) for file in files]
    detector.batch(islice(cycle(clouds), 100))  # Buffers grow, and each slot gets its own.
    if measure == "map":
        began = time.perf_counter()
        frames = sum(1 for _ in detector.map(islice(cycle(clouds), 5 * CALLS)))
        return frames / (time.perf_counter() - began)
    seconds = []
    for cloud in islice(cycle(clouds), CALLS):
        began = time.perf_counter()
        detector(cloud)
        seconds.append(time.perf_counter() - began)
    return float(np.median(seconds)) * 1e3


if __name__ == "__main__":
    print(main(*sys.argv[1:]))
